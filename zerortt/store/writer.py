"""Writing a run. A target's rows and its mark as done go into one transaction, so a crash splits nothing."""

import fcntl
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from zerortt.errors import InputError
from zerortt.model import Target
from zerortt.store.connection import database_errors, open_for_writing, transaction
from zerortt.store.reader import StoreReader
from zerortt.store.tables import TABLE_OF, TABLES, Listed, Observation, Run


class StoreWriter(StoreReader):
    """Safe to call from a thread, so that waiting for the disk or another run never stalls the event loop."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, open_for_writing(path))
        self._mutex = threading.Lock()

    def __exit__(self, *_: object) -> None:
        with self._mutex:
            super().__exit__()

    def create_run(self, run: Run, targets: Iterable[Target]) -> Run:
        hosts, runs = TABLES["hosts"], TABLES["runs"]
        with self._writing():
            (number,) = self._db.execute("SELECT coalesce(max(run), 0) + 1 FROM runs").fetchone()
            listed = (Listed(t.rank, t.host, t.port, t.address, t.family, number, t.id) for t in targets)
            run = replace(
                run,
                run=number,
                targets=self._db.executemany(hosts.insert, map(hosts.values, listed)).rowcount,
            )
            self._db.execute(runs.insert, runs.values(run))
        return run

    def update_run(self, run: Run) -> None:
        runs = TABLES["runs"]
        with self._writing():
            self._db.execute(runs.insert.replace("OR IGNORE", "OR REPLACE"), runs.values(run))

    @contextmanager
    def claim(self, run: int) -> Iterator[None]:
        """Keep other processes off a run. The kernel lifts the claim if this one dies."""
        path = Path(f"{self.path.resolve()}-run{run}.lock")
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"run {run} is still going in another process: wait for it, or stop it") from None
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def pending(self, run: int, after: int, limit: int) -> list[Target]:
        query = (
            "SELECT target, rank, host, port, family, address FROM hosts"
            " WHERE run = ? AND target > ? AND NOT done ORDER BY target LIMIT ?"
        )
        return [Target(*row) for row in self._fetch(query, run, after, limit)]

    def count_done(self, run: int) -> int:
        return int(self._fetch("SELECT count(*) FROM hosts WHERE run = ? AND done", run)[0][0])

    def write(self, run: int, observations: Sequence[Observation], done: Sequence[int]) -> None:
        batches: dict[str, list[list[Any]]] = defaultdict(list)
        for observation in observations:
            table = TABLE_OF[type(observation.row)]
            batches[table.insert].append(table.values(observation.row, observation.place))
        with self._writing():
            for statement, rows in batches.items():
                self._db.executemany(statement, rows)
            self._db.executemany("UPDATE hosts SET done = 1 WHERE run = ? AND target = ?", ((run, t) for t in done))

    def _fetch(self, query: str, *parameters: object) -> list[Any]:
        with self._mutex, database_errors(self.path):
            return self._db.execute(query, parameters).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._mutex, database_errors(self.path), transaction(self._db):
            yield
