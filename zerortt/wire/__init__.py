"""Protocols as bytes in, values out. Nothing here opens a socket or reads a clock."""
