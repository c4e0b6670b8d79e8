"""Servers with declared settings, to try zerortt on and to test it against."""
