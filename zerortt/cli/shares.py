"""`zerortt shares` and `zerortt operators`"""

import sys
from typing import Annotated

import typer

from zerortt.cli.output import print_frame, print_rows, say
from zerortt.cli.params import Db, Format, OperatorRules, Prefixes, RowFormat, RunChoice
from zerortt.store.reader import DEFAULT_DB, StoreReader

RoundChoice = Annotated[int | None, typer.Option("--round", metavar="N", help="Default: the latest finished one.")]


def shares(
    verdict: Annotated[
        str | None, typer.Argument(metavar="TABLE.COLUMN", help="A verdict. Default: a scan's headline verdicts.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="WHAT", help="Group by rank, as, operator or a column.")] = None,
    among: Annotated[str | None, typer.Option(metavar="TABLE.COLUMN", help="Count only where this is true.")] = None,
    unit: Annotated[
        str | None, typer.Option("--unit", metavar="UNIT", help="Count each host (default), address or operator once.")
    ] = None,
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    number: RoundChoice = None,
    family: Annotated[int | None, typer.Option(metavar="4|6", help="After a scan with --ip both. Default: 4.")] = None,
    prefixes: Prefixes = None,
    operators: OperatorRules = None,
    form: RowFormat = Format.TABLE,
) -> None:
    """Print the share of yes among those with a verdict, with Wilson's 95% interval.

    \b
    Examples:
      zerortt shares
      zerortt shares tls13.early_data_accepted --among tls13.supported --by rank
      zerortt shares quic.supported --by operator --prefixes routeviews.pfx2as.gz
    """
    from zerortt.analysis import shares

    choices = shares.Choices(run=run, round=number, family=family, prefixes=prefixes or (), operators=operators or ())
    with StoreReader(db) as store:
        frame = shares.shares(store, verdict, by, among, unit, choices)
    note = frame.attrs["note"]
    if form == Format.TABLE:  # The note names the round, and only a last column wraps.
        shown = sorted((name for name in frame.columns if name != "round"), key=lambda name: name == "among")
        frame = frame[shown].round(2).fillna({"group": "?"})
    print_frame(frame, form)
    sys.stdout.flush()
    say(note)


def operators(
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    number: RoundChoice = None,
    prefixes: Prefixes = None,
    operators: OperatorRules = None,
    form: RowFormat = Format.TABLE,
) -> None:
    """Print who runs each host of a scan, and the evidence: its AS, its aliases and its Server header.

    \b
    Example:
      zerortt operators --prefixes routeviews.pfx2as.gz --operators mine.toml --format csv
    """
    from zerortt.analysis.operators import COLUMNS
    from zerortt.analysis.shares import Choices, attributions

    choices = Choices(run=run, round=number, prefixes=prefixes or (), operators=operators or ())
    with StoreReader(db) as store:
        print_rows(COLUMNS, attributions(store, choices), form)
