"""Carrying a run's results to the store in batches."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from zerortt.scanners.engine import Step
from zerortt.store.tables import Observation
from zerortt.store.writer import StoreWriter

_FLUSH_S = 0.25

Progress = Callable[[int, int], None]


class Ledger:
    """`progress` gets the steps that are stored and the steps in all."""

    def __init__(self, store: StoreWriter, run: int, total: int, progress: Progress) -> None:
        self._store = store
        self._run = run
        self._stored = store.count_done(run)
        self._total = total
        self._progress = progress
        self._observations: list[Observation] = []
        self._done: list[int] = []

    def log(self, attempt: Observation) -> None:
        self._observations.append(attempt)

    def finish(self, step: Step, observations: Sequence[Observation]) -> None:
        self._observations += observations
        self._done.append(step.target.id)

    async def keep_up_with(self, work: Coroutine[Any, Any, None]) -> None:
        """Store as `work` goes, and once more when it ends or is interrupted. A failed write stops it."""
        self._progress(self._stored, self._total)
        task = asyncio.create_task(work)
        try:
            while not task.done():
                await asyncio.wait([task], timeout=_FLUSH_S)
                await self._flush()
            task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])
            await self._flush()

    async def _flush(self) -> None:
        observations, done = self._observations, self._done
        self._observations, self._done = [], []
        if observations or done:
            # Shielded, or an interrupt could drop a batch that has left the lists but not yet begun.
            await asyncio.shield(asyncio.to_thread(self._store.write, self._run, observations, done))
        self._stored += len(done)
        self._progress(self._stored, self._total)
