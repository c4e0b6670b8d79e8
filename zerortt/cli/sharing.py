"""`zerortt sharing`"""

from zerortt.cli.studies import study_command
from zerortt.options.studies import SharingOptions


@study_command(SharingOptions)
def sharing() -> None:
    """Find the hosts that honour each other's credentials.

    \b
    Examples:
      zerortt sharing top-1m.csv --top 1000 --mechanisms tls13-psk
      zerortt sharing example.com example.net example.org --exhaustive
      zerortt sharing --within-pages --mechanisms tls12-ticket,tls13-psk
    """
