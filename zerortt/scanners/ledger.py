"""Carrying a run's results to the store in batches, and booking each target's next appointment."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from zerortt.scanners.engine import Step, Work
from zerortt.scanners.options import StudyOptions
from zerortt.scanners.study import Desk, Study
from zerortt.scanners.visit import Visit
from zerortt.store.agenda import Agenda, Appointment, Tally
from zerortt.store.tables import Observation

Progress = Callable[[int, int], None]


@dataclass(slots=True)
class _Batch:
    """A settled appointment has the visit that kept it, or none if it was missed."""

    observations: list[Observation] = field(default_factory=list)
    settled: list[tuple[Appointment, Visit | None, Tally]] = field(default_factory=list)


class Ledger:
    """`open` holds the targets that were handed out and whose next appointment is not stored yet."""

    def __init__(self, desk: Desk, agenda: Agenda, study: Study[StudyOptions], progress: Progress) -> None:
        self.open: dict[int, Appointment] = {}
        self.touched_rounds: set[int] = set()
        self.halted = False
        self.awake_since = 0.0
        self.watcher: Callable[[Sequence[Observation]], None] = lambda _: None
        self._desk = desk
        self._agenda = agenda
        self._study = study
        self._progress = progress
        self._over, self._total = agenda.progress(study.rounds)
        self._batch = _Batch()
        self._flushing = asyncio.Lock()

    def hand_out(self, appointment: Appointment) -> Step:
        self.open[appointment.target.id] = appointment
        www = self._study.options.www
        return Step(self._desk.run.run, appointment.target, None, www, appointment.round, appointment.name)

    def miss(self, appointment: Appointment) -> None:
        self.open[appointment.target.id] = appointment
        self._batch.settled.append((appointment, None, Tally(appointment.round, appointment.due)))

    async def begin(self, step: Step) -> Work | None:
        if self.halted:
            self.open.pop(step.target.id, None)
            return None
        if step.work:
            return step.work
        appointment = self.open[step.target.id]
        if not (work := await asyncio.to_thread(self._study.work, self._desk, appointment)):
            self.miss(appointment)
        return work

    def log(self, attempt: Observation) -> None:
        self._batch.observations.append(attempt)

    def finish(self, step: Step, visit: Visit) -> None:
        self._batch.observations += visit.observations
        if step.work:
            self.watcher(visit.observations)
            return
        appointment, now = self.open[step.target.id], time.time()
        window_s = self._study.window_s(step.round)
        # Beginning late is cron's doing. A round overruns if the work itself outlasts the interval.
        overran = window_s is not None and now - max(appointment.due, self.awake_since) > window_s
        self.touched_rounds.add(step.round)
        self._batch.settled.append(
            (appointment, visit, Tally(step.round, appointment.due, visit.place.time, now, overran))
        )

    async def flush(self) -> None:
        # Shielded, or an interrupt could drop a batch that has left the ledger but not yet reached the store.
        await asyncio.shield(self._flush())

    async def _flush(self) -> None:
        async with self._flushing:
            batch, self._batch = self._batch, _Batch()
            if batch.observations or batch.settled:
                self._over += await asyncio.to_thread(self._store, batch)
            for appointment, _, _ in batch.settled:
                del self.open[appointment.target.id]
            self._progress(min(self._over, self._total), self._total)

    def _store(self, batch: _Batch) -> int:
        """Credentials first: a crash in between repeats the step. Gives how many rounds of targets it ended."""
        desk, study = self._desk, self._study
        desk.vault.put([(was.target.id, visit.held, visit.dropped) for was, visit, _ in batch.settled if visit])
        moves = [(appointment, study.after(desk, appointment)) for appointment, _, _ in batch.settled]
        with desk.store.writing():
            desk.store.insert(batch.observations)
            self._agenda.advance([(was.target.id, to) for was, to in moves], [tally for _, _, tally in batch.settled])
            for appointment, following in moves:
                study.conclude(desk, appointment, last=following is None)
        return sum((to.round if to else study.rounds + 1) - was.round for was, to in moves)
