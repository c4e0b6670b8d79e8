"""Importing users' files as stored runs."""
