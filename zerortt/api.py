"""The commands as functions."""

import logging
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from zerortt.analysis.results import Results
from zerortt.scanners import scan as scan_study
from zerortt.store.reader import DEFAULT_DB

__all__ = ["Results", "load", "report", "scan"]

File = str | PathLike[str]

_log = logging.getLogger(__name__)


def load(db: File = DEFAULT_DB, *, run: int | str | None = None) -> Results:
    """The tables of a database as DataFrames: `load().tls13`. It may be read while a scan is running.

    Without `run`, a number or a name, each table comes from the latest complete run that filled it.
    """
    return Results(Path(db), run)


def scan(
    lists: File | Iterable[File] | None = None, *, db: File = DEFAULT_DB, resume: bool = False, **options: Any
) -> Results:
    """Scan hosts and list files, and give that run's tables. It also works inside a running event loop.

    `options` are the flags of `zerortt scan` with underscores: `probes="tls13", per_address=2`.
    `resume` is `--continue`, for which `lists` may be left out.
    """
    result = scan_study.scan(
        _sources(() if lists is None else lists), options, Path(db), resume=resume, progress=lambda *_: None
    )
    for doubt in result.doubts:
        _log.warning("do not trust this run: %s", doubt)
    return Results(Path(db), result.run.run)


def report(db: File = DEFAULT_DB, *, out: File | None = None, run: int | str | None = None) -> Path:
    """Write the report into the folder `out`, by default `report` beside the database, and give its page."""
    from zerortt.analysis.report import write_report

    return write_report(Results(Path(db), run), None if out is None else Path(out))


def _sources(lists: File | Iterable[File]) -> list[str | Path]:
    items = [lists] if isinstance(lists, str | PathLike) else lists
    return [Path(item) if isinstance(item, PathLike) else str(item) for item in items]
