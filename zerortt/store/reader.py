"""Reading runs and their rows, also while a scan writes."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self, TypeVar

from zerortt.errors import InputError
from zerortt.store import plugintables
from zerortt.store.connection import open_for_reading
from zerortt.store.schema import Column, PackedRow, Place, Table, decoded
from zerortt.store.sqlite import database_errors, kind_of
from zerortt.store.tables import TABLES, Run, table_of

R = TypeVar("R")
DEFAULT_DB = Path("results/zerortt.db")

_log = logging.getLogger(__name__)


class StoreReader:
    """An open database. Its methods may be called from any thread."""

    def __init__(self, path: Path, db: sqlite3.Connection | None = None) -> None:
        self.path = path
        self._db = db or open_for_reading(path)
        self._mutex = threading.RLock()
        self._warnings: set[str] = set()

    @property
    def tables(self) -> Mapping[str, Table]:
        """Every table that this database can have, by name: the built-in ones, and those of its runs' plug-ins."""
        with self._mutex, database_errors(self.path):
            return {**TABLES, **{table.name: table for table in plugintables.read_all(self._db)}}

    def table(self, name: str) -> Table:
        if not (table := TABLES.get(name) or self.tables.get(name)):
            raise InputError(f"there is no table {name!r}: choose from {', '.join(self.tables)}")
        return table

    @property
    def stored_tables(self) -> list[Table]:
        """The `tables` that exist in SQL."""
        return [table for table in self.tables.values() if table.is_stored]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._mutex:
            self._db.close()

    def fetch(self, query: str, *parameters: object) -> list[Any]:
        with self._mutex, database_errors(self.path):
            return self._db.execute(query, parameters).fetchall()

    def fetch_column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.fetch(query, *parameters)]

    def fetch_int(self, query: str, *parameters: object) -> int:
        """Return the one number that a query selects, such as a count. Null is 0."""
        return int(self.fetch(query, *parameters)[0][0] or 0)

    def stream(self, query: str, parameters: Mapping[str, object] | Sequence[object]) -> Iterator[Any]:
        with database_errors(self.path):
            yield from self._db.execute(query, parameters)

    def define(self, name: str, function: Callable[..., Any]) -> None:
        """Make a Python function callable from SQL."""
        self._db.create_function(name, -1, function)

    def copy_to(self, path: Path) -> None:
        """Copy the database as of one moment, even while a run writes to it."""
        with self._mutex, database_errors(self.path), closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)

    def observations(self, row: type[R], **equal: object) -> list[tuple[Place, R]]:
        """Return the rows of that class whose columns have the given values, in the order they were stored."""
        return [table.observation(values) for table, values in self.packed_rows(table_of(row), **equal)]

    def packed_rows(self, table: Table, **equal: object) -> list[PackedRow]:
        names, where = ", ".join(f'"{c.name}"' for c in table.columns), " AND ".join(f'"{key}" = ?' for key in equal)
        query = f"SELECT {names} FROM {table.with_rowid} WHERE {where} ORDER BY {table.as_stored}"
        return [PackedRow(table, list(values)) for values in self.fetch(query, *equal.values())]

    def any_observation(self, table: Table, statuses: Sequence[str], **equal: object) -> tuple[Place, Any] | None:
        """Return a row with one of the statuses whose columns have the given values, if there is any."""
        names, where = ", ".join(f'"{c.name}"' for c in table.columns), " AND ".join(f'"{key}" = ?' for key in equal)
        # The + keeps SQLite from beginning with the status, which most rows have in common.
        query = f"SELECT {names} FROM {table.name} WHERE {where} AND +status IN ({', '.join('?' * len(statuses))})"
        found = self.fetch(f"{query} LIMIT 1", *equal.values(), *statuses)
        return table.observation(found[0]) if found else None

    def sampled_pairs(self, run: int, mechanism: str) -> tuple[int, int]:
        """Count the sampled pairs of a sharing run that share, and all those that gave a verdict."""
        query = (
            "SELECT total(accepted) = 2, min(accepted) = 0 FROM pairs WHERE run = ? AND mechanism = ?"
            " AND reason = 'sample' GROUP BY min(target, issuer_target), max(target, issuer_target)"
        )
        pairs = self.fetch(query, run, mechanism)
        return sum(shared for shared, _ in pairs), sum(bool(shared or parted) for shared, parted in pairs)

    def runs(self) -> list[Run]:
        with self._mutex:
            return list(self.records(Run, None))

    def run_named(self, choice: str | int) -> Run:
        """Return the run with that number, or the latest with that name."""
        runs = self.runs()
        for run in reversed(runs):
            if str(choice) in (str(run.run), run.name):
                return run
        known = ", ".join(f"{run.run} ({run.name})" if run.name else str(run.run) for run in runs[-10:])
        raise InputError(f"{self.path} has no run {choice}: its latest runs are {known or 'none'}")

    def choose_run(self, table: str, choice: str | int | None = None) -> Run | None:
        """Return the run whose rows of a table to show, and warn of its defects.

        That is the chosen run, else the latest complete one that filled the table, else the latest that did.
        """
        fitting = [run for run in self.runs() if table in run.tables] if choice is None else [self.run_named(choice)]
        if not fitting or table not in fitting[-1].tables:
            return None
        chosen = ([run for run in fitting if run.complete] or fitting)[-1]
        largest = max(fitting, key=lambda run: run.targets)
        if not chosen.complete:
            remedy = "its campaign is not over" if chosen.campaign else "it is still going, or needs --continue"
            remedy = remedy if "hosts" in chosen.tables or chosen.campaign else "it is still going, or was interrupted"
            self._warn_once("run %d is incomplete: %s", chosen.run, remedy)
        for doubt in chosen.doubts:
            self._warn_once("do not trust run %d: %s", chosen.run, doubt)
        if untrustworthy := self.untrustworthy_rounds(chosen.run):
            message = "do not trust run %d in round %s: its controls failed, or its date was wrong"
            self._warn_once(message, chosen.run, ", ".join(map(str, untrustworthy)))
        if largest.targets > chosen.targets:
            message = "using run %d with %d targets, though run %d has %d: choose with --run"
            self._warn_once(message, chosen.run, chosen.targets, largest.run, largest.targets)
        elif chosen != fitting[-1]:
            self._warn_once("using run %d, as run %d is incomplete: choose with --run", chosen.run, fitting[-1].run)
        return chosen

    def _warn_once(self, message: str, *values: object) -> None:
        """One run fills many tables, and its defects are the same for each."""
        if (text := message % values) not in self._warnings:
            self._warnings.add(text)
            _log.warning("%s", text)

    def untrustworthy_rounds(self, run: int) -> list[int]:
        return self.fetch_column("SELECT round FROM rounds WHERE run = ? AND trustworthy = 0 ORDER BY 1", run)

    def records(self, row: type[R], run: int | None) -> Iterator[R]:
        """Yield a run's rows of a table that is not about targets."""
        table = table_of(row)
        return (row(**values) for values in self.dicts(table, run, *table.positions))

    def dicts(self, table: Table, run: int | None, *names: str) -> Iterator[dict[str, Any]]:
        return (dict(zip(names, row, strict=True)) for row in self.rows(table, run, table.select(*names)))

    def rows(self, table: Table, run: int | None, columns: Sequence[Column] = ()) -> Iterator[list[Any]]:
        """Yield the decoded rows of one run, or of all runs."""
        columns = columns or table.columns
        if table.derived_by:
            wanted = [table.positions[column.name] for column in columns]
            stored = (table.values(row) for row in resolve_name(table.derived_by)(self, run))
            yield from decoded(columns, ([values[at] for at in wanted] for values in stored))
            return
        if table.packed_in:
            (packed, unpack), wanted = table.packed_in, [table.columns.index(column) for column in columns]
            yield from ([row[at] for at in wanted] for each in self.rows(TABLES[packed], run) for row in unpack(each))
            return
        names = ", ".join(f'"{column.name}"' for column in columns)
        where = "" if run is None else f"WHERE {table.of_run}"
        query = f"SELECT {names} FROM {table.with_rowid} {where} ORDER BY {table.order}"
        yield from decoded(columns, self.stream(query, {"run": run}))

    def default_rows(self, table: Table, choice: str | int | None) -> Iterator[list[Any]]:
        """Yield the rows of the run that `choose_run` picks. By default, some tables cover all runs."""
        if table.name in ("runs", "clocks") or table.derived_by:
            return self.rows(table, None if choice is None else self.run_named(choice).run)
        if run := self.choose_run(table.name, choice):
            return self.rows(table, run.run)
        _log.warning("%s the table %s", "no run has filled" if choice is None else f"run {choice} lacks", table.name)
        return iter(())

    def distinct(self, table: Table, column: str, run: int) -> Iterator[Any]:
        query = f'SELECT DISTINCT "{column}" FROM {table.name} WHERE run = :run'
        return (value for (value,) in self.stream(query, {"run": run}))

    def has_table(self, name: str) -> bool:
        """Whether the file has a plain table of that name, as opposed to a view."""
        with self._mutex, database_errors(self.path):
            return kind_of(self._db, name) == "table"

    def has_rows(self, table: str, run: int) -> bool:
        return bool(self.fetch(f"SELECT 1 FROM {table} WHERE run = ? LIMIT 1", run))

    def status_counts(self, table: str, run: int, rounds: Sequence[int] = ()) -> dict[str, int]:
        """Count a run's rows by status, the commonest first: those of some rounds, or all."""
        of_rounds = f" AND round IN ({', '.join(f'{number:d}' for number in rounds)})" * bool(rounds)
        query = f"SELECT status, count(*) FROM {table} WHERE run = ?{of_rounds} GROUP BY 1 ORDER BY 2 DESC, 1"
        return dict(self.fetch(query, run))
