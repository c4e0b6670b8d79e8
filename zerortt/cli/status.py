"""`zerortt status`"""

from typing import Annotated

import typer

from zerortt.cli.output import print_records
from zerortt.cli.params import Db, Format, RowFormat
from zerortt.engine.problems import WITHIN, Problem, problems_of
from zerortt.engine.status import RunStatus, statuses
from zerortt.errors import InputError
from zerortt.store.formats import printable
from zerortt.store.reader import DEFAULT_DB, StoreReader


def status(
    db: Db = DEFAULT_DB,
    form: RowFormat = Format.TABLE,
    check: Annotated[
        bool, typer.Option("--check", help="Print only the campaigns' problems, and exit with 3 if there is one.")
    ] = False,
    within: Annotated[
        str, typer.Option(metavar="DURATION", help="With --check: how long a bad round stays a problem.")
    ] = WITHIN,
    grace: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="With --check: how late a tick may be. Default: 1h, or two intervals."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN[:PROBLEM]", help="With --check: keep quiet about this. Repeatable."),
    ] = None,
) -> None:
    """Show each run and campaign: rounds done and missed, what is due, and the vantage point.

    \b
    Examples:
      zerortt status
      zerortt status --check --ignore lifetime:paused
      zerortt export rounds --run lifetime
    """
    if not check:
        if within != WITHIN or grace or ignore:
            raise InputError("--within, --grace and --ignore are for --check: add that")
        with StoreReader(db) as store:
            print_records(RunStatus, statuses(store), form)
    elif problems := problems_of(db, within=within, grace=grace, ignore=ignore or ()):
        if form == Format.TABLE:
            print(*(printable(str(problem)) for problem in problems), sep="\n", flush=True)
        else:
            print_records(Problem, problems, form)
        raise typer.Exit(3)
