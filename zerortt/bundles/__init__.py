"""Bundles: results packed for publication, without opted-out hosts or the author's identity."""
