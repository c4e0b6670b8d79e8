"""The questions that `scan` can ask, one to a file. `zerortt/plugins.py` lists them."""
