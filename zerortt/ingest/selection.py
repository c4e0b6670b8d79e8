"""Choosing a run's hosts from its lists: dropping duplicates, then applying `--top` and `--sample`."""

import random
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b, sha256
from itertools import islice
from pathlib import Path
from typing import Self

from zerortt.errors import InputError
from zerortt.model import Entry, Ranking
from zerortt.readers.lists import ListReader
from zerortt.store.entries import SortedEntries

MAX_ENTRIES = 50_000_000


class Selection:
    """The chosen hosts, by rank. They are kept on disk. `listed` is their number after `top` and before `sample`."""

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
        self._entries = SortedEntries()
        try:
            self.ranking = self._fill(port, top)
            self.listed = len(self)
            if sample is not None and sample < self.listed:
                self._keep_sample(sample)
        except BaseException:
            self._entries.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._entries.close()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def shuffled(self) -> Iterator[Entry]:
        return self._entries.sorted_by(lambda host: blake2b(f"{self._seed} {host}".encode(), digest_size=8).digest())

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

    def _fill(self, port: int, top: int | None) -> Ranking:
        """Read the lists, and return what their ranks mean."""
        reader = self._reader
        entries = iter(reader)
        total, ranks = self._entries.fill(islice(entries, MAX_ENTRIES), port, top)
        if next(entries, None):
            raise InputError(f"the list has more than {MAX_ENTRIES:,} entries: split it")
        if top and top < total and (cause := self._why_no_top()):
            raise InputError(f"{cause}, so it has no top: draw hosts with --sample, or use a list with ranks")
        if reader.is_unranked:
            return Ranking.UNRANKED
        if reader.has_ranks:
            return Ranking.BUCKETS if ranks * 2 <= total else Ranking.RANKED
        return Ranking.UNRANKED if reader.unordered else Ranking.POSITION

    def _why_no_top(self) -> str | None:
        """Return why the list has no top, if so. The hosts of page loads have one: the order of their pages."""
        if self._reader.is_unranked and not self._reader.peers:
            return f"the list of {self.labels[0]} is unranked"
        return next(iter(self._reader.unordered), None)

    def _keep_sample(self, size: int) -> None:
        """Keep one host from each of `size` equal stretches of the ranking, so that shares need no weights."""
        total, chance = len(self), random.Random(self._seed)
        self._entries.keep_only(chance.randrange(n * total // size, (n + 1) * total // size) for n in range(size))
