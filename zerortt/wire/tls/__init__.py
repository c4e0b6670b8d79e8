"""The TLS that no library offers. It is an instrument: never use it to protect data."""
