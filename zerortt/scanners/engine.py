"""Running steps: resolve, wait for admission, do the work. Plain data goes in and comes out."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Protocol

from zerortt.model import Failure, Status, Target
from zerortt.scanners.context import Context
from zerortt.scanners.visit import Visit
from zerortt.store.schema import Place, Time
from zerortt.store.tables import Observation

# Steps that wait for a busy address hold no socket, so many more may wait than run.
_MAX_WAITING = 10_000


class Work(Protocol):
    """What to do at a target. Implementations are frozen dataclasses, so that they can cross processes."""

    async def run(self, visit: Visit) -> None: ...


@dataclass(frozen=True, slots=True)
class Step:
    """Without `work`, the sink supplies it at the last moment. `name` replaces the host's, as after `--www`."""

    run: int
    target: Target
    work: Work | None
    www: bool = False
    round: int = 1
    name: str | None = None


class Sink(Protocol):
    async def begin(self, step: Step) -> Work | None:
        """The work to do now, or None to let the step go."""

    def log(self, attempt: Observation) -> None: ...

    def finish(self, step: Step, visit: Visit) -> None: ...


async def each_of(steps: Iterable[Step]) -> AsyncIterator[Step]:
    for step in steps:
        yield step


async def run_steps(context: Context, steps: AsyncIterator[Step], sink: Sink) -> None:
    slots = context.slots
    room = asyncio.Semaphore(context.concurrency + _MAX_WAITING)

    async def run(step: Step) -> None:
        try:
            place, failure = await _locate(context, step)
        finally:
            slots.release()
        visit = Visit(context, place, sink.log, failure)
        # Later rounds have a gate of their own, so that they do not queue behind a busy address's first one.
        gate = nullcontext() if failure else context.network.pacer.admit(visit.endpoint.address, step.round > 1)
        async with gate, slots:
            if work := await sink.begin(step):
                await work.run(visit)
                sink.finish(step, visit)
        room.release()

    async with asyncio.TaskGroup() as tasks:
        async for step in steps:
            await room.acquire()
            await slots.acquire()
            tasks.create_task(run(step))


async def _locate(context: Context, step: Step) -> tuple[Place, Failure | None]:
    """The first address of the answer that may be contacted."""
    target, policy = step.target, context.network.policy
    name = None if target.host == target.address else step.name or target.host
    place = Place(
        step.run,
        target.host,
        target.rank,
        target.port,
        None,
        Time(time.time()),
        target.family,
        name,
        target.id,
        step.round,
    )
    try:
        if name:
            policy.check_name(name)
        name, addresses = (name, [target.address]) if target.address else await _resolve(context, step)
    except Failure as failure:
        return replace(place, address=target.address), failure
    refusals = []
    for address in addresses:
        try:
            policy.check_address(address)
        except Failure as failure:
            refusals.append(failure)
        else:
            return replace(place, name=name, address=address), None
    return replace(place, name=name, address=addresses[0]), refusals[0]


async def _resolve(context: Context, step: Step) -> tuple[str, list[str]]:
    host, family = step.target.host, step.target.family
    try:
        return host, await context.resolver.addresses(host, family)
    except Failure as failure:
        absent = (Status.NXDOMAIN, Status.NO_ADDRESS)
        if not step.www or host.startswith("www.") or failure.status not in absent or len(host) > 249:
            raise
        try:
            return f"www.{host}", await context.resolver.addresses(f"www.{host}", family)
        except Failure as second:
            raise (failure if second.status in absent else second) from None
