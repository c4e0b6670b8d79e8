"""`zerortt report`"""

from pathlib import Path
from typing import Annotated

import typer

from zerortt.cli.params import Db, RunChoice
from zerortt.store.reader import DEFAULT_DB


def report(
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: report/ beside the database.")] = None,
) -> None:
    """Write index.html, and each figure and table as PNG, PDF, CSV and LaTeX.

    \b
    Example:
      zerortt report --out paper/figures
    """
    from zerortt.analysis.report import write_report
    from zerortt.analysis.results import Results

    print(write_report(Results(db, run), out or db.parent / "report"))
