"""`zerortt lifetime`"""

from zerortt.cli.studies import study_command
from zerortt.options.studies import LifetimeOptions


@study_command(LifetimeOptions)
def lifetime() -> None:
    """Measure how long credentials are really honoured, past their hint too.

    \b
    Examples:
      zerortt lifetime example.com --mechanisms tls13-psk --delays 1m,4m,6m,11m
      zerortt lifetime --from-run 1 --where tls12.ticket_resumed --method replay
    """
