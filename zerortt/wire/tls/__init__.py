"""TLS code for what no library exposes. It is a measuring instrument: never use it to protect data."""
