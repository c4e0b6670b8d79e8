"""`zerortt scan`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from zerortt.cli.output import print_records, say
from zerortt.cli.params import Db, Format, Lists, with_options
from zerortt.cli.progress import meter
from zerortt.cli.verdicts import print_summary, print_verdicts
from zerortt.errors import InputError
from zerortt.scanners.options import ScanOptions
from zerortt.store.reader import DEFAULT_DB, StoreReader

_FEW_TARGETS = 100


@with_options(ScanOptions)
def scan(
    lists: Lists = None,
    db: Db = DEFAULT_DB,
    form: Annotated[
        Format | None,
        typer.Option("--format", help=f"Print the verdicts. Default: a table, up to {_FEW_TARGETS} targets."),
    ] = None,
    resume: Annotated[bool, typer.Option("--continue", help="Finish the interrupted run in --db.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the cost and send nothing.")] = False,
    *,
    given: dict[str, Any],
) -> None:
    """Ask each host which shortcuts it offers, and test that it honours them.

    \b
    Examples:
      zerortt scan example.com
      zerortt scan top-1m.csv --top 10000 --contact https://example.com/scan
      zerortt scan --continue
    """
    from zerortt.scanners import scan as study
    from zerortt.scanners.estimate import Estimate, estimate

    sources: list[str | Path] = list(lists or ())
    if dry_run:
        if resume:
            raise InputError("--dry-run estimates a new run: leave out --continue")
        print_records(Estimate, [estimate(sources, ScanOptions.of(given))], form or Format.TABLE)
        return
    try:
        with meter() as progress:
            result = study.scan(sources, given, db, resume=resume, progress=progress)
    except KeyboardInterrupt:
        say(f"interrupted: finish the run with  zerortt scan --continue --db {db}")
        raise
    with StoreReader(db) as store:
        if form or result.run.targets <= _FEW_TARGETS:
            print_verdicts(store, result.run, form or Format.TABLE)
        print_summary(store, result.run)
    for doubt in result.doubts:
        say(f"error: do not trust this run: {doubt}")
    if result.doubts:
        raise typer.Exit(3)
