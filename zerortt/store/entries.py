"""The entries of a host list in a temporary database, where they are sorted and deduplicated at no cost in memory."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from zerortt.errors import RunError
from zerortt.model import Entry


class SortedEntries:
    """Distinct entries by rank. Duplicates keep their best rank, and their address family only if they agree on it."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM kept").fetchone()[0])

    def __iter__(self) -> Iterator[Entry]:
        return self._entries("rowid")

    def sorted_by(self, key: Callable[[str], bytes]) -> Iterator[Entry]:
        """Yield the entries in the order of `key`, which is given the text "HOST PORT ADDRESS"."""
        self._db.create_function("sort_key", 1, key, deterministic=True)
        return self._entries("sort_key(host || ' ' || port || ' ' || address)")

    def fill(self, entries: Iterable[Entry], default_port: int, top: int | None) -> tuple[int, int]:
        """Store the `top` best-ranked entries. Return the numbers of distinct entries and ranks before that cut."""
        with _disk_errors():
            self._db.execute("CREATE TABLE listed (rank, host, port, address, family, UNIQUE (host, port, address))")
            self._db.executemany(
                "INSERT INTO listed VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT (host, port, address) DO UPDATE SET rank = min(rank, excluded.rank),"
                " family = iif(family = excluded.family, family, NULL)",
                ((e.rank, e.host, e.port or default_port, e.address or "", e.family) for e in entries),
            )
            self._db.execute("CREATE TABLE kept AS SELECT * FROM listed ORDER BY rank, rowid LIMIT ?", (top or -1,))
            total, ranks = self._db.execute("SELECT count(*), count(DISTINCT rank) FROM listed").fetchone()
        return total, ranks

    def keep_only(self, positions: Iterable[int]) -> None:
        """Drop all entries but those at these positions, counted from 0."""
        with _disk_errors():
            self._db.execute("CREATE TABLE picked (id INTEGER PRIMARY KEY)")
            self._db.executemany("INSERT INTO picked VALUES (?)", ((position + 1,) for position in positions))
            self._db.execute("DELETE FROM kept WHERE rowid NOT IN picked")

    def _entries(self, order: str) -> Iterator[Entry]:
        for rank, host, port, address, family in self._db.execute(f"SELECT * FROM kept ORDER BY {order}"):
            yield Entry(rank, host, port, address or None, family)


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise RunError(f"cannot sort the list in a temporary file ({error}): free space, or set TMPDIR") from error
