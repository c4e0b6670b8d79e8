"""A worker's side of a run, the same in a local process and on a Dask worker."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import NamedTuple, TypeVar

from zerortt.engine.context import Context, Share, build_context
from zerortt.engine.step import Finished, Job, perform
from zerortt.errors import ZerorttError
from zerortt.model import OptOuts
from zerortt.net import runclock
from zerortt.net.loop import run_blocking
from zerortt.options.base import NetworkOptions
from zerortt.store.schema import PackedRow

T = TypeVar("T")

_ABANDONED_S = 100  # less than the coordinator waits before it gives the networks to another


@dataclass(frozen=True, slots=True)
class Kit:
    """All that a worker needs. It reads no file, since it may be on another machine."""

    options: NetworkOptions
    share: Share
    roots_pem: bytes
    steps_at_once: int | None
    clock: runclock.Setting


class Announcement(NamedTuple):
    """Names one pending row of a job, for which the job waits until the coordinator has stored it."""

    job: int
    number: int


@dataclass(frozen=True, slots=True)
class Orders:
    """`opt_outs` and `dns_rate` are None unless they are new."""

    jobs: list[tuple[int, Job]]
    rate: float
    opt_outs: OptOuts | None
    stop: bool
    dns_rate: float | None = None
    stored: Sequence[Announcement] = ()


@dataclass(frozen=True, slots=True)
class Report:
    rows: list[PackedRow]
    finished: list[tuple[int, Finished]]
    announced: list[tuple[Announcement, PackedRow]]
    has_stopped: bool
    error: str | None = None


class Hand:
    """It works in a thread of its own, and ends when told to or when it hears nothing more."""

    def __init__(self, kit: Kit, vantage: str | None = None) -> None:
        self._vantage = vantage
        self._orders: deque[Orders] = deque()
        self._rows: deque[PackedRow] = deque()
        self._finished: deque[tuple[int, Finished]] = deque()
        self._announced: deque[tuple[Announcement, PackedRow]] = deque()
        self._error: str | None = None
        self._heard = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=[kit], daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive() or self._error is not None

    def exchange(self, orders: Orders) -> Report:
        self._orders.append(orders)
        self._heard = time.monotonic()
        if orders.stop:
            self._thread.join(3)
        has_stopped = not self._thread.is_alive()
        finished = _drained(self._finished)  # first, so that no job is reported before its attempts
        return Report(_drained(self._rows), finished, _drained(self._announced), has_stopped, self._error)

    def _run(self, kit: Kit) -> None:
        try:
            runclock.use(kit.clock)
            context = build_context(kit.options, kit.steps_at_once, kit.share, kit.roots_pem)
            run_blocking(lambda: self._serve(context))
        except Exception as error:
            self._error = str(error) if isinstance(error, ZerorttError) else f"a bug in zerortt ({error!r})"

    async def _serve(self, context: Context) -> None:
        slots, running = asyncio.Semaphore(context.concurrency), set[asyncio.Task[None]]()

        waiting: dict[Announcement, asyncio.Future[None]] = {}
        numbers = count()

        def announce(job: int, row: PackedRow) -> asyncio.Future[None]:
            waiting[announcement := Announcement(job, next(numbers))] = stored = asyncio.Future[None]()
            self._announced.append((announcement, row))
            return stored

        async def do(number: int, job: Job) -> None:
            if self._vantage:
                job.place = replace(job.place, vantage=f"{job.place.vantage}/{self._vantage}")
            async with nullcontext() if job.urgent else slots:
                finished = await perform(context, job, self._rows.append, partial(announce, number))
            self._finished.append((number, finished))

        async with asyncio.TaskGroup() as tasks:
            stop = False
            while not stop and time.monotonic() - self._heard < _ABANDONED_S:
                for orders in _drained(self._orders):
                    stop |= orders.stop
                    context.network.pacer.set_rate(orders.rate)
                    if orders.opt_outs:
                        context.network.policy.adopt(orders.opt_outs)
                    if orders.dns_rate is not None:
                        context.resolver.set_rate(orders.dns_rate)
                    for announcement in waiting.keys() & orders.stored if orders.stored else ():
                        waiting.pop(announcement).set_result(None)
                    for numbered in orders.jobs:
                        running.add(task := tasks.create_task(do(*numbered)))
                        task.add_done_callback(running.discard)
                await asyncio.sleep(0.01 if running else 0.03)
            for task in running:
                task.cancel()


def _drained(items: deque[T]) -> list[T]:
    return [items.popleft() for _ in range(len(items))]
