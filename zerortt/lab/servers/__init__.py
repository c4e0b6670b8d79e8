"""The least that makes a server of a TLS library. Each file runs as a program of its own."""
