"""Stored tables as DataFrames."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

import pandas as pd

from zerortt.readers.prefixes import Prefixes
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Column, Kind
from zerortt.store.studytables import RoundList
from zerortt.store.tables import TABLES, Run, table_named

T = TypeVar("T")

_DTYPES = {Kind.BOOL: "boolean", Kind.INTEGER: "Int64", Kind.REAL: "float64", Kind.TEXT: "string"}
_BATCH = 100_000


class Results:
    """Each table is an attribute, read anew on every access. Verdicts are nullable booleans, bytes are hex.

    It may be given wherever a database is read, and then stands for its run too.
    """

    def __init__(self, db: str | PathLike[str], run: int | str | None = None) -> None:
        path, run = resolve_db(db, run)
        self.db = path.absolute()
        with StoreReader(path) as store:
            self.run: int | None = None if run is None else store.run_named(run).run

    def __fspath__(self) -> str:
        return str(self.db)

    def __iter__(self) -> Iterator[str]:
        """The names of the tables."""
        return iter(TABLES)

    def __getattr__(self, table: str) -> pd.DataFrame:
        if table not in TABLES:
            raise AttributeError(f"there is no table {table!r}: choose from {', '.join(TABLES)}")
        return self[table]

    def __getitem__(self, table: str) -> pd.DataFrame:
        declared = table_named(table)
        with StoreReader(self.db) as store:
            return _frame(declared.columns, store.default_rows(declared, self.run))

    def __dir__(self) -> list[str]:
        return [*TABLES, "db", "run"]

    def __repr__(self) -> str:
        return f"<zerortt results in {self.db.name}{f', run {self.run}' if self.run else ''}: {', '.join(TABLES)}>"


def resolve_db(db: str | PathLike[str], run: int | str | None) -> tuple[Path, int | str | None]:
    return Path(os.path.expanduser(db)), db.run if run is None and isinstance(db, Results) else run  # noqa: PTH111


@dataclass(frozen=True, slots=True)
class ReportOptions:
    """What some artifacts need beside a run: files that map prefixes to ASes, two runs, the site to draw."""

    prefixes: tuple[Path, ...] = ()
    compare: tuple[int | str, ...] = ()
    site: str | None = None


class FrameReader:
    """Columns of the runs that a report is about. Each table's run is chosen once."""

    def __init__(self, store: StoreReader, choice: int | None, options: ReportOptions | None = None) -> None:
        self.store = store
        self.options = options or ReportOptions()
        self._derived: dict[object, Any] = {}
        self._choice, self.is_of_one_run = choice, choice is not None
        self._runs: dict[str, Run | None] = {}

    def run_of(self, table: str) -> Run | None:
        if table not in self._runs:
            self._runs[table] = self.store.choose_run(table, self._choice)
        return self._runs[table]

    @cached_property
    def prefixes(self) -> Prefixes | None:
        return Prefixes(list(self.options.prefixes)) if self.options.prefixes else None

    def derived(self, derive: Callable[["FrameReader", Run], T], run: Run) -> T:
        """What several artifacts draw on is worked out once."""
        if (derive, run.run) not in self._derived:
            self._derived[derive, run.run] = derive(self, run)
        return cast(T, self._derived[derive, run.run])

    def round_of(self, run: Run) -> int | None:
        if run.study != "scan" or run.rounds == 1:
            return None
        order = "status = 'complete' AND trustworthy IS NOT 0 DESC, round DESC"
        found = self.store.fetch(f"SELECT round FROM rounds WHERE run = ? AND done ORDER BY {order}", run.run)
        return int(found[0][0]) if found else 1

    def lists_of(self, run: Run) -> list[RoundList]:
        """Empty unless a campaign has refreshed its list."""
        return list(self.store.records(RoundList, run.run))

    def frame(self, run: Run, table: str, *names: str) -> pd.DataFrame:
        """Of a scan in several rounds, the latest good one. Without `family` among the names, of one family."""
        declared = TABLES[table]
        if declared.placed:
            one_round = f" AND round = {number}" if (number := self.round_of(run)) else ""
            declared = replace(declared, of_run=f"run = :run{one_round}{one_family(run) * ('family' not in names)}")
        columns = declared.select(*names)
        return _frame(columns, self.store.rows(declared, run.run, columns))


def one_family(run: Run) -> str:
    """The end of a condition that keeps a host with two families from counting twice."""
    return " AND family = 4" * (run.options.get("ip") == "both")


def _frame(columns: Sequence[Column], rows: Iterator[list[Any]]) -> pd.DataFrame:
    parts: list[pd.DataFrame] = []
    while (batch := list(islice(rows, _BATCH))) or not parts:
        parts.append(pd.DataFrame({c.name: _series(c, [row[at] for row in batch]) for at, c in enumerate(columns)}))
    return pd.concat(parts, ignore_index=True)


def _series(column: Column, values: list[Any]) -> "pd.Series[Any]":
    if column.kind == Kind.TIME:
        milliseconds = pd.Series([None if value is None else int(value * 1000) for value in values], dtype="Int64")
        return pd.to_datetime(milliseconds, unit="ms", utc=True)
    if column.kind == Kind.BYTES:
        return pd.Series([None if value is None else value.hex() for value in values], dtype="string")
    return pd.Series(values, dtype=_DTYPES.get(column.kind, "object"))
