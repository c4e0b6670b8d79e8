"""Doing what is due: feeding a study's appointments to the engine until none is left, or none is near."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress

from zerortt.engine import pause
from zerortt.engine.context import Context
from zerortt.engine.executor import Executor
from zerortt.engine.health.controls import Controls
from zerortt.engine.health.outages import OutageDetector
from zerortt.engine.results import Progress, ResultWriter
from zerortt.engine.staffing import Staffing
from zerortt.engine.step import Step, each_of
from zerortt.engine.study import RunState, Study
from zerortt.net import runclock
from zerortt.options.base import StudyOptions
from zerortt.store import lapses
from zerortt.store.schedule import DueTarget, Schedule
from zerortt.store.schema import PackedRow

_log = logging.getLogger(__name__)
_BEAT_S, _SHORTEST_BEAT_S = 0.1, 0.03
_IDLE_S = 1.0
_ASLEEP_S = 120  # a longer gap between two beats was a suspended machine
_SLACK_SHARE, _MAX_SLACK_S = 0.02, 60


class _Paused(Exception):
    pass


class Scheduler:
    """With `follow` it waits for later rounds and through a pause. `before_round` may change the list."""

    def __init__(
        self,
        state: RunState,
        study: Study[StudyOptions],
        context: Context,
        staff: Staffing,
        progress: Progress,
        *,
        follow: bool,
        awake_since: float,
        before_round: Callable[[], None] | None = None,
    ) -> None:
        self._state = state
        self._study = study
        self._follow = follow
        self._before_round = before_round
        self._schedule = Schedule(state.store, state.run.run, state.run.started)
        self._wrongly_dated = lapses.wrongly_dated(state.store, state.run.run)
        self._results = ResultWriter(state, self._schedule, study, progress)
        self._results.awake_since = awake_since
        self._crew = staff(self._log, self._results.contacts, state.run.targets)
        witnesses = state.store.lately_reached(state.run.run)
        # Who waits for one look at a few hosts can see that none answered, and try again.
        is_one_look = study.is_one_look and not state.run.campaign
        self._outages = OutageDetector(context, self._crew, study.options.outage, witnesses, trusts_silence=is_one_look)
        self._executor = Executor(context, self._crew, self._outages)
        self._controls = Controls(self._executor, study, state.run.run, self._results, self._schedule)
        self._beginning, self._all_begun, self._handing_out = True, False, False

    def _log(self, row: PackedRow) -> None:
        self._results.log(row)
        self._outages.note_row(row)

    async def run(self) -> bool:
        """Whether the study is over. What has finished is stored however this ends."""
        await self._results.flush()
        work, outages, beating = (
            asyncio.create_task(self._work()),
            asyncio.create_task(self._outages.run()),
            runclock.now(),
        )
        try:
            while not work.done():
                await self._beat(work)
                if outages.done():
                    outages.result()
                await self._results.flush()
                if runclock.now() - beating > _ASLEEP_S and not self._results.open:
                    self._results.awake_since = runclock.now()
                beating = runclock.now()
                self._results.halted |= pause.pause_file(self._state.store.path) is not None
            return work.result()
        finally:
            work.cancel()
            outages.cancel()
            await asyncio.gather(work, outages, return_exceptions=True)
            await self._crew.close()
            await self._results.flush()

    async def _beat(self, work: asyncio.Task[bool]) -> None:
        """Wait until the next flush, which comes sooner if a job waits for its address to be stored."""
        await asyncio.wait([work], timeout=_SHORTEST_BEAT_S)
        wanted = asyncio.create_task(self._results.contacts.wanted.wait())
        try:
            await asyncio.wait([work, wanted], timeout=_BEAT_S - _SHORTEST_BEAT_S, return_when=asyncio.FIRST_COMPLETED)
        finally:
            wanted.cancel()

    def return_unsent_credentials(self) -> None:
        """Call it once `run` has ended and its threads with it. An interrupt then costs only what was in flight."""
        if self._crew.logged_everything:
            self._state.vault.give_back_all()

    async def _work(self) -> bool:
        while True:
            with suppress(_Paused):
                self._raise_if_paused()
                if not await self._rounds():
                    return False
                await self._results.flush()
                self._crew.keep_together()
                await self._study.finale(self._state, self._run_extra)
                return True
            _log.warning(
                "paused for as long as %s exists", pause.pause_file(self._state.store.path) or "the pause file"
            )
            if not self._follow:
                return False
            while pause.pause_file(self._state.store.path):
                await asyncio.sleep(_IDLE_S)
            self._results.halted, self._results.awake_since = False, runclock.now()

    def _raise_if_paused(self) -> None:
        if self._results.halted or pause.pause_file(self._state.store.path):
            raise _Paused

    async def _rounds(self) -> bool:
        """Whether the last round is over. Each burst of work lies between two checks of the control hosts."""
        self._beginning, self._all_begun = bool(await asyncio.to_thread(self._schedule.first_round, 0)), False
        while (due := 0 if self._beginning else await asyncio.to_thread(self._schedule.next_due)) is not None:
            if (wait_s := due - runclock.now()) > 0:
                if not self._follow and wait_s > self._slack_s():
                    return False
                await asyncio.sleep(min(wait_s, _IDLE_S))
            else:
                async with self._controls.watching(), asyncio.TaskGroup() as tasks:
                    # Several feeds, so that a credential's hour has not to wait behind a long list's first round.
                    tasks.create_task(self._begin())
                    tasks.create_task(self._executor.run(self._later_rounds(), self._results))
                    tasks.create_task(self._executor.run(self._postponed(), self._results))
            self._raise_if_paused()
        return True

    async def _begin(self) -> None:
        await self._executor.run(self._first_round(), self._results)
        self._beginning = False

    async def _first_round(self) -> AsyncIterator[Step]:
        if self._beginning:
            async for step in self._paged(lambda last: self._schedule.first_round(last.target.id if last else 0)):
                yield step
        self._all_begun = True

    async def _later_rounds(self) -> AsyncIterator[Step]:
        results = self._results
        while not results.halted:
            busy = self._beginning or bool(results.open)
            if self._before_round and not busy:
                await asyncio.to_thread(self._before_round)
            async for step in self._paged(lambda last: self._schedule.due(runclock.now(), last)):
                busy = self._handing_out = True
                yield step
            self._handing_out = False
            if not busy:
                return
            await self._rest()

    async def _postponed(self) -> AsyncIterator[Step]:
        """Those at crowded addresses and the second pass, once every target has been handed out."""
        while not self._results.halted:
            busy = self._beginning or bool(self._results.open)
            if self._all_begun and not self._handing_out:
                async for step in self._paged(self._schedule.postponed):
                    busy = True
                    yield step
            if not busy:
                return
            await self._rest()

    async def _paged(self, page_after: Callable[[DueTarget | None], list[DueTarget]]) -> AsyncIterator[Step]:
        last = None
        while not self._results.halted:
            # A target that is open now may be stored before its page comes, which would then be out of date.
            stale = set(self._results.open)
            if not (page := await asyncio.to_thread(page_after, last)):
                return
            last = page[-1]
            for step in self._steps(found for found in page if found.target.id not in stale):
                yield step

    async def _rest(self) -> None:
        await asyncio.sleep(_BEAT_S / 2 + len(self._results.open) / 10_000)  # each pass reads the open ones again

    def _steps(self, targets: Iterable[DueTarget]) -> Iterable[Step]:
        """A round is missed only if its window closed while nothing ran. One that we are slow for is kept late."""
        for due in targets:
            window_s = self._study.window_s(due.round)
            if due.target.id in self._results.open:
                continue
            if due.round in self._wrongly_dated:
                self._results.skip(due)
            elif window_s is not None and due.at + window_s <= self._results.awake_since + _slack_of(window_s):
                self._results.lapse(due)
            else:
                yield self._results.hand_out(due)

    def _slack_s(self) -> float:
        windows = [self._study.window_s(number) for number in range(1, min(self._study.rounds, 4))]
        return _slack_of(min((window for window in windows if window), default=0))

    async def _run_extra(self, steps: Iterable[Step], watcher: Callable[[Sequence[PackedRow]], None]) -> None:
        self._results.watcher = watcher
        async with self._controls.watching(also=self._study.rounds):
            await self._executor.run(each_of(step for step in steps if not self._results.halted), self._results)
        self._raise_if_paused()


def _slack_of(window_s: float) -> float:
    """Cron starts a tick a little early or late, which must not cost a round."""
    return min(_SLACK_SHARE * window_s, _MAX_SLACK_S)
