"""A step's work at its address: what goes to a worker, and what comes back. Both are plain data."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from zerortt.model import Failure, Service, Status
from zerortt.net import clock
from zerortt.scanners.context import Context
from zerortt.scanners.visit import Visit
from zerortt.store.schema import Packed, Place
from zerortt.store.vault import Held

# What a host and a fault of our network have in common.
SILENCES = (Status.TIMEOUT, Status.DNS_ERROR, Status.UNREACHABLE, Status.LOCAL_ERROR)


class Work(Protocol):
    """What to do at a target. Implementations are frozen dataclasses, so that they can cross processes."""

    async def run(self, visit: Visit) -> None: ...


@dataclass(slots=True)
class Job:
    """An `urgent` one does not queue behind others."""

    place: Place
    failure: Failure | None
    work: Work
    urgent: bool = False
    is_second_pass: bool = False


@dataclass(slots=True)
class Finished:
    """`silence` is the first failure that could be our network's. `reached` is a port of the target that took TCP."""

    started: float
    rows: list[Packed]
    held: list[Held]
    dropped: list[str]
    replaced: list[tuple[str, tuple[object, ...]]]
    second_pass: bool
    answered: bool
    silence: Failure | None
    reached: int | None
    connections: int
    no_address: bool


async def perform(context: Context, job: Job, log: Callable[[Packed], None]) -> Finished:
    if not job.urgent:
        await clock.capacity()
    visit, started = Visit(context, job.place, log, job.failure), time.time()
    await job.work.run(visit)
    failures = (job.failure, *(outcome.failure for outcome in visit.history))
    reached = (c.endpoint for c in visit.connections if c.tcp_answered and c.endpoint.address == job.place.address)
    return Finished(
        started=started,
        rows=visit.rows,
        held=visit.held,
        dropped=visit.dropped,
        replaced=visit.replaced,
        second_pass=visit.second_pass,
        answered=any(outcome.supported is not None for outcome in visit.history),
        silence=next((failure for failure in failures if failure and failure.status in SILENCES), None),
        reached=next((to.port for to in reached if to.service != Service.NAME_SERVER), None),
        connections=len(visit.connections),
        no_address=bool(job.failure and job.failure.status == Status.NO_ADDRESS),
    )
