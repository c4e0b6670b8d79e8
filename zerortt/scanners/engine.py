"""Running steps: resolve, wait for admission, have the crew do the work, and doubt what may be our own fault."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import nullcontext
from dataclasses import dataclass

from zerortt.errors import RunError
from zerortt.model import Failure, Status, Target
from zerortt.scanners.context import Context
from zerortt.scanners.crew import Crew
from zerortt.scanners.job import Finished, Job, Work
from zerortt.scanners.watch import Watch
from zerortt.store.schema import Place, Time

# Steps that wait for a busy address hold no socket, so many more may wait than run.
_MAX_WAITING = 10_000
_MAX_LOSSES = 5


@dataclass(frozen=True, slots=True)
class Step:
    """Without `work`, the sink supplies it at the last moment. `name` replaces the host's, as after `--www`.

    A `repeatable` one spends nothing that it could not get again. One that `can_wait` gives way at a crowded address.
    """

    run: int
    target: Target
    work: Work | None
    www: bool = False
    round: int = 1
    name: str | None = None
    repeatable: bool = True
    can_wait: bool = False
    is_second_pass: bool = False


class Sink:
    async def begin(self, step: Step) -> Work | None:
        """The work to do now, or None to let the step go. It is asked again if a step must be repeated."""
        return step.work

    def finish(self, step: Step, finished: Finished) -> None:
        pass

    def postpone(self, step: Step) -> None:
        """Only for steps that can wait."""


async def each_of(steps: Iterable[Step]) -> AsyncIterator[Step]:
    for step in steps:
        yield step


class Engine:
    def __init__(self, context: Context, crew: Crew, watch: Watch | None = None) -> None:
        self._context = context
        self._crew = crew
        self._watch = watch
        self._width = context.concurrency * crew.size
        self._slots = asyncio.Semaphore(self._width)

    async def run(self, steps: AsyncIterator[Step], sink: Sink) -> None:
        room = asyncio.Semaphore(self._width + _MAX_WAITING)

        async def run(step: Step) -> None:
            losses = 0
            while (outcome := await self._attempt(step, sink)) is not True:
                if (losses := losses + (outcome is None)) == _MAX_LOSSES:
                    raise RunError(f"{losses} workers were lost while at {step.target.host}: go on with --continue")
                await self._slots.acquire()
            room.release()

        async with asyncio.TaskGroup() as tasks:
            async for step in steps:
                await room.acquire()
                await self._slots.acquire()
                tasks.create_task(run(step))

    async def _attempt(self, step: Step, sink: Sink) -> bool | None:
        """It holds a slot at first. False if our network failed it, and None if its worker was lost."""
        watch, pacer = self._watch, self._context.network.pacer
        try:
            if watch:
                await watch.until_well()
            place, failure = await locate(self._context, step)
        finally:
            self._slots.release()
        address = place.address if pacer.limits_addresses and not failure else None
        if address and step.can_wait and pacer.is_crowded(address):
            sink.postpone(step)
            return True
        # Later rounds have a gate of their own, so that they do not queue behind a busy address's first one.
        async with pacer.admit(address, step.round > 1) if address else nullcontext(), self._slots:
            if watch:
                await (watch.until_well() if step.repeatable or step.work else watch.until_sure())
            if not (work := await sink.begin(step)):
                return True
            if not (finished := await self._crew.perform(job := Job(place, failure, work, False, step.is_second_pass))):
                return None
        if watch and not await watch.clears(job, finished, wait=step.repeatable):
            return False
        sink.finish(step, finished)
        return True


async def locate(context: Context, step: Step) -> tuple[Place, Failure | None]:
    """The first address of the answer that may be contacted."""
    target, policy, began = step.target, context.network.policy, Time(time.time())
    name = None if target.host == target.address else step.name or target.host
    address, failure = target.address, None
    try:
        if name:
            policy.check_name(name)
        if name and address and step.round > 1 and step.name and policy.opt_outs.domains:
            await _check_aliases(context, name, target.family)
        name, addresses = (name, [address]) if address else await _resolve(context, step)
        address, failure = addresses[0], None
        for each in addresses:
            try:
                policy.check_address(each)
            except Failure as refusal:
                failure = failure or refusal
            else:
                address, failure = each, None
                break
    except Failure as unresolved:
        failure = unresolved
    about = (target.family, name, target.id, step.round, context.vantage)
    return Place(step.run, target.host, target.rank, target.port, address, began, *about), failure


async def _check_aliases(context: Context, name: str, family: int) -> None:
    """A credential goes back to its issuer's address, but the domain behind the name may have opted out since."""
    try:
        await context.resolver.addresses(name, family)
    except Failure as failure:
        if failure.status == Status.BLOCKED:
            raise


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
