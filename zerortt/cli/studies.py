"""What the commands that run a study have in common."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zerortt.cli.output import print_records, say
from zerortt.cli.params import Command, Db, Format, Lists, with_options
from zerortt.cli.progress import meter
from zerortt.cli.summary import print_summary
from zerortt.cli.verdicts import print_verdicts
from zerortt.errors import InputError
from zerortt.options.base import StudyOptions
from zerortt.store.reader import DEFAULT_DB, StoreReader

if TYPE_CHECKING:
    from zerortt.engine.run import Request
    from zerortt.engine.runrecord import Result

FEW_TARGETS = 100

ResultFormat = Annotated[
    Format | None, typer.Option("--format", help=f"Print the results. Default: a table, up to {FEW_TARGETS} targets.")
]
Show = Callable[[Path, "Result", Format | None], None]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the cost, and contact no target.")]


def study_command(model: type[StudyOptions], show: Show | None = None) -> Callable[[Callable[[], None]], Command]:
    """Make a command of a function that gives only its name and its help. `show` prints its result instead."""

    def decorate(described: Callable[[], None]) -> Command:
        def command(
            lists: Lists = None,
            db: Db = DEFAULT_DB,
            form: ResultFormat = None,
            resume: Annotated[bool, typer.Option("--continue", help="Finish the interrupted run in --db.")] = False,
            dry_run: DryRun = False,
            *,
            given: dict[str, Any],
        ) -> None:
            from zerortt.engine.run import Request, start_or_resume

            request = Request(described.__name__, lambda: list(lists or ()), given, db)
            if dry_run and resume:
                raise InputError("--dry-run estimates a new run: leave out --continue")
            if dry_run:
                print_estimate(request, form)
                return
            try:
                with meter() as progress:
                    result = start_or_resume(request, progress, resume=resume)
            except KeyboardInterrupt:
                say(f"interrupted: finish the run with  zerortt {request.study} --continue --db {db}")
                raise
            (show or print_result)(db, result, form)

        command.__name__, command.__doc__ = described.__name__, described.__doc__
        return with_options(model)(command)

    return decorate


def print_estimate(request: "Request", form: Format | None) -> None:
    from zerortt.engine.estimate import Estimate
    from zerortt.engine.run import dry_run

    print_records(Estimate, [dry_run(request)], form or Format.TABLE)


def print_result(db: Path, result: "Result", form: Format | None, *, rows_by_default: bool = True) -> None:
    with StoreReader(db) as store:
        if form or (rows_by_default and result.run.targets <= FEW_TARGETS):
            print_verdicts(store, result.run, form or Format.TABLE)
        print_summary(store, result.run)
    exit_if_in_doubt(result.doubts)


def exit_if_in_doubt(doubts: Sequence[str]) -> None:
    for doubt in doubts:
        say(f"error: do not trust this run: {doubt}")
    if doubts:
        raise typer.Exit(3)
