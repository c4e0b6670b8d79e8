"""Timed experiments across an emulated link."""
