"""`zerortt churn`"""

from zerortt.cli.studies import study_command
from zerortt.options.studies import ChurnOptions


@study_command(ChurnOptions)
def churn() -> None:
    """Resolve and probe in rounds, to see how often a host's address changes.

    \b
    Examples:
      zerortt churn hosts.csv --rounds 10 --every 45m
      zerortt churn --from-run 1 --where tfo.supported
    """
