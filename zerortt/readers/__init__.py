"""Parsers for the files that users bring: host lists, opt-outs, page loads, traces and captures."""
