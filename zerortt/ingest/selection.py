"""Choosing a run's hosts from its lists: dropping duplicates, then applying `--top` and `--sample`."""

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from hashlib import blake2b, sha256
from itertools import islice
from pathlib import Path

from zerortt.errors import InputError
from zerortt.model import Entry, Ranking
from zerortt.readers.lists import ListReader
from zerortt.store.entries import SortedEntries

MAX_ENTRIES = 50_000_000


class Selection(SortedEntries):
    """The chosen hosts, by rank. They are kept on disk.

    `listed` is their number after `top` and before `sample`. `sha256` is the file's own hash, or for several the hash
    of their hashes.
    """

    def __init__(
        self,
        lists: Iterable[str | Path] | ListReader,
        port: int,
        top: int | None = None,
        sample: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self._seed = seed
        reader = lists if isinstance(lists, ListReader) else ListReader(lists)
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.ranking = self._read(reader, port, top)
            self.listed = len(self)
            if sample is not None and sample < self.listed:
                self._keep_sample(sample)
            on_failure.pop_all()
        digests = [source.sha256 for source in reader.sources]
        self.sha256 = digests[0] if len(digests) == 1 else sha256(b"".join(digests)).digest()
        self.labels = tuple(source.label for source in reader.sources)
        self.list_id = ",".join(source.list_id for source in reader.sources if source.list_id) or None
        self.peers, self.skipped = reader.peers, reader.skipped

    def shuffled(self) -> Iterator[Entry]:
        return self.sorted_by(lambda host: blake2b(f"{self._seed} {host}".encode(), digest_size=8).digest())

    def _read(self, reader: ListReader, port: int, top: int | None) -> Ranking:
        """Read the lists, and return what their ranks mean."""
        entries = iter(reader)
        total, ranks = self.fill(islice(entries, MAX_ENTRIES), port, top)
        if next(entries, None):
            raise InputError(f"the list has more than {MAX_ENTRIES:,} entries: split it")
        if top and top < total and (cause := _why_no_top(reader)):
            raise InputError(f"{cause}, so it has no top: draw hosts with --sample, or use a list with ranks")
        if reader.is_unranked:
            return Ranking.UNRANKED
        if reader.has_ranks:
            return Ranking.BUCKETS if ranks * 2 <= total else Ranking.RANKED
        return Ranking.UNRANKED if reader.unordered else Ranking.POSITION

    def _keep_sample(self, size: int) -> None:
        """Keep one host from each of `size` equal stretches of the ranking, so that shares need no weights."""
        total, chance = len(self), random.Random(self._seed)
        self.keep_only(chance.randrange(n * total // size, (n + 1) * total // size) for n in range(size))


def _why_no_top(reader: ListReader) -> str | None:
    """Return why the list has no top, if so. The hosts of page loads have one: the order of their pages."""
    if reader.is_unranked and not reader.peers:
        return f"the list of {reader.sources[0].label} is unranked"
    return next(iter(reader.unordered), None)
