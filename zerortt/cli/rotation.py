"""`zerortt rotation`"""

from zerortt.cli.studies import study_command
from zerortt.options.studies import RotationOptions


@study_command(RotationOptions)
def rotation() -> None:
    """Measure how long one ticket key stays in use.

    \b
    Examples:
      zerortt rotation hosts.csv --rounds 31 --every 1d
      zerortt rotation example.com --rounds 24 --every 1h
    """
