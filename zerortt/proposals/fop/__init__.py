"""TCP Fast Open Privacy (Sy 2019, 3.4): single-use cookies that are delivered inside TLS."""
