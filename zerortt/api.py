"""The commands as functions."""

import logging
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from zerortt.analysis.results import Results
from zerortt.scanners.conduct import Request, start_or_resume
from zerortt.store.reader import DEFAULT_DB

__all__ = ["Results", "churn", "lifetime", "load", "report", "rotation", "scan", "sharing"]

File = str | PathLike[str]
Lists = File | Iterable[File] | None

_log = logging.getLogger(__name__)


def load(db: File = DEFAULT_DB, *, run: int | str | None = None) -> Results:
    """The tables of a database as DataFrames: `load().tls13`. It may be read while a scan is running.

    Without `run`, a number or a name, each table comes from the latest complete run that filled it.
    """
    return Results(Path(db), run)


def scan(lists: Lists = None, *, db: File = DEFAULT_DB, resume: bool = False, **options: Any) -> Results:
    """Scan hosts and list files, and give that run's tables. It also works inside a running event loop.

    `options` are the flags of `zerortt scan` with underscores: `probes="tls13", per_address=2`.
    `resume` is `--continue`, for which `lists` may be left out.
    """
    return _conduct("scan", lists, db, resume, options)


def churn(lists: Lists = None, *, db: File = DEFAULT_DB, resume: bool = False, **options: Any) -> Results:
    """`zerortt churn`, called like `scan`. It returns after the last round."""
    return _conduct("churn", lists, db, resume, options)


def lifetime(lists: Lists = None, *, db: File = DEFAULT_DB, resume: bool = False, **options: Any) -> Results:
    """`zerortt lifetime`, called like `scan`. It returns after the longest delay."""
    return _conduct("lifetime", lists, db, resume, options)


def rotation(lists: Lists = None, *, db: File = DEFAULT_DB, resume: bool = False, **options: Any) -> Results:
    """`zerortt rotation`, called like `scan`. It returns after the last round."""
    return _conduct("rotation", lists, db, resume, options)


def sharing(lists: Lists = None, *, db: File = DEFAULT_DB, resume: bool = False, **options: Any) -> Results:
    """`zerortt sharing`, called like `scan`."""
    return _conduct("sharing", lists, db, resume, options)


def report(db: File = DEFAULT_DB, *, out: File | None = None, run: int | str | None = None) -> Path:
    """Write the report into the folder `out`, by default `report` beside the database, and give its page."""
    from zerortt.analysis.report import write_report

    return write_report(Results(Path(db), run), None if out is None else Path(out))


def _conduct(study: str, lists: Lists, db: File, resume: bool, options: dict[str, Any]) -> Results:
    items = [lists] if isinstance(lists, str | PathLike) else () if lists is None else lists
    sources: list[str | Path] = [Path(item) if isinstance(item, PathLike) else str(item) for item in items]
    result = start_or_resume(Request(study, lambda: sources, options, Path(db)), lambda *_: None, resume=resume)
    for doubt in result.doubts:
        _log.warning("do not trust this run: %s", doubt)
    return Results(Path(db), result.run.run)
