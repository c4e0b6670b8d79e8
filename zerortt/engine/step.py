"""A step, which is one target's part in one round, and the interface of those who supply and store steps."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from zerortt.engine.context import Context
from zerortt.engine.pending import Announce, announcer
from zerortt.engine.retries import RetryingVisit
from zerortt.engine.visit import Visit
from zerortt.model import Cause, Failure, Service, Status, Target
from zerortt.net import clock, runclock
from zerortt.net.dialer import Connection, before_contact
from zerortt.net.resolver import noting_failed_lookups
from zerortt.store.schema import PackedRow, Place
from zerortt.store.tables import cell, with_cells
from zerortt.store.vault import StoredCredential

_HOSTS_SILENCES = (Status.TIMEOUT, Status.DNS_ERROR, Status.UNREACHABLE)


class Work(Protocol):
    """What to do at a target. Implementations are frozen dataclasses, so that they can cross processes."""

    async def run(self, visit: Visit) -> None: ...


@dataclass(slots=True)
class Job:
    """An `urgent` one does not queue behind others. `aliases` are those of the place's name, to spare a look-up."""

    place: Place
    failure: Failure | None
    work: Work
    urgent: bool = False
    retries: bool = False
    aliases: tuple[str, ...] | None = None


@dataclass(slots=True)
class Finished:
    """`silence` is the first failure that could be our network's. `reached` is a port of the target that took TCP.

    `spent` names the mechanisms whose credentials may have reached a server. The engine adds the name's `further`
    addresses, where each is to have rows of its own.
    """

    place: Place
    started: float
    rows: list[PackedRow]
    held: list[StoredCredential]
    dropped: list[str]
    spent: set[str]
    replaced: list[tuple[str, tuple[object, ...]]]
    second_pass: bool
    answered: bool
    address_is_dead: bool
    silence: Failure | None
    failed_lookups: list[Failure]
    reached: int | None
    connections: int
    no_address: bool
    further: list[str] = field(default_factory=list)

    def blame_our_network(self) -> None:
        """Turn the rows that say that the host was silent into failures on our side."""
        ours = {"status": Status.LOCAL_ERROR.value, "detail": "our network was down"}
        self.rows = [with_cells(row, ours) if cell(row, "status") in _HOSTS_SILENCES else row for row in self.rows]


async def perform(context: Context, job: Job, log: Callable[[PackedRow], None], announce: Announce | None) -> Finished:
    if not job.urgent:
        await clock.capacity()
    place, aliases = job.place, context.resolver.aliases
    if place.name and job.aliases and job.aliases != aliases.last_known(place.name):
        aliases.put(place.name, job.aliases)
    visit, started = RetryingVisit(context, place, log, job.failure, retries=job.retries), runclock.now()
    visit.urgent = job.urgent
    # An urgent job checks on an address that is in `attempts` already, and must not wait for the store.
    earlier = before_contact.set(announcer(place, announce) if announce and not job.urgent else None)
    try:
        with noting_failed_lookups() as failed_lookups:
            await job.work.run(visit)
    finally:
        before_contact.reset(earlier)
    failures = [failure for failure in (*(each.failure for each in visit.history), *failed_lookups) if failure]
    connections = list(visit.dialled())
    own = [c for c in connections if c.endpoint.address == place.address and c.endpoint.service != Service.NAME_SERVER]
    has_no_route = any(failure.cause is Cause.NO_ROUTE for failure in failures)
    return Finished(
        place=place,
        started=started,
        rows=visit.rows,
        held=visit.held,
        dropped=visit.dropped,
        spent=visit.spent,
        replaced=visit.replaced,
        second_pass=visit.second_pass,
        answered=any(outcome.supported is not None for outcome in visit.history),
        address_is_dead=not _was_answered(own) if own else has_no_route,
        silence=next((failure for failure in failures if failure.cause.may_pass), None) or _timeout_in(visit.rows),
        failed_lookups=failed_lookups,
        reached=next((c.endpoint.port for c in own if c.tcp_answered), None),
        connections=len(connections),
        no_address=bool(job.failure and job.failure.status == Status.NO_ADDRESS),
    )


def _was_answered(connections: Sequence[Connection]) -> bool:
    """Whether a server spoke. TCP's handshake is enough only where no connection waited for more, as with TFO alone."""
    if any(connection.heard for connection in connections):
        return True
    is_mute = any(c.tcp_s and not c.control for c in connections)
    return not is_mute and any(c.tcp_answered or not c.failure for c in connections)


def _timeout_in(rows: Sequence[PackedRow]) -> Failure | None:
    """A page can time out although none of its connections did."""
    row = next((row for row in rows if cell(row, "status") == Status.TIMEOUT), None)
    return Failure(Status.TIMEOUT, cell(row, "detail")) if row else None


@dataclass(frozen=True, slots=True)
class Step:
    """Without `work`, the sink supplies it at the last moment. `name` replaces the host's, as after `--www`.

    A `repeatable` one spends nothing that it could not get again. One that `can_wait` gives way at a crowded address.
    One that `retries` repeats lost connections at once. `only_address` keeps a second pass where the first one was.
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
    retries: bool = True
    all_addresses: bool = False
    only_address: str | None = None


class Sink:
    """Supplies each step's work, and takes its result."""

    async def begin(self, step: Step) -> Work | None:
        """The work to do now, or None to let the step go. It is asked again for each address and each repeat."""
        return step.work

    async def take_back(self, step: Step, finished: Finished) -> bool:
        """Take back the credentials that a failed try did not send, and say whether the step can begin again."""
        return True

    def finish(self, step: Step, finished: Finished) -> None:
        pass

    def postpone(self, step: Step) -> None:
        """Only for steps that can wait."""


async def each_of(steps: Iterable[Step]) -> AsyncIterator[Step]:
    for step in steps:
        yield step
