"""A list without duplicates, cut to its head or sampled. It lives on disk, so its size costs no memory."""

import random
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b, sha256
from itertools import islice
from pathlib import Path
from typing import Self

from zerortt.errors import InputError, RunError
from zerortt.model import Entry, Ranking
from zerortt.readers.lists import ListReader

MAX_ENTRIES = 50_000_000


class Selection:
    def __init__(
        self,
        lists: Iterable[str | Path] | ListReader,
        port: int,
        top: int | None = None,
        sample: int | None = None,
        seed: int = 0,
    ) -> None:
        self._seed = seed
        self._reader = lists if isinstance(lists, ListReader) else ListReader(lists)
        self._db = sqlite3.connect("", check_same_thread=False)
        try:
            self._fill(port, top)
            self.ranking = self._ranking()
            self.listed = len(self)
            if sample is not None and sample < self.listed:
                self._keep_sample(sample)
        except BaseException as error:
            self._db.close()
            if isinstance(error, sqlite3.OperationalError):
                raise RunError(
                    f"cannot sort the list in a temporary file ({error}): free space, or set TMPDIR"
                ) from error
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM kept").fetchone()[0])

    def __iter__(self) -> Iterator[Entry]:
        """By rank."""
        return self._entries("rowid")

    def shuffled(self) -> Iterator[Entry]:
        def turn(host: str) -> bytes:
            return blake2b(f"{self._seed} {host}".encode(), digest_size=8).digest()

        self._db.create_function("turn", 1, turn, deterministic=True)
        return self._entries("turn(host || ' ' || port || ' ' || address)")

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(source.label for source in self._reader.sources)

    @property
    def sha256(self) -> bytes:
        """The file's own hash, or for several the hash of their hashes."""
        digests = [source.sha256 for source in self._reader.sources]
        return digests[0] if len(digests) == 1 else sha256(b"".join(digests)).digest()

    @property
    def list_id(self) -> str | None:
        return ",".join(source.list_id for source in self._reader.sources if source.list_id) or None

    @property
    def peers(self) -> Sequence[int]:
        return self._reader.peers

    @property
    def skipped(self) -> int:
        return self._reader.skipped

    def _entries(self, order: str) -> Iterator[Entry]:
        for rank, host, port, address, family in self._db.execute(f"SELECT * FROM kept ORDER BY {order}"):
            yield Entry(rank, host, port, address or None, family)

    def _fill(self, port: int, top: int | None) -> None:
        entries = iter(self._reader)
        self._db.execute("CREATE TABLE listed (rank, host, port, address, family, UNIQUE (host, port, address))")
        self._db.executemany(
            "INSERT INTO listed VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (host, port, address) DO UPDATE SET rank = min(rank, excluded.rank),"
            " family = iif(family = excluded.family, family, NULL)",
            ((e.rank, e.host, e.port or port, e.address or "", e.family) for e in islice(entries, MAX_ENTRIES)),
        )
        if next(entries, None):
            raise InputError(f"the list has more than {MAX_ENTRIES:,} entries: split it")
        if (
            top
            and (cause := self._why_no_top())
            and top < self._db.execute("SELECT count(*) FROM listed").fetchone()[0]
        ):
            raise InputError(f"{cause}, so it has no top: draw hosts with --sample, or use a list with ranks")
        self._db.execute("CREATE TABLE kept AS SELECT * FROM listed ORDER BY rank, rowid LIMIT ?", (top or -1,))

    def _why_no_top(self) -> str | None:
        """The hosts of page loads, which have `peers`, are in the order of their pages."""
        if self._reader.is_unranked and not self._reader.peers:
            return f"the list of {self.labels[0]} is unranked"
        return next(iter(self._reader.unordered), None)

    def _ranking(self) -> Ranking:
        total, ranks = self._db.execute("SELECT count(*), count(DISTINCT rank) FROM listed").fetchone()
        if self._reader.is_unranked:
            return Ranking.UNRANKED
        if self._reader.has_ranks:
            return Ranking.BUCKETS if ranks * 2 <= total else Ranking.RANKED
        return Ranking.UNRANKED if self._reader.unordered else Ranking.POSITION

    def _keep_sample(self, size: int) -> None:
        """One host from each of `size` equal stretches of the ranking, so that shares need no weights."""
        total, chance = len(self), random.Random(self._seed)
        picks = ((chance.randrange(n * total // size, (n + 1) * total // size) + 1,) for n in range(size))
        self._db.execute("CREATE TABLE picked (id INTEGER PRIMARY KEY)")
        self._db.executemany("INSERT INTO picked VALUES (?)", picks)
        self._db.execute("DELETE FROM kept WHERE rowid NOT IN picked")
