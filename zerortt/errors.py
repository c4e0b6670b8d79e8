"""The errors that reach a user. Each message names the cause and the remedy."""


class ZerorttError(Exception):
    """Base of every error that zerortt raises on purpose."""


class InputError(ZerorttError):
    """An option, a file or a database cannot be used. Exit status 2."""


class RunError(ZerorttError):
    """The work could not be finished. Exit status 3."""
