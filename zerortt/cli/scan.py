"""`zerortt scan`"""

from zerortt.cli.studies import study_command
from zerortt.options.studies import ScanOptions


@study_command(ScanOptions)
def scan() -> None:
    """Ask each host which shortcuts it offers, and test that it honours them.

    \b
    Examples:
      zerortt scan example.com
      zerortt scan top-1m.csv --top 10000 --contact https://example.com/scan
      zerortt scan --continue
    """
