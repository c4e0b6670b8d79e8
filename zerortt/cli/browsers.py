"""`zerortt browsers`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from zerortt.browsers.options import BrowserOptions
from zerortt.cli.output import print_frame, print_rows, say
from zerortt.cli.params import Db, Format, RowFormat, with_options
from zerortt.cli.progress import meter
from zerortt.cli.studies import exit_if_in_doubt
from zerortt.store.formats import printable
from zerortt.store.reader import DEFAULT_DB, StoreReader
from zerortt.store.tables import TABLES


@with_options(BrowserOptions)
def browsers(
    db: Db = DEFAULT_DB,
    form: RowFormat = Format.TABLE,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Gets the matrices. Default: browsers, beside --db.")
    ] = None,
    *,
    given: dict[str, Any],
) -> None:
    """Find out which of a browser's visits a server can link by its cookies, tickets and tokens.

    \b
    Examples:
      zerortt browsers
      zerortt browsers --browsers firefox --scenarios gap --gaps 10m,1h,1d
      zerortt browsers --serve --listen 192.0.2.7
    """
    from zerortt.analysis.artifacts.linkability import IDS, matrix
    from zerortt.analysis.report import write_report
    from zerortt.analysis.results import ReportOptions, Results
    from zerortt.browsers.run import run_browser_tests

    with meter() as progress:
        result = run_browser_tests(given, db, (lambda *_: None) if given.get("serve") else progress, say)
    run, table = result.run, TABLES["browser_tests"]
    results = Results(db, run.run)
    if form == Format.TABLE:
        for (browser, version), own in results.browser_tests.groupby(["browser", "version"], sort=False):
            print(printable(f"{browser} {version}"))
            print_frame(matrix(own, results.browser_connections), form)
            flags = "; ".join(own["flags"].iloc[0]) or "nothing"
            print(printable(f"Not as by default: {flags}"), end="\n\n", flush=True)
    else:
        with StoreReader(db) as store:
            print_rows(table.columns, store.rows(table, run.run), form)
    page = write_report(results, out or db.parent / "browsers", IDS, ReportOptions())
    say(f"run {run.run}: stored in {db}; beside the results of 2018: {page}")
    exit_if_in_doubt(result.doubts)
