"""Who does the jobs: this process, or workers.

Each worker has its own networks and an equal share of the rates. Where jobs contact several networks or a worker does
only a few at once, a job goes to the worker that has the fewest, and `centrallimits.py` keeps the limits.
"""

import asyncio
import logging
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Protocol

from zerortt.childprocess import ChildProcess, ProcessEnded
from zerortt.engine.centrallimits import CentralLimits, Grants
from zerortt.engine.context import Context, Share, roots_pem
from zerortt.engine.dask import Cluster
from zerortt.engine.pending import PendingContacts
from zerortt.engine.step import Job, JobResult, perform
from zerortt.engine.study import AnyStudy, usable_cores
from zerortt.engine.worker import Announcement, Reply, Request, Worker, WorkerConfig, WorkerLost, ignore_sigterm
from zerortt.errors import RunError
from zerortt.model import OptOuts
from zerortt.net import runclock
from zerortt.net.pacer import network_of
from zerortt.store.schema import PackedRow

Log = Callable[[PackedRow], None]

_log = logging.getLogger(__name__)
_EXCHANGE_S, _IDLE_EXCHANGE_S, _SILENT_S = 0.03, 5, 120
_STRAY_QUERIES = 0.01  # the workers' share of the resolver where the study needs no look-ups


class Workers:
    """Does all jobs in this process. `log` takes each attempt, and `contacts` each address before it is contacted."""

    size = 1

    def __init__(self, context: Context, log: Log, contacts: PendingContacts | None = None) -> None:
        self.logged_everything = True  # false once a worker has ended without reporting its attempts
        self._contacts = contacts
        self._numbers = count()
        self._context = context
        self._log = log

    async def perform(self, job: Job) -> JobResult | None:
        """Do a job. Return None if its worker was lost, in which case any part of it may have been done."""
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

    async def allow_several_networks(self) -> None:
        """Prepare for jobs that contact other networks than their place's. Call it while no step is under way."""

    async def close(self) -> None:
        """Stop the workers, which end their connections in order and report the attempts that they made."""


class WorkerHandle(Protocol):
    """The coordinator's end of a worker. Its methods block."""

    def exchange(self, request: Request) -> Reply:
        """Send a request and return the reply, or raise `WorkerLost`."""

    def close(self) -> None: ...


class _LocalWorker:
    def __init__(self, _: int, config: WorkerConfig) -> None:
        self._process = ChildProcess(ignore_sigterm, partial(Worker, config))

    def exchange(self, request: Request) -> Reply:
        try:
            return self._process.call(Worker.exchange, request)
        except ProcessEnded:
            raise WorkerLost(f"process {self._process.pid} ended") from None

    def close(self) -> None:
        self._process.close()


@dataclass(slots=True)
class _Partition:
    """A share of the networks, with its jobs and the worker that currently does them."""

    grants: Grants
    steps: int = 0  # its jobs that are not urgent
    worker: WorkerHandle | None = None
    task: asyncio.Task[None] | None = None
    outbox: list[tuple[int, Job]] = field(default_factory=list)
    pending: dict[int, asyncio.Future[JobResult | None]] = field(default_factory=dict)
    stored: list[Announcement] = field(default_factory=list)
    has_jobs: asyncio.Event = field(default_factory=asyncio.Event)
    opt_outs: OptOuts | None = None  # as last sent to the worker
    dns_rate: float | None = None  # likewise


class _RemoteWorkers(Workers):
    """Does the jobs in other processes. `start` gives a partition its worker: at its first job, and after a loss.

    With `is_central`, this process keeps the limits from the start.
    """

    def __init__(
        self,
        context: Context,
        log: Log,
        contacts: PendingContacts,
        size: int,
        start: Callable[[int], WorkerHandle],
        *,
        is_central: bool,
    ) -> None:
        super().__init__(context, log, contacts)
        self.size = size
        self._start = start
        self._rate = context.options.rate
        self._limits = CentralLimits(context)
        self._is_central = is_central
        self._room: asyncio.Semaphore | None = None
        self._partitions = [_Partition(Grants(self._limits)) for _ in range(size)]
        self._dns_rate: float | None = None
        self._threads = ThreadPoolExecutor(2 * size)

    async def perform(self, job: Job) -> JobResult | None:
        async with self._room if self._room and not job.urgent else nullcontext():
            number = next(self._numbers)
            part = self._partitions[at := self._choose_partition(number, job)]
            part.outbox.append((number, job))
            part.pending[number] = result = asyncio.Future[JobResult | None]()
            part.has_jobs.set()
            if not part.task or part.task.done():
                part.task = asyncio.create_task(self._serve(at, part))
            part.steps += not job.urgent
            try:
                return await result
            finally:
                part.steps -= not job.urgent

    def _choose_partition(self, number: int, job: Job) -> int:
        # A check of our link goes by its network, so that the workers take turns at it.
        if self._is_central and not job.urgent:
            in_turn = ((number + offset) % self.size for offset in range(self.size))
            return min(in_turn, key=lambda at: self._partitions[at].steps)
        return (zlib.crc32(network_of(job.place.address)) if job.place.address else number) % self.size

    def set_rate(self, rate: float) -> None:
        self._rate = rate
        self._limits.pacer.set_rate(rate)

    async def allow_several_networks(self) -> None:
        if self._is_central:
            return
        options = self._context.options
        if options.per_address:  # The central pacer does not know of the workers' last connections.
            await asyncio.sleep(1 / options.per_address)
        self._is_central = True
        # All jobs now queue at one pacer, where more than one process's worth would only age their credentials.
        self._room = asyncio.Semaphore(self._context.concurrency)
        # The workers check the aliases of the other hosts, so they get half of the resolver's rate.
        self._context.resolver.set_rate(options.dns_rate / 2)
        self._dns_rate = options.dns_rate / 2 / self.size

    async def close(self) -> None:
        tasks = [part.task for part in self._partitions if part.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._threads.shutdown(wait=False)

    async def _serve(self, at: int, part: _Partition) -> None:
        """Start a worker, and exchange jobs and results with it until it is lost or this task is cancelled."""
        call = None
        try:
            part.worker = await asyncio.get_running_loop().run_in_executor(self._threads, self._start, at)
            part.opt_outs = part.dns_rate = None
            while True:
                call = self._exchange(part, stop=False)
                self._take(part, reply := await asyncio.wait_for(asyncio.shield(call), _SILENT_S))
                call = None
                if reply.has_stopped:
                    raise WorkerLost("it had not heard from us for too long")
                await asyncio.sleep(_EXCHANGE_S)
                if not part.pending:
                    part.has_jobs.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_IDLE_EXCHANGE_S):
                            await part.has_jobs.wait()
        except asyncio.CancelledError:
            unfinished, part.outbox, part.pending = list(part.pending), [], {}
            await self._stop(part, call, unfinished)
        except (WorkerLost, TimeoutError) as loss:
            _log.warning("a worker was lost (%s); its %d steps go to another", loss or "silent", len(part.pending))
            self.logged_everything = False
            self._fail_pending(part, None)
        except Exception as error:
            self._fail_pending(part, error)
        finally:
            part.grants.release_all()
            if worker := part.worker:
                part.worker = None
                worker.close()

    async def _stop(self, part: _Partition, call: asyncio.Future[Reply] | None, unfinished: list[int]) -> None:
        if not part.worker:
            return
        has_stopped = False
        try:
            if call:
                self._take(part, await asyncio.wait_for(call, _IDLE_EXCHANGE_S))
            self._take(part, last := await asyncio.wait_for(self._exchange(part, stop=True), _IDLE_EXCHANGE_S))
            has_stopped = last.has_stopped
        finally:
            self.logged_everything &= has_stopped
        for number in unfinished if has_stopped else ():
            self._end(number)

    def _exchange(self, part: _Partition, *, stop: bool) -> asyncio.Future[Reply]:
        assert part.worker
        opt_outs = self._context.network.policy.opt_outs
        request = Request(
            part.outbox,
            self._rate if self._is_central else self._rate / self.size,
            None if opt_outs is part.opt_outs else opt_outs,
            stop,
            None if self._dns_rate == part.dns_rate else self._dns_rate,
            part.stored,
            self._is_central,
            part.grants.to_send(),
        )
        part.outbox, part.stored, part.opt_outs, part.dns_rate = [], [], opt_outs, self._dns_rate
        return asyncio.get_running_loop().run_in_executor(self._threads, part.worker.exchange, request)

    def _take(self, part: _Partition, reply: Reply) -> None:
        for row in reply.rows:
            self._log(row)
        part.grants.take_messages(reply.messages)
        for announcement, row in reply.announced:
            assert self._contacts
            stored = self._contacts.announce(announcement.job, row)
            stored.add_done_callback(partial(_note_stored, part, announcement))
        for number, result in reply.finished:
            self._end(number)
            if (waiting := part.pending.pop(number, None)) and not waiting.done():
                waiting.set_result(result)
        if reply.error:
            raise RunError(f"a worker failed: {reply.error}")

    def _fail_pending(self, part: _Partition, error: Exception | None) -> None:
        """End the partition's jobs with the error, or without a result so that they are tried again."""
        pending, part.pending, part.outbox = part.pending, {}, []
        for waiting in (waiting for waiting in pending.values() if not waiting.done()):
            if error:
                waiting.set_exception(error)
            else:
                waiting.set_result(None)


def _note_stored(part: _Partition, announcement: Announcement, _: object) -> None:
    part.stored.append(announcement)


def start_workers(
    study: AnyStudy, context: Context, cluster: Cluster | None, targets: int, log: Log, contacts: PendingContacts
) -> Workers:
    """Choose between this process, local processes and the cluster, and divide the rates among them."""
    options = study.options
    size = _number_of_workers(study, cluster, targets)
    if not cluster and size == 1:
        return Workers(context, log, contacts)
    # The coordinator resolves the targets' names, and the workers whatever else the study looks up.
    queries = study.cost(targets).queries / study.rounds
    theirs = queries / (1 + queries) if queries else _STRAY_QUERIES
    context.resolver.set_rate((1 - theirs) * options.dns_rate)
    config = WorkerConfig(
        options.model_copy(update={"blocklist": (), "ca_file": None}),
        Share(context.share.of_address, context.share.of_name_server / size, theirs / size),
        roots_pem(options),
        study.steps_at_once,
        runclock.offset(),
    )
    start = cluster.start_worker if cluster else _LocalWorker
    is_central = size > 1 and bool(study.steps_at_once)
    return _RemoteWorkers(context, log, contacts, size, lambda at: start(at, config), is_central=is_central)


def _number_of_workers(study: AnyStudy, cluster: Cluster | None, targets: int) -> int:
    if cluster:
        # Times from several machines cannot be compared, and we do not know which workers share a core.
        return 1 if study.is_timed else cluster.size
    size = study.local_workers(targets)
    if study.is_timed and size > max(usable_cores() - 1, 1):
        _log.warning("%d workers leave no core free, so the times may come out too long: lower --workers", size)
    return size
