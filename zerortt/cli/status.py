"""`zerortt status`"""

from zerortt.cli.output import print_records
from zerortt.cli.params import Db, Format, RowFormat
from zerortt.engine.status import RunStatus, statuses
from zerortt.store.reader import DEFAULT_DB, StoreReader


def status(db: Db = DEFAULT_DB, form: RowFormat = Format.TABLE) -> None:
    """Show each run and campaign: rounds done and missed, and what is due.

    \b
    Examples:
      zerortt status
      zerortt export rounds --run lifetime
    """
    with StoreReader(db) as store:
        print_records(RunStatus, statuses(store), form)
