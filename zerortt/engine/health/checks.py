"""Checking our own link and resolver, by asking for what has worked before."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from zerortt.engine.step import Job, JobResult
from zerortt.engine.visit import Visit
from zerortt.engine.workers import Workers
from zerortt.mechanisms.base import Outcome
from zerortt.model import Cause, Failure, Status
from zerortt.net import clock
from zerortt.net.dialer import Dialer
from zerortt.net.pacer import network_of
from zerortt.net.resolver import Resolver
from zerortt.options.base import QUERY
from zerortt.store.schema import PackedRow, Place

_REFERENCES, _SAMPLE_SIZE, _SILENT_NETWORKS = 50, 5, 3
_RETRANSMISSION_S, _CHECK_S = 0.95, 4
_SUSPECT_LOOKUPS, _FAILED_LOOKUPS = 10, 200
_RECENT_LOOKUPS, _FEWEST_ERRORS, _SUSPECT_SHARE = 30, 5, 1 / 3


class Part(Enum):
    LINK = auto()
    RESOLVER = auto()


@dataclass(frozen=True, slots=True)
class Fault:
    """A part of our network that seems down.

    Unless the fault `is_certain`, the few hosts that were asked may be down instead. If it `is_final`, it will not pass
    by itself.
    """

    part: Part
    detail: str
    is_certain: bool = True
    is_final: bool = False

    def __str__(self) -> str:
        if self.part is Part.RESOLVER:
            return f"the resolver seems down ({self.detail})"
        return f"our network seems down, as the control hosts do not answer ({self.detail})"


@dataclass(frozen=True, slots=True)
class _TcpHandshake:
    """Work that only opens a TCP connection. It counts as `answered` if the first SYN was accepted or refused."""

    async def run(self, visit: Visit) -> None:
        async def connect(dialer: Dialer) -> Outcome[None]:
            try:
                async with dialer.tcp(visit.endpoint, _CHECK_S) as channel:
                    began = channel.deadline - min(_CHECK_S, dialer.network.timeout_s)
                    return Outcome(supported=True if clock.now() - began < _RETRANSMISSION_S else None)
            except Failure as failure:
                if failure.cause is not Cause.HOST:
                    raise
                return Outcome(supported=True, failure=failure)

        await visit.call("tcp", "control", connect)


class LinkCheck:
    """Checks our link by connecting to reference hosts.

    These are the control hosts, and one place that accepted TCP in each of the latest networks. While there is none,
    the fallbacks are places that answered anything, and then silent ones. If it `trusts_silence`, those must be in
    several networks. `heard_at` is the latest time, on `time.monotonic`, at which the link is known to have worked.
    """

    def __init__(self, workers: Workers, vantage: str, references: Iterable[Place], *, trusts_silence: bool) -> None:
        self.heard_at = 0.0
        self._fewest_silent = _SILENT_NETWORKS if trusts_silence else 1
        self._workers = workers
        self._vantage = vantage
        self._references: dict[bytes, Place] = {}
        self._controls: dict[str | None, Place] = {}
        self._silent_controls: dict[str | None, Place] = {}
        self._answering: dict[bytes, Place] = {}
        self._silent: dict[bytes, Place] = {}
        self._uses_fallbacks = True
        for place in references:
            self._remember(place)

    def note_attempt(self, row: PackedRow) -> None:
        is_ok = row.get("status") == Status.OK
        if is_ok:
            self.heard_at = max(self.heard_at, time.monotonic() - max(time.time() - row.get("time"), 0))
        if (
            self._references
            or not self._uses_fallbacks
            or not row.get("target")
            or not (is_ok or row.get("status") == Status.TIMEOUT)
        ):
            return
        places = self._answering if is_ok else self._silent
        if len(places) < _SAMPLE_SIZE and row.get("port"):
            places[network_of(row.get("address"))] = row.table.observation(row.values)[0]

    def note_step(self, result: JobResult) -> None:
        place = result.place
        if result.open_port and not place.target:
            self._controls[place.address] = place
        elif result.open_port:
            self._remember(place if result.open_port == place.port else replace(place, port=result.open_port))

    def note_silent_control(self, place: Place) -> None:
        """Record a control host that never answered.

        If nobody else has either, the user's word makes that our fault.
        """
        self._silent_controls[place.address] = place

    @property
    def has_nobody_to_ask_yet(self) -> bool:
        return self._uses_fallbacks and not (self.heard_at or self.places())

    def places(self) -> list[Place]:
        """Return the places to check, the best first."""
        if known := [*self._controls.values(), *self._references.values()]:
            return known
        silent = self._silent if len(self._silent) >= self._fewest_silent else {}
        return list((self._answering or self._silent_controls or silent).values())

    async def check(self, place: Place) -> JobResult | None:
        """Connect to the place. Return None if that shows nothing, as when the place has opted out since."""
        job = Job(
            replace(place, vantage=self._vantage), None, _TcpHandshake(), urgent=True
        )  # A worker adds its own name.
        began, result = time.monotonic(), await self._workers.perform(job)
        if result and not (result.connections or result.silence):
            self.forget(place)
            return None
        if result and not result.silence:
            self.heard_at = max(self.heard_at, began)
            if place.target:
                self._remember(place)  # which also makes them take turns
            else:
                self._controls[place.address] = self._controls.pop(place.address, place)
        return result

    async def sample(self) -> tuple[Fault | None, bool]:
        """Check several places. Return a fault if none answers, and whether most answer late or not at all."""
        places = self.places()[:_SAMPLE_SIZE]
        is_certain = len(self._references) > 1 or bool(self._controls or self._silent_controls)
        for place in places:
            if place in self._references.values():
                self._remember(place)
        # With few hosts to ask, one lost SYN must not pass for saturation.
        results = [
            each for each in await asyncio.gather(*map(self.check, (places * _SAMPLE_SIZE)[:_SAMPLE_SIZE])) if each
        ]
        silences = [each.silence for each in results if each.silence]
        if silences and len(silences) == len(results):
            return Fault(Part.LINK, silences[0].detail, is_certain), False
        return None, is_certain and 2 * sum(each.answered for each in results) < len(results)

    def forget(self, place: Place) -> None:
        assert place.address
        for by_network in (self._references, self._answering, self._silent):
            by_network.pop(network_of(place.address), None)
        for by_address in (self._controls, self._silent_controls):
            by_address.pop(place.address, None)

    def give_up(self) -> None:
        """Stop checking the few silent places, taking their silence for their own."""
        self._uses_fallbacks = False
        for places in (self._references, self._answering, self._silent):
            places.clear()

    def _remember(self, place: Place) -> None:
        assert place.address
        self._references.pop(network := network_of(place.address), None)
        self._references[network] = place
        if len(self._references) > _REFERENCES:
            del self._references[next(iter(self._references))]


class ResolverCheck:
    """Checks the resolver: with names that resolved before, one that needs no recursion, and some that no cache has."""

    def __init__(self, resolver: Resolver, earlier: Iterable[Place]) -> None:
        self._resolver = resolver
        self._known: deque[tuple[str, int]] = deque(maxlen=2)
        self._unresolved: deque[tuple[str, int]] = deque(maxlen=_SAMPLE_SIZE)
        self._failed_in_a_row, self._resolved_at = 0, 0.0
        self._suspect_from = _SUSPECT_LOOKUPS
        self._recent_errors: deque[tuple[str, int] | None] = deque(maxlen=_RECENT_LOOKUPS)
        self._checks_recursion, self._has_recursed = True, False
        for place in earlier:
            self._remember(place)

    @property
    def has_worked(self) -> bool:
        return bool(self._known)

    def note(self, place: Place, failure: Failure | None, began: float, *, is_new: bool) -> None:
        if is_new:
            is_error = failure and failure.cause is Cause.LOOKUP_FAILED
            self._recent_errors.append((place.host, place.family) if is_error else None)
        if failure and failure.cause.may_pass:
            # Timeouts end last, so only those count that began after the latest look-up that worked.
            if is_new and began > self._resolved_at:
                self._unresolved.append((place.host, place.family))
                self._failed_in_a_row += 1
        elif place.address or (failure and failure.cause is Cause.HOST):
            self._remember(place)
            self._failed_in_a_row, self._resolved_at = 0, max(self._resolved_at, began)

    async def fault(self) -> Fault | None:
        return await self._fails_known_names() or await self._fails_new_names()

    async def _fails_new_names(self) -> Fault | None:
        """Detect a resolver that has lost its own link.

        It still answers from its cache, and gives errors for the rest.
        """
        errors = [name for name in self._recent_errors if name]
        if not (errors and self._checks_recursion):
            return None
        top_levels = {name.rpartition(".")[2] for name, _ in (*errors[-2:], *self._known)}
        failure = await self._ask([(f"zerortt-{secrets.token_hex(6)}.{top_level}", 4) for top_level in top_levels])
        if failure and failure.cause is Cause.LOOKUP_FAILED:
            return Fault(Part.RESOLVER, failure.detail, is_certain=self._has_recursed or len(top_levels) > 1)
        self._has_recursed |= not failure
        # Some resolvers can deny a name from their cache, too. Then only the share of errors tells.
        if len(errors) < max(_FEWEST_ERRORS, _SUSPECT_SHARE * len(self._recent_errors)):
            return None
        failure = await self._ask(errors[-_SAMPLE_SIZE:])
        return Fault(Part.RESOLVER, failure.detail, is_certain=False) if failure else None

    async def _fails_known_names(self) -> Fault | None:
        fails_all = self._failed_in_a_row >= self._suspect_from
        names = list(self._unresolved if fails_all else self._known)
        local, failures = await asyncio.gather(self._ask([(QUERY, 4)]), self._ask(names))
        if names and not failures:
            self._failed_in_a_row = 0 if fails_all else self._failed_in_a_row
            return None
        if local and local.cause is not Cause.LOOKUP_FAILED:
            is_misconfigured = local.cause is Cause.RESOLVER_ABSENT and not self.has_worked
            return Fault(Part.RESOLVER, local.detail, is_final=is_misconfigured)
        is_certain = self._failed_in_a_row >= _FAILED_LOOKUPS if fails_all else len(names) > 1
        return Fault(Part.RESOLVER, failures.detail, is_certain) if failures else None

    def give_up(self) -> None:
        """Stop checking the few failing names, taking their failure for their own."""
        self._checks_recursion = False
        if self._failed_in_a_row >= self._suspect_from:
            self._suspect_from = _FAILED_LOOKUPS
        else:
            self._known.clear()

    def _remember(self, place: Place) -> None:
        if place.name and (place.name, place.family) not in self._known:
            self._known.append((place.name, place.family))

    async def _ask(self, names: Sequence[tuple[str, int]]) -> Failure | None:
        """Look the names up, and return the first failure if they all fail."""
        failures = await asyncio.gather(*(self._look_up(*name) for name in names))
        return failures[0] if failures and all(failures) else None

    async def _look_up(self, name: str, family: int) -> Failure | None:
        try:
            await self._resolver.addresses(name, family)
        except Failure as failure:
            return failure if failure.cause.may_pass else None
        return None
