"""The stored state of a campaign's measurements, from which an interrupted campaign resumes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from zerortt.engine.status import pause_file
from zerortt.errors import RunError
from zerortt.ingest.atlas import classified
from zerortt.readers.prefixes import Prefixes
from zerortt.store.atlasjournal import delete_measurements, replace_rtts, save_measurements, sync_every_commit
from zerortt.store.atlastables import AtlasMeasurement, AtlasProbe, ResolverRtt
from zerortt.store.writer import StoreWriter

PLANNED, SENT, CREATED, DONE, REJECTED = "planned", "sent", "created", "done", "rejected"
CHARGED = (SENT, CREATED, DONE)


class Journal:
    def __init__(self, store: StoreWriter, run: int) -> None:
        self.store = store
        self.run = run
        # A measurement that a power cut took out of the journal would be paid for again.
        sync_every_commit(store)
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
        """Store measurements and rows in one transaction, so that results and the state `done` go together."""
        changed = list(measurements)
        with self.store.writing():
            save_measurements(self.store, changed)
            self.store.add(rows)
        self._all |= {each.description: each for each in changed}

    def replan(self, planned: Iterable[AtlasMeasurement]) -> None:
        """Replace all measurements that are still only planned."""
        changed = list(planned)
        with self.store.writing():
            delete_measurements(self.store, self.run, PLANNED)
            self._all = {key: each for key, each in self._all.items() if each.state != PLANNED}
            self.write(changed)

    @property
    def credits_committed(self) -> int:
        """The cost of all measurements that were or may have been created."""
        return sum(each.credits for each in self.measurements(*CHARGED))

    def rtts(self, *stages: str) -> list[ResolverRtt]:
        numbers = {each.measurement_id for each in self._all.values() if each.stage in stages}
        return [row for row in self.store.records(ResolverRtt, self.run) if row.measurement_id in numbers or not stages]

    def classify(self, rows: Sequence[ResolverRtt], prefixes: Prefixes | None) -> list[ResolverRtt]:
        return [classified(row, prefixes, self.probes[row.probe_id].asn) if prefixes else row for row in rows]

    def reclassify(self, prefixes: Prefixes) -> None:
        replace_rtts(self.store, self.run, self.classify(self.rtts(), prefixes))
