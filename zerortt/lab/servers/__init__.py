"""Minimal servers on other TLS libraries. Each file runs as a program of its own."""
