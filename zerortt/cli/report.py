"""`zerortt report`"""

from pathlib import Path
from typing import Annotated

import typer

from zerortt.cli.params import Db, OperatorRules, Prefixes, RunChoice
from zerortt.store.reader import DEFAULT_DB


def report(
    db: Db = DEFAULT_DB,
    run: RunChoice = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: report/ beside the database.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this artifact, or overview. Repeatable.")
    ] = None,
    compare: Annotated[
        tuple[str, str] | None, typer.Option(metavar="RUN RUN", help="Add two scans' verdicts on their common hosts.")
    ] = None,
    prefixes: Prefixes = None,
    operators: OperatorRules = None,
    site: Annotated[str | None, typer.Option(metavar="HOST", help="The site whose domain tree is drawn.")] = None,
    paper: Annotated[
        bool, typer.Option("--paper", help="Figures without footer and published values, by default in report-paper/.")
    ] = False,
) -> None:
    """Write index.html, and each figure and table as PNG, PDF, CSV and LaTeX.

    \b
    Examples:
      zerortt report --paper --out paper/figures --prefixes routeviews.pfx2as.gz
      zerortt report --only comparison --compare 1 2
    """
    from zerortt.analysis.paper import write_paper
    from zerortt.analysis.report import write_report
    from zerortt.analysis.results import ReportOptions, Results

    options = ReportOptions(tuple(prefixes or ()), compare or (), site, tuple(operators or ()))
    print((write_paper if paper else write_report)(Results(db, run), out, only or (), options))
