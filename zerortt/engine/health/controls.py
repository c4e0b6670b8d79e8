"""Hosts that are known to answer. When they do not, the fault is ours and the round cannot be trusted."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from zerortt.engine.executor import Executor
from zerortt.engine.results import ResultWriter
from zerortt.engine.step import Finished, Sink, Step, each_of
from zerortt.engine.study import Study
from zerortt.engine.targets import targets_of
from zerortt.engine.visit import Visit
from zerortt.ingest.selection import Selection
from zerortt.mechanisms.tls13 import PSK
from zerortt.model import Failure, Status, Target
from zerortt.net import runclock
from zerortt.options.base import StudyOptions
from zerortt.scanners.probes.base import ending
from zerortt.store.schedule import Schedule
from zerortt.store.studytables import TfoControl

_EVERY_S = 60
_FRESH_S = 1


def control_targets(options: StudyOptions) -> dict[Target, bool]:
    """Each with whether it is known to have TFO."""
    found: dict[Target, bool] = {}
    for hosts, has_tfo in ((options.controls, False), (options.tfo_controls, True)):
        if hosts:
            with Selection(hosts, options.port) as selection:
                found |= {replace(target, id=0, rank=0): has_tfo for target in targets_of(selection, options.ip)}
    return found


@dataclass(frozen=True, slots=True)
class _Greet:
    """A TLS handshake, and in a study of TFO a request for a cookie."""

    asks_for_cookie: bool
    has_tfo: bool

    async def run(self, visit: Visit) -> None:
        if visit.failure:
            return
        answered = (await visit.obtain(PSK, "control")).supported is not None
        if answered and self.asks_for_cookie and not isinstance(tfo := visit.mechanism("tfo"), Failure):
            outcome = await visit.obtain(tfo, "control")
            # With a cookie in the kernel's cache, a stripped option shows as a refusal without a new cookie.
            issued = False if outcome.failure and outcome.failure.status == Status.REJECTED else outcome.issued
            visit.keep_now(TfoControl(**ending(outcome.failure), issued=issued, expected=self.has_tfo))


class Controls(Sink):
    def __init__(
        self, engine: Executor, study: Study[StudyOptions], run: int, results: ResultWriter, schedule: Schedule
    ) -> None:
        self._executor = engine
        self._steps = [
            Step(run, target, _Greet(study.asks_for_cookies, has_tfo))
            for target, has_tfo in control_targets(study.options).items()
        ]
        self._results = results
        self._schedule = schedule
        self._answers: dict[int, list[bool]] = {}
        self._passed, self._checked_at = True, 0.0

    @asynccontextmanager
    async def watching(self, also: int | None = None) -> AsyncIterator[None]:
        """Check before, every minute and after. A round is judged by the checks on both sides of its work."""
        if not self._steps:
            yield
            return
        if runclock.now() - self._checked_at > _FRESH_S:
            await self._check()
        over = asyncio.Event()

        async def outages() -> None:
            while not over.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(over.wait(), _EVERY_S)
                rounds, self._results.touched_rounds = self._results.touched_rounds | {also or 0}, set()
                passed_before = self._passed
                await self._check()
                await self._results.flush()
                await asyncio.to_thread(self._schedule.judge, rounds, passed_before and self._passed)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(outages())
            yield
            over.set()

    async def _check(self) -> None:
        """More than half must answer, so that with three or more, one host's own outage spoils nothing.

        Each family is judged by those that have an address in it.
        """
        self._answers = {}
        await self._executor.run(each_of(self._steps), self)
        self._passed = bool(self._answers) and all(sum(each) > len(each) / 2 for each in self._answers.values())
        self._checked_at = runclock.now()

    def finish(self, step: Step, finished: Finished) -> None:
        if not finished.no_address:
            self._answers.setdefault(step.target.family, []).append(finished.answered)
