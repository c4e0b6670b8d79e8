"""A campaign's measurements and rows in the store."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from zerortt.engine.pause import pause_file
from zerortt.errors import RunError
from zerortt.ingest.atlas import classified
from zerortt.readers.prefixes import Prefixes
from zerortt.store.atlastables import AtlasMeasurement, AtlasProbe, ResolverRtt
from zerortt.store.tables import table_of
from zerortt.store.writer import StoreWriter

PLANNED, SENT, CREATED, DONE, REJECTED = "planned", "sent", "created", "done", "rejected"

_DAY_S = 86400
_CHARGED = (SENT, CREATED, DONE)


class Journal:
    def __init__(self, store: StoreWriter, run: int) -> None:
        self.store = store
        self.run = run
        # A measurement that a power cut took out of the journal would be paid for again.
        store.fetch("PRAGMA synchronous = FULL")
        self.probes = {probe.probe_id: probe for probe in store.records(AtlasProbe, run)}
        self._all = {
            each.description: replace(each, probes=tuple(each.probes)) for each in store.records(AtlasMeasurement, run)
        }

    def stop_if_paused(self) -> None:
        if file := pause_file(self.store.path):
            raise RunError(f"paused for as long as {file} exists: run it again afterwards")

    def measurements(self, *states: str) -> list[AtlasMeasurement]:
        return [each for each in self._all.values() if each.state in states or not states]

    def write(self, measurements: Iterable[AtlasMeasurement], rows: Iterable[object] = ()) -> None:
        """Together, so that results are stored exactly when their measurement is marked as done."""
        table, changed = table_of(AtlasMeasurement), list(measurements)
        with self.store.writing():
            self.store.execute_many(table.insert.replace("OR IGNORE", "OR REPLACE"), map(table.values, changed))
            self.store.add(rows)
        self._all |= {each.description: each for each in changed}

    def replan(self, planned: Iterable[AtlasMeasurement]) -> None:
        """Put these in the place of all that are only planned."""
        changed = list(planned)
        with self.store.writing():
            self.store.fetch("DELETE FROM atlas_measurements WHERE run = ? AND state = ?", self.run, PLANNED)
            self._all = {key: each for key, each in self._all.items() if each.state != PLANNED}
            self.write(changed)

    @property
    def credits_committed(self) -> int:
        """What may have been created counts."""
        return sum(each.credits for each in self.measurements(*_CHARGED))

    def last_day(self) -> tuple[int, int]:
        """The results and the credits of all campaigns in this database."""
        query = "SELECT total(json_array_length(probes)), total(credits) FROM atlas_measurements"
        query += " WHERE sent > ? AND state IN (?, ?, ?)"
        [(results, credits)] = self.store.fetch(query, time.time() - _DAY_S, *_CHARGED)
        return int(results), int(credits)

    def rtts(self, *stages: str) -> list[ResolverRtt]:
        numbers = {each.measurement_id for each in self._all.values() if each.stage in stages}
        return [row for row in self.store.records(ResolverRtt, self.run) if row.measurement_id in numbers or not stages]

    def classify(self, rows: Sequence[ResolverRtt], prefixes: Prefixes | None) -> list[ResolverRtt]:
        return [classified(row, prefixes, self.probes[row.probe_id].asn) if prefixes else row for row in rows]

    def reclassify(self, prefixes: Prefixes) -> None:
        rows = self.classify(self.rtts(), prefixes)
        with self.store.writing():
            self.store.fetch("DELETE FROM resolver_rtts WHERE run = ?", self.run)
            self.store.add(rows)
