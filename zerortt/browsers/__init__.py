"""Tests of which of a browser's visits a server can link by TFO cookies, tickets and tokens."""
