"""Blocking clients that keep credentials as a user agent would, for the testbed and the proposals."""
