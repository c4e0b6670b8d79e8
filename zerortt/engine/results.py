"""Carrying a run's results to the store in batches, and booking each target's next appointment."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from zerortt.engine.pending import Changes, PendingContacts
from zerortt.engine.step import Finished, Sink, Step, Work
from zerortt.engine.study import RunState, Study
from zerortt.net import runclock
from zerortt.options.base import StudyOptions
from zerortt.store import lapses
from zerortt.store.schedule import CROWDED, SECOND_PASS, DueTarget, FurtherAddress, Schedule, TargetRound
from zerortt.store.schema import PackedRow
from zerortt.store.tables import TABLES, cell

Progress = Callable[[int, int], None]


@dataclass(slots=True)
class _Batch:
    """A settled appointment has what kept it, or nothing if it was missed. `replaced` is a table and a key."""

    rows: list[PackedRow] = field(default_factory=list)
    settled: list[tuple[DueTarget, Finished | None, TargetRound | None]] = field(default_factory=list)
    postponed: list[tuple[int, str, str | None]] = field(default_factory=list)
    lapsed: list[DueTarget] = field(default_factory=list)
    further: list[FurtherAddress] = field(default_factory=list)
    replaced: list[tuple[str, tuple[object, ...]]] = field(default_factory=list)


class ResultWriter(Sink):
    """`open` holds the targets that were handed out and whose next appointment is not stored yet."""

    def __init__(self, state: RunState, schedule: Schedule, study: Study[StudyOptions], progress: Progress) -> None:
        self.open: dict[int, DueTarget] = {}
        self.touched_rounds: set[int] = set()
        self.contacts = PendingContacts()
        self.halted = False
        self.awake_since = 0.0
        self.watcher: Callable[[Sequence[PackedRow]], None] = lambda _: None
        self._state = state
        self._schedule = schedule
        self._study = study
        self._progress = progress
        self._over, self._total = schedule.progress(study.rounds)
        self._batch = _Batch()
        self._flushing = asyncio.Lock()

    def hand_out(self, due: DueTarget) -> Step:
        self.open[due.target.id] = due
        repeatable = self._study.is_repeatable(due.round)
        return Step(
            self._state.run.run,
            due.target,
            None,
            self._study.options.www,
            due.round,
            due.name,
            repeatable,
            can_wait=repeatable and not due.postponed,
            is_second_pass=due.postponed == SECOND_PASS,
            retries=not self._study.has_second_pass,
            all_addresses=self._study.options.all_addresses,
            only_address=due.second_pass_address,
        )

    def miss(self, due: DueTarget) -> None:
        """One that has had its first pass has kept its round all the same."""
        self.open[due.target.id] = due
        kept_at = due.at if due.postponed == SECOND_PASS else None
        self._batch.settled.append((due, None, TargetRound(due.round, due.at, kept_at, kept_at)))

    def lapse(self, due: DueTarget) -> None:
        """Miss one because the clock says that its time has passed. That is undone if the clock was wrong."""
        if due.postponed != SECOND_PASS:
            self._batch.lapsed.append(due)
        self.miss(due)

    def skip(self, due: DueTarget) -> None:
        """Pass over a round that has its rows and its tally already, from a tick under a wrong date."""
        self.open[due.target.id] = due
        self._batch.settled.append((due, None, None))

    def postpone(self, step: Step) -> None:
        self._batch.postponed.append((step.target.id, CROWDED, None))

    async def begin(self, step: Step) -> Work | None:
        if self.halted:
            self.open.pop(step.target.id, None)
            return None
        if step.work:
            return step.work
        study, due = self._study, self.open[step.target.id]
        if not (work := study.usual_work(due) or await asyncio.to_thread(study.work, self._state, due)):
            self.miss(due)
        return work

    async def take_back(self, step: Step, finished: Finished) -> bool:
        """A step that cannot be repeated begins again for the mechanisms that sent nothing, and keeps the rest."""
        if step.work:
            return True
        vault, target = self._state.vault, step.target.id
        unsent = await asyncio.to_thread(vault.give_back, target, finished.spent)
        if unsent and not step.repeatable:
            await asyncio.to_thread(vault.put, [(target, finished.held, finished.dropped)])
            self._batch.rows += [row for row in finished.rows if cell(row, "mechanism") not in unsent]
        return step.repeatable or bool(unsent)

    def log(self, row: PackedRow) -> None:
        if row[0] == "attempts" and self._state.vault.has_lent and cell(row, "verb") == "present":
            self._state.vault.note_sent(cell(row, "target"), cell(row, "mechanism"))
        self._batch.rows.append(row)

    def finish(self, step: Step, finished: Finished) -> None:
        batch, target = self._batch, step.target.id
        batch.rows += finished.rows
        if step.work:
            self.watcher(finished.rows)
            return
        batch.replaced += [(table, (step.run, target, step.round, *key)) for table, key in finished.replaced]
        self.touched_rounds.add(step.round)
        self._state.vault.write_off(target)
        due, place = self.open[target], finished.place
        batch.further += [FurtherAddress(target, place.name, a, step.round, due.at) for a in finished.further]
        if finished.second_pass:
            may_move = finished.address_is_dead and not step.all_addresses
            batch.postponed.append((target, SECOND_PASS, None if may_move else place.address))
            return
        now, window_s = runclock.now(), self._study.window_s(step.round)
        # Beginning late is cron's doing. A round overruns if the work itself outlasts the interval.
        overran = window_s is not None and now - max(due.at, self.awake_since) > window_s
        batch.settled.append((due, finished, TargetRound(step.round, due.at, finished.started, now, overran)))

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
        state, study = self._state, self._study
        state.vault.put([(was.target.id, done.held, done.dropped) for was, done, _ in batch.settled if done])
        moves = [(due, study.after(state, due)) for due, _, _ in batch.settled]
        with state.store.writing():
            for table, key in batch.replaced:
                where = " AND ".join(f"{column} = ?" for column in TABLES[table].key)
                state.store.fetch(f"DELETE FROM {table} WHERE {where}", *key)
            state.store.insert_packed(batch.rows)
            contacts.store(state.store, state.run.run)
            lapses.note(state.store, state.run.run, batch.lapsed, runclock.now())
            self._schedule.postpone(batch.postponed)
            self._schedule.add_addresses(batch.further)
            recalled = {was.target.listed_target for was, _ in moves} | {each.listed_target for each in batch.further}
            tallies = [tally for _, _, tally in batch.settled if tally]
            self._schedule.advance(
                [(was.target.id, to) for was, to in moves], tallies, filter(None, recalled), runclock.now()
            )
            for due, following in moves:
                study.conclude(state, due, last=following is None)
        return sum(
            (to.round if to else study.rounds + 1) - was.round for was, to in moves if not was.target.listed_target
        )
