"""Reading runs and their rows, also while a scan writes."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from zerortt.errors import InputError
from zerortt.store.connection import database_errors, open_for_reading
from zerortt.store.schema import Column, Table
from zerortt.store.tables import TABLES, Run

DEFAULT_DB = Path("results/zerortt.db")

_log = logging.getLogger(__name__)


class StoreReader:
    def __init__(self, path: Path, db: sqlite3.Connection | None = None) -> None:
        self.path = path
        self._db = db or open_for_reading(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def runs(self) -> list[Run]:
        table = TABLES["runs"]
        names = [column.name for column in table.columns]
        return [Run(**dict(zip(names, row, strict=True))) for row in self.rows(table, None)]

    def run_named(self, choice: str | int) -> Run:
        """By number, or the latest of that name."""
        runs = self.runs()
        for run in reversed(runs):
            if str(choice) in (str(run.run), run.name):
                return run
        known = ", ".join(f"{run.run} ({run.name})" if run.name else str(run.run) for run in runs[-10:])
        raise InputError(f"{self.path} has no run {choice}: its latest runs are {known or 'none'}")

    def choose_run(self, table: str, choice: str | int | None = None) -> Run | None:
        """The chosen run, else the latest complete one that filled the table, else the latest that did."""
        fitting = (
            [run for run in self.runs() if table in run.tables]
            if choice is None
            else [self.run_named(choice)]
        )
        if not fitting or table not in fitting[-1].tables:
            return None
        chosen = ([run for run in fitting if run.complete] or fitting)[-1]
        largest = max(fitting, key=lambda run: run.targets)
        if not chosen.complete:
            _log.warning("run %d is incomplete: it is still going, or needs --continue", chosen.run)
        if largest.targets > chosen.targets:
            message = "using run %d with %d targets, though run %d has %d: choose with --run"
            _log.warning(message, chosen.run, chosen.targets, largest.run, largest.targets)
        elif chosen != fitting[-1]:
            _log.warning(
                "using run %d, as run %d is incomplete: choose with --run", chosen.run, fitting[-1].run
            )
        return chosen

    def rows(self, table: Table, run: int | None, columns: Sequence[Column] = ()) -> Iterator[list[Any]]:
        """The rows of one run, or of all."""
        columns = columns or table.columns
        names = ", ".join(f'"{column.name}"' for column in columns)
        where = "" if run is None else f"WHERE {table.of_run}"
        with database_errors(self.path):
            for row in self._db.execute(
                f"SELECT {names} FROM {table.name} {where} ORDER BY {table.order}", {"run": run}
            ):
                yield [column.decode(value) for column, value in zip(columns, row, strict=True)]

    def status_counts(self, table: str, run: int) -> dict[str, int]:
        """The commonest first."""
        query = f"SELECT status, count(*) FROM {table} WHERE run = ? GROUP BY status ORDER BY 2 DESC, 1"
        with database_errors(self.path):
            return dict(self._db.execute(query, (run,)))

    def commonest_detail(self, table: str, run: int, status: str) -> str | None:
        query = (
            f"SELECT detail FROM {table} WHERE run = ? AND status = ? GROUP BY detail ORDER BY count(*) DESC"
        )
        with database_errors(self.path):
            return next((detail for (detail,) in self._db.execute(query, (run, status))), None)
