"""Importing browsing traces, under pseudonyms."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from zerortt.errors import InputError
from zerortt.ingest.runs import Files, Importer
from zerortt.readers.text import Text
from zerortt.readers.visitcolumns import TraceOptions
from zerortt.readers.visits import VisitReader
from zerortt.store.imported import Trace
from zerortt.store.tables import Run

TABLES = ("traces", "visits")


def pack(run: int, user: str, host_numbers: ArrayLike, times_ms: ArrayLike, names: Sequence[str] | None) -> Trace:
    """Build a user's row. Without `names`, hosts are numbered by first visit, so pseudonyms differ between users."""
    order = np.argsort(times_ms, kind="stable")
    distinct, first, inverse = np.unique(np.asarray(host_numbers)[order], return_index=True, return_inverse=True)
    by_first_visit = np.argsort(first)
    return Trace(
        run=run,
        user=user,
        visits=len(order),
        hosts=tuple(names[old] if names else f"host-{new}" for new, old in enumerate(distinct[by_first_visit], 1)),
        host_numbers=np.argsort(by_first_visit)[inverse].astype("<u4").tobytes(),
        times_ms=np.asarray(times_ms)[order].astype("<i8").tobytes(),
    )


def import_visits(files: Files, db: Path, spelling: TraceOptions, *, keep_names: bool, name: str | None = None) -> Run:
    """Import the files as one trace. Pseudonyms are mere numbers, so there is no key to keep or to guess."""
    if spelling.year is not None and not 1970 <= spelling.year <= 2200:
        raise InputError(f"--year {spelling.year}: give it with four digits")
    importer = Importer(name)
    hosts: dict[str, int] = {}
    users: dict[str, tuple[array[int], array[int]]] = defaultdict(lambda: (array("I"), array("q")))

    def read(text: Text) -> int:
        reader = VisitReader(text, spelling, importer.note)
        for user, time_s, host in reader:
            numbers, times_ms = users[user]
            numbers.append(hosts.setdefault(host, len(hosts)))
            times_ms.append(round(time_s * 1000))
        importer.skipped_lines += reader.skipped
        return reader.others

    others = sum(importer.read(files, read))
    names = list(hosts) if keep_names else None

    def rows(run: int) -> Iterator[Trace]:
        for number, (user, (numbers, times_ms)) in enumerate(users.items(), 1):
            yield pack(run, user if keep_names else f"user-{number}", numbers, times_ms, names)

    ends = [end(np.asarray(times_ms)) / 1000 for _, times_ms in users.values() for end in (np.min, np.max)]
    counts = {"visits": sum(len(numbers) for numbers, _ in users.values()), "other_records": others}
    options = {**asdict(spelling), "keep_names": keep_names, **counts}
    return importer.store(db, "visits", TABLES, rows, count=len(users), times=list(map(float, ends)), options=options)
