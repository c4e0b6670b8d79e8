"""`zerortt testbed`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from zerortt.cli.output import print_frame, print_rows, say
from zerortt.cli.params import Db, Format, RowFormat, with_options
from zerortt.cli.progress import meter
from zerortt.cli.studies import exit_if_in_doubt
from zerortt.store.reader import DEFAULT_DB, StoreReader
from zerortt.store.tables import TABLES
from zerortt.testbed.options import EXPERIMENTS, TestbedOptions
from zerortt.units import counted, format_duration


@with_options(TestbedOptions)
def experiment_command(
    experiment: Annotated[str, typer.Argument(metavar="EXPERIMENT", help=f"One of {', '.join(EXPERIMENTS)}.")],
    db: Db = DEFAULT_DB,
    form: RowFormat = Format.TABLE,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Gets the figures. Default: testbed-EXPERIMENT beside --db.")
    ] = None,
    *,
    given: dict[str, Any],
) -> None:
    """Time real handshakes across an emulated link, store each sample, and draw the result.

    As a table it prints medians; as CSV or JSON lines, every sample.

    \b
    Examples:
      zerortt testbed handshakes
      zerortt testbed handshakes --stacks tls13,tls13-0rtt,quic --rtt 20,60 --runs 20
      zerortt testbed pageload --profiles 4g,satellite
      zerortt testbed proposals --rtt 150
    """
    from zerortt.analysis.artifacts import ARTIFACTS
    from zerortt.analysis.report import write_report
    from zerortt.analysis.results import ReportOptions, Results
    from zerortt.analysis.samples import overview
    from zerortt.testbed.run import run_experiment

    try:
        with meter() as progress:
            result = run_experiment(experiment, given, db, progress)
    except KeyboardInterrupt:
        say(f"interrupted: the samples so far are in {db}")
        raise
    run, table = result.run, TABLES[EXPERIMENTS[experiment]]
    results = Results(db, run.run)
    if form == Format.TABLE:
        print_frame(overview(results[table.name]), form)
    else:
        with StoreReader(db) as store:
            print_rows(table.columns, store.rows(table, run.run), form)
    took = format_duration(round((run.finished or run.started) - run.started, 1))
    say(f"run {run.run}: {counted(run.targets, 'sample')} in {took}; stored in {db}")
    drawn = [artifact.id for artifact in ARTIFACTS.values() if table.name in artifact.tables]
    say(f"figures: {write_report(results, out or db.parent / f'testbed-{experiment}', drawn, ReportOptions())}")
    exit_if_in_doubt(result.doubts)
