"""Carrying a run's results to the store in batches, and booking each target's next appointment."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from zerortt.net import runclock
from zerortt.scanners.contacts import Changes, PendingContacts
from zerortt.scanners.job import Finished, Work
from zerortt.scanners.options import StudyOptions
from zerortt.scanners.step import Sink, Step
from zerortt.scanners.study import Desk, Study
from zerortt.store import lapses
from zerortt.store.agenda import CROWDED, SECOND_PASS, Agenda, Appointment, FurtherAddress, Tally
from zerortt.store.schema import Packed
from zerortt.store.tables import TABLES, cell

Progress = Callable[[int, int], None]


@dataclass(slots=True)
class _Batch:
    """A settled appointment has what kept it, or nothing if it was missed. `replaced` is a table and a key."""

    rows: list[Packed] = field(default_factory=list)
    settled: list[tuple[Appointment, Finished | None, Tally | None]] = field(default_factory=list)
    postponed: list[tuple[int, str, str | None]] = field(default_factory=list)
    lapsed: list[Appointment] = field(default_factory=list)
    further: list[FurtherAddress] = field(default_factory=list)
    replaced: list[tuple[str, tuple[object, ...]]] = field(default_factory=list)


class Ledger(Sink):
    """`open` holds the targets that were handed out and whose next appointment is not stored yet."""

    def __init__(self, desk: Desk, agenda: Agenda, study: Study[StudyOptions], progress: Progress) -> None:
        self.open: dict[int, Appointment] = {}
        self.touched_rounds: set[int] = set()
        self.contacts = PendingContacts()
        self.halted = False
        self.awake_since = 0.0
        self.watcher: Callable[[Sequence[Packed]], None] = lambda _: None
        self._desk = desk
        self._agenda = agenda
        self._study = study
        self._progress = progress
        self._over, self._total = agenda.progress(study.rounds)
        self._batch = _Batch()
        self._flushing = asyncio.Lock()

    def hand_out(self, appointment: Appointment) -> Step:
        self.open[appointment.target.id] = appointment
        repeatable = self._study.is_repeatable(appointment.round)
        return Step(
            self._desk.run.run,
            appointment.target,
            None,
            self._study.options.www,
            appointment.round,
            appointment.name,
            repeatable,
            can_wait=repeatable and not appointment.postponed,
            is_second_pass=appointment.postponed == SECOND_PASS,
            retries=not self._study.has_second_pass,
            all_addresses=self._study.options.all_addresses,
            only_address=appointment.second_pass_address,
        )

    def miss(self, appointment: Appointment) -> None:
        """One that has had its first pass has kept its round all the same."""
        self.open[appointment.target.id] = appointment
        kept_at = appointment.due if appointment.postponed == SECOND_PASS else None
        self._batch.settled.append((appointment, None, Tally(appointment.round, appointment.due, kept_at, kept_at)))

    def lapse(self, appointment: Appointment) -> None:
        """Miss one because the clock says that its time has passed. That is undone if the clock was wrong."""
        if appointment.postponed != SECOND_PASS:
            self._batch.lapsed.append(appointment)
        self.miss(appointment)

    def skip(self, appointment: Appointment) -> None:
        """Pass over a round that has its rows and its tally already, from a tick under a wrong date."""
        self.open[appointment.target.id] = appointment
        self._batch.settled.append((appointment, None, None))

    def postpone(self, step: Step) -> None:
        self._batch.postponed.append((step.target.id, CROWDED, None))

    async def begin(self, step: Step) -> Work | None:
        if self.halted:
            self.open.pop(step.target.id, None)
            return None
        if step.work:
            return step.work
        study, appointment = self._study, self.open[step.target.id]
        if not (work := study.usual_work(appointment) or await asyncio.to_thread(study.work, self._desk, appointment)):
            self.miss(appointment)
        return work

    async def take_back(self, step: Step, finished: Finished) -> bool:
        """A step that cannot be repeated begins again for the mechanisms that sent nothing, and keeps the rest."""
        if step.work:
            return True
        vault, target = self._desk.vault, step.target.id
        unsent = await asyncio.to_thread(vault.give_back, target, finished.spent)
        if unsent and not step.repeatable:
            await asyncio.to_thread(vault.put, [(target, finished.held, finished.dropped)])
            self._batch.rows += [row for row in finished.rows if cell(row, "mechanism") not in unsent]
        return step.repeatable or bool(unsent)

    def log(self, row: Packed) -> None:
        if row[0] == "attempts" and self._desk.vault.has_lent and cell(row, "verb") == "present":
            self._desk.vault.note_sent(cell(row, "target"), cell(row, "mechanism"))
        self._batch.rows.append(row)

    def finish(self, step: Step, finished: Finished) -> None:
        batch, target = self._batch, step.target.id
        batch.rows += finished.rows
        if step.work:
            self.watcher(finished.rows)
            return
        batch.replaced += [(table, (step.run, target, step.round, *key)) for table, key in finished.replaced]
        self.touched_rounds.add(step.round)
        self._desk.vault.write_off(target)
        appointment, place = self.open[target], finished.place
        batch.further += [FurtherAddress(target, place.name, a, step.round, appointment.due) for a in finished.further]
        if finished.second_pass:
            may_move = finished.address_is_dead and not step.all_addresses
            batch.postponed.append((target, SECOND_PASS, None if may_move else place.address))
            return
        now, window_s = runclock.now(), self._study.window_s(step.round)
        # Beginning late is cron's doing. A round overruns if the work itself outlasts the interval.
        overran = window_s is not None and now - max(appointment.due, self.awake_since) > window_s
        batch.settled.append(
            (appointment, finished, Tally(step.round, appointment.due, finished.started, now, overran))
        )

    async def flush(self) -> None:
        # Shielded, or an interrupt could drop a batch that has left the ledger but not yet reached the store.
        await asyncio.shield(self._flush())

    async def _flush(self) -> None:
        async with self._flushing:
            batch, self._batch, contacts = self._batch, _Batch(), self.contacts.take_changes()
            if batch.rows or batch.settled or batch.postponed or contacts:
                self._over += await asyncio.to_thread(self._store, batch, contacts)
            contacts.release_jobs()
            for target in (*(was.target.id for was, _, _ in batch.settled), *(each[0] for each in batch.postponed)):
                del self.open[target]
            self._progress(min(self._over, self._total), self._total)

    def _store(self, batch: _Batch, contacts: Changes) -> int:
        """Credentials first: a crash in between repeats the step. Gives how many rounds of targets it ended."""
        desk, study = self._desk, self._study
        desk.vault.put([(was.target.id, done.held, done.dropped) for was, done, _ in batch.settled if done])
        moves = [(appointment, study.after(desk, appointment)) for appointment, _, _ in batch.settled]
        with desk.store.writing():
            for table, key in batch.replaced:
                where = " AND ".join(f"{column} = ?" for column in TABLES[table].key)
                desk.store.fetch(f"DELETE FROM {table} WHERE {where}", *key)
            desk.store.insert_packed(batch.rows)
            contacts.store(desk.store, desk.run.run)
            lapses.note(desk.store, desk.run.run, batch.lapsed, runclock.now())
            self._agenda.postpone(batch.postponed)
            self._agenda.add_addresses(batch.further)
            recalled = {was.target.listed_target for was, _ in moves} | {each.listed_target for each in batch.further}
            tallies = [tally for _, _, tally in batch.settled if tally]
            self._agenda.advance(
                [(was.target.id, to) for was, to in moves], tallies, filter(None, recalled), runclock.now()
            )
            for appointment, following in moves:
                study.conclude(desk, appointment, last=following is None)
        return sum(
            (to.round if to else study.rounds + 1) - was.round for was, to in moves if not was.target.listed_target
        )
