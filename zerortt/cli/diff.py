"""`zerortt diff`"""

import sys
from dataclasses import replace
from typing import Annotated

import typer

from zerortt.cli.output import print_rows, say
from zerortt.cli.params import Db, Format, RowFormat
from zerortt.options.values import split_words
from zerortt.store.reader import DEFAULT_DB, StoreReader
from zerortt.store.schema import Kind
from zerortt.units import counted

_WORDS = {True: "yes", False: "no", None: "?"}


def diff(
    first: Annotated[str, typer.Argument(metavar="A", help="Before: a run, RUN:ROUND or a vantage point.")],
    second: Annotated[
        str | None, typer.Argument(metavar="[B]", help="After. Without it, A is compared with the round before it.")
    ] = None,
    db: Db = DEFAULT_DB,
    form: RowFormat = Format.TABLE,
    only: Annotated[
        list[str] | None, typer.Option(metavar="TABLE[.COLUMN],...", help="Compare only these verdicts.")
    ] = None,
    change: Annotated[
        list[str] | None, typer.Option(metavar="KIND,...", help="Print only gained, lost, unknown, entered or left.")
    ] = None,
) -> None:
    """Print the verdicts that differ between two runs, rounds or vantage points.

    \b
    Examples:
      zerortt diff 1 2
      zerortt diff daily-scan --change gained,lost
      zerortt diff daily-scan:1 daily-scan:30 --only tls13.early_data_accepted
      zerortt diff campus cloud --format csv
    """
    from zerortt.analysis.differences import COLUMNS, Change, changes_named, compare, in_order

    changes = changes_named(split_words(change or ()))
    with StoreReader(db) as store:
        comparison = compare(store, first, second, split_words(only or ()))
        rows = in_order(comparison, changes)
        if form == Format.TABLE:  # A target that entered or left has no verdict, not an unknown one.
            texts = ((*row[:3], *(row.table and _WORDS[value] for value in row[3:5]), row.change) for row in rows)
            print_rows([replace(column, kind=Kind.TEXT) for column in COLUMNS], texts, form)
        else:
            print_rows(COLUMNS, rows, form)
    sys.stdout.flush()
    counts = ", ".join(f"{comparison.targets[each]:,} {each}" for each in Change)
    say(f"before: {comparison.before}; after: {comparison.after}")
    say(f"{counted(comparison.compared, 'target')} compared; targets by change: {counts}")
