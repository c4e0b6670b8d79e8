"""Who does the work: this process, or workers that each have their own networks and an equal part of the rates."""

import asyncio
import logging
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Protocol

from zerortt.engine.context import Context
from zerortt.engine.pending import PendingContacts
from zerortt.engine.step import Finished, Job, perform
from zerortt.engine.worker import Announcement, Kit, Orders, Report
from zerortt.errors import RunError
from zerortt.model import OptOuts
from zerortt.net.pacer import network_of
from zerortt.store.schema import PackedRow

Log = Callable[[PackedRow], None]

_log = logging.getLogger(__name__)
_EXCHANGE_S, _IDLE_EXCHANGE_S, _SILENT_S = 0.03, 5, 120


class WorkerLost(Exception):
    pass


class Worker(Protocol):
    """Its calls block, and run in a thread."""

    def exchange(self, orders: Orders) -> Report:
        """Raises `WorkerLost`."""

    def dismiss(self) -> None: ...


class Crew:
    """This process alone. `log` takes attempts as they happen, and `contacts` each address before them.

    `logged_everything` turns false if a worker ends without having handed in its attempts.
    """

    size = 1

    def __init__(self, context: Context, log: Log, contacts: PendingContacts | None = None) -> None:
        self.logged_everything = True
        self._contacts = contacts
        self._numbers = count()
        self._context = context
        self._log = log

    async def perform(self, job: Job) -> Finished | None:
        """None if its worker was lost. The job may then have been done in part or in whole."""
        number = next(self._numbers)
        announce = partial(self._contacts.announce, number) if self._contacts else None
        try:
            return await perform(self._context, job, self._log, announce)
        finally:
            self._end(number)

    def _end(self, number: int) -> None:
        if self._contacts:
            self._contacts.end(number)

    def set_rate(self, rate: float) -> None:
        self._context.network.pacer.set_rate(rate)

    def keep_together(self) -> None:
        """From now on jobs span networks, so the limits hold only if one worker does them all."""

    async def close(self) -> None:
        pass


@dataclass(slots=True)
class _Post:
    """A share of the networks, and whoever serves it."""

    worker: Worker | None = None
    task: asyncio.Task[None] | None = None
    outbox: list[tuple[int, Job]] = field(default_factory=list)
    pending: dict[int, asyncio.Future[Finished | None]] = field(default_factory=dict)
    stored: list[Announcement] = field(default_factory=list)
    wanted: asyncio.Event = field(default_factory=asyncio.Event)
    opt_outs: OptOuts | None = None
    dns_rate: float | None = None


class WorkerCrew(Crew):
    """`hire` blocks, and gives a worker for a post: at its first job, and again after a loss."""

    def __init__(
        self,
        context: Context,
        log: Log,
        contacts: PendingContacts,
        size: int,
        kit: Kit,
        hire: Callable[[int, Kit], Worker],
    ) -> None:
        super().__init__(context, log, contacts)
        self.size = size
        self._kit = kit
        self._hire = hire
        self._rate = context.options.rate
        self._servers = [_Post() for _ in range(size)]
        self._in_use = size
        self._dns_rate: float | None = None
        self._threads = ThreadPoolExecutor(2 * size)

    async def perform(self, job: Job) -> Finished | None:
        address, number = job.place.address, next(self._numbers)
        at = (zlib.crc32(network_of(address)) if address else number) % self._in_use
        server = self._servers[at]
        server.outbox.append((number, job))
        server.pending[number] = result = asyncio.Future[Finished | None]()
        server.wanted.set()
        if not server.task or server.task.done():
            server.task = asyncio.create_task(self._serve(at, server))
        return await result

    def set_rate(self, rate: float) -> None:
        self._rate = rate

    def keep_together(self) -> None:
        """That worker checks the aliases of the other hosts, so it gets half of the resolver's rate."""
        self._in_use, self._dns_rate = 1, self._context.options.dns_rate / 2
        self._context.resolver.set_rate(self._dns_rate)

    async def close(self) -> None:
        """The workers end their connections in order, and hand in the attempts that they made."""
        for server in self._servers:
            if server.task:
                server.task.cancel()
        await asyncio.gather(*(server.task for server in self._servers if server.task), return_exceptions=True)
        self._threads.shutdown(wait=False)

    async def _serve(self, at: int, server: _Post) -> None:
        loop, call = asyncio.get_running_loop(), None
        try:
            server.worker, server.opt_outs = await loop.run_in_executor(self._threads, self._hire, at, self._kit), None
            server.dns_rate = None
            while True:
                call = self._exchange(server, stop=False)
                self._take(server, await asyncio.wait_for(asyncio.shield(call), _SILENT_S))
                call = None
                await asyncio.sleep(_EXCHANGE_S)
                if not server.pending:
                    server.wanted.clear()
                    await asyncio.wait([waiter := asyncio.create_task(server.wanted.wait())], timeout=_IDLE_EXCHANGE_S)
                    waiter.cancel()
        except asyncio.CancelledError:
            unfinished, server.outbox, server.pending = list(server.pending), [], {}
            await self._stop(server, call, unfinished)
        except (WorkerLost, TimeoutError) as loss:
            _log.warning("a worker was lost (%s); its %d steps go to another", loss or "silent", len(server.pending))
            self._give_back(server, None)
        except Exception as error:
            self._give_back(server, error)
        finally:
            if worker := server.worker:
                server.worker = None
                worker.dismiss()

    async def _stop(self, server: _Post, call: asyncio.Future[Report] | None, unfinished: list[int]) -> None:
        if not server.worker:
            return
        has_stopped = False
        try:
            if call:
                self._take(server, await asyncio.wait_for(call, _IDLE_EXCHANGE_S))
            self._take(server, last := await asyncio.wait_for(self._exchange(server, stop=True), _IDLE_EXCHANGE_S))
            has_stopped = last.has_stopped
        finally:
            self.logged_everything &= has_stopped
        for number in unfinished if has_stopped else ():
            self._end(number)

    def _exchange(self, server: _Post, *, stop: bool) -> asyncio.Future[Report]:
        assert server.worker
        opt_outs, jobs, server.outbox = self._context.network.policy.opt_outs, server.outbox, []
        dns_rate = None if self._dns_rate == server.dns_rate else self._dns_rate
        orders = Orders(
            jobs,
            self._rate / self._in_use,
            None if opt_outs is server.opt_outs else opt_outs,
            stop,
            dns_rate,
            server.stored,
        )
        server.stored = []
        server.opt_outs, server.dns_rate = opt_outs, self._dns_rate
        return asyncio.get_running_loop().run_in_executor(self._threads, server.worker.exchange, orders)

    def _take(self, server: _Post, report: Report) -> None:
        for row in report.rows:
            self._log(row)
        for announcement, row in report.announced:
            assert self._contacts
            stored = self._contacts.announce(announcement.job, row)
            stored.add_done_callback(partial(_pass_on, server, announcement))
        for number, finished in report.finished:
            self._end(number)
            if (result := server.pending.pop(number, None)) and not result.done():
                result.set_result(finished)
        if report.error:
            raise RunError(f"a worker failed: {report.error}")

    def _give_back(self, server: _Post, error: Exception | None) -> None:
        pending, server.pending, server.outbox = server.pending, {}, []
        for result in (result for result in pending.values() if not result.done()):
            if error:
                result.set_exception(error)
            else:
                result.set_result(None)


def _pass_on(server: _Post, announcement: Announcement, _: object) -> None:
    server.stored.append(announcement)
