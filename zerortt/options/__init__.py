"""The settings of each command, declared once for the command line, campaign files and the Python API."""
