"""Control hosts, which the user knows to answer.

When they do not, the fault is ours and the round cannot be trusted.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from zerortt.engine.executor import Executor
from zerortt.engine.results import ResultWriter
from zerortt.engine.step import JobResult, Sink, Step, each_of
from zerortt.engine.study import AnyStudy, RunState
from zerortt.net import runclock

_EVERY_S = 60
_FRESH_S = 1


class Controls(Sink):
    """Checks the control hosts while a run works, and records in `rounds` whether they answered."""

    def __init__(self, executor: Executor, study: AnyStudy, state: RunState, results: ResultWriter) -> None:
        self._executor = executor
        self._steps = [Step(state.run.run, target, work) for target, work in study.controls()]
        self._results = results
        self._schedule = state.schedule
        self._answers: dict[int, list[bool]] = {}
        self._passed, self._checked_at = True, 0.0

    @asynccontextmanager
    async def checking(self, also: int | None = None) -> AsyncIterator[None]:
        """Check before the block, every minute and after it. A round needs the checks on both sides of its work to
        pass.

        `also` is a round to judge although no step of it ends in the block.
        """
        if not self._steps:
            yield
            return
        if runclock.now() - self._checked_at > _FRESH_S:
            await self._check()
        over = asyncio.Event()

        async def keep_checking() -> None:
            while not over.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(over.wait(), _EVERY_S)
                rounds, self._results.touched_rounds = self._results.touched_rounds | {also or 0}, set()
                passed_before = self._passed
                await self._check()
                await self._results.flush()
                await asyncio.to_thread(self._schedule.set_trustworthy, rounds, passed_before and self._passed)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(keep_checking())
            yield
            over.set()

    async def _check(self) -> None:
        """Ask all control hosts. More than half must answer, so that with three or more, one's own outage is harmless.

        Each address family is judged by the hosts that have an address in it.
        """
        self._answers = {}
        await self._executor.run(each_of(self._steps), self)
        self._passed = bool(self._answers) and all(sum(each) > len(each) / 2 for each in self._answers.values())
        self._checked_at = runclock.now()

    def finish(self, step: Step, result: JobResult) -> None:
        if not result.no_address:
            self._answers.setdefault(step.target.family, []).append(result.answered)
