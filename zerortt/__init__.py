"""Measure the Internet's handshake shortcuts."""
