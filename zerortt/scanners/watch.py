"""Telling silent hosts from a fault of our own network or resolver.

Once a run has met a few silences, each further one is held back until hosts that answered before have answered again.
If they do not, the run pauses and the held steps are repeated. If they answer late, something on the way is saturated,
and the rate is halved.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

from zerortt.errors import RunError
from zerortt.mechanisms.base import Outcome
from zerortt.model import Failure, Status
from zerortt.net import clock
from zerortt.net.line import Line
from zerortt.net.pacer import network_of
from zerortt.scanners.context import Context
from zerortt.scanners.crew import Crew
from zerortt.scanners.job import SILENCES, Finished, Job
from zerortt.scanners.visit import Visit
from zerortt.store.schema import Place
from zerortt.units import format_duration

_log = logging.getLogger(__name__)
_UNCHECKED_SILENCES, _FAILED_LOOKUPS = 20, 200
_WITNESSES, _KNOCKS = 50, 5
_EVERY_S, _RETRANSMISSION_S, _KNOCK_S = 2, 0.95, 4
_SLOWEST, _RECOVERY = 5, 1.1


@dataclass(frozen=True, slots=True)
class _Knock:
    """Only TCP's handshake. It is `answered` if the first SYN was, and a refusal is an answer too."""

    async def run(self, visit: Visit) -> None:
        async def knock(line: Line) -> Outcome[None]:
            try:
                async with line.tcp(visit.endpoint, _KNOCK_S) as channel:
                    began = channel.deadline - min(_KNOCK_S, line.network.timeout_s)
                    return Outcome(supported=True if clock.now() - began < _RETRANSMISSION_S else None)
            except Failure as failure:
                if failure.status in SILENCES:
                    raise
                return Outcome(supported=True, failure=failure)

        await visit.call("tcp", "control", knock)


class Watch:
    """`witnesses` are places that took TCP before. It gives up after a fault has lasted `patience_s`."""

    def __init__(self, context: Context, crew: Crew, patience_s: float, witnesses: Iterable[Place]) -> None:
        self._context = context
        self._crew = crew
        self._patience_s = patience_s
        self._witnesses: dict[bytes, Place] = {}
        self._controls: dict[str | None, Place] = {}
        self._silent_controls: dict[str | None, Place] = {}
        for place in witnesses:
            self._remember(place)
        self._well, self._wanted = asyncio.Event(), asyncio.Event()
        self._well.set()
        self._held: list[asyncio.Future[bool]] = []
        self._silences = self._connections = self._lookups_failed = 0
        self._unresolved: deque[Place] = deque(maxlen=_KNOCKS)
        self._recovered_at = self._resolved_at = self._heard_at = 0.0
        self._listening = asyncio.Lock()
        self._limit = self._rate = context.options.rate
        self._usual_rate, self._counted_since = 0.0, time.monotonic()
        self._slowdowns = 0

    async def until_well(self) -> None:
        if not self._well.is_set():
            await self._well.wait()

    async def until_sure(self) -> None:
        """Before a step that cannot be repeated: that the network was up a moment ago."""
        if len(self._witnesses) >= _KNOCKS and self._patience_s:
            async with self._listening:
                while time.time() - self._heard_at > _EVERY_S:
                    self._remember(place := next(iter(self._witnesses.values())))
                    finished = await self._crew.perform(Job(place, None, _Knock(), urgent=True))
                    if finished and finished.silence:
                        self._wanted.set()
                        self._held.append(checked := asyncio.Future[bool]())
                        await checked
                    self._heard_at = time.time()
        await self.until_well()

    async def clears(self, job: Job, finished: Finished, *, wait: bool) -> bool:
        """Whether the result may be stored. Without `wait` it always may, and only raises the alarm."""
        place, silence = job.place, finished.silence
        self._connections += finished.connections
        if finished.reached:
            self._heard_at = max(self._heard_at, finished.started)
        if not place.target and not job.failure:  # a control host, which is asked before any other
            (self._controls if finished.reached else self._silent_controls)[place.address] = place
        elif finished.reached:
            self._remember(place if finished.reached == place.port else replace(place, port=finished.reached))
        if job.failure and job.failure.status in SILENCES:
            self._unresolved.append(place)
            # Timeouts end last, so only those count that began after the latest look-up that worked.
            self._lookups_failed += not job.is_second_pass and place.time > self._resolved_at
        elif place.name:
            self._lookups_failed, self._resolved_at = 0, max(self._resolved_at, place.time)
        self._silences += silence is not None
        if not silence or self._silences <= _UNCHECKED_SILENCES or not self._patience_s:
            return True
        if wait and (place.time if job.failure else finished.started) < self._recovered_at:
            return False
        self._wanted.set()
        if wait:
            self._held.append(verdict := asyncio.Future[bool]())
            return await verdict
        return True

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            if self._rate == self._limit:
                await self._wanted.wait()
            self._wanted.clear()
            held, self._held = self._held, []
            fault, is_saturated = await self._check()
            if fault:
                await self._sit_out(fault)
            if is_saturated or (fault and "resolver" not in fault):
                self._slow_down(is_saturated)
            else:
                self._speed_up()
            if spoilt := bool(fault or is_saturated):
                held, self._held, self._recovered_at = held + self._held, [], time.time()
            for verdict in (verdict for verdict in held if not verdict.done()):
                verdict.set_result(not spoilt)
            self._well.set()
            await asyncio.sleep(min(_EVERY_S, self._context.options.timeout / 2))

    def _remember(self, place: Place) -> None:
        """The latest one of each of the latest networks."""
        assert place.address
        self._witnesses.pop(network := network_of(place.address), None)
        self._witnesses[network] = place
        if len(self._witnesses) > _WITNESSES:
            del self._witnesses[next(iter(self._witnesses))]

    async def _sit_out(self, fault: str) -> None:
        self._well.clear()
        _log.warning("paused: %s", fault)
        give_up = clock.now() + self._patience_s
        while still := (await self._check())[0]:
            if clock.now() > give_up:
                raise RunError(
                    f"stopped after {format_duration(self._patience_s)}: {still}. What failed meanwhile is not stored; "
                    "go on with --continue, and if those hosts are at fault, with --outage 0"
                )
            await asyncio.sleep(min(_EVERY_S, self._patience_s))
        _log.warning("going on, and repeating what failed meanwhile")

    async def _check(self) -> tuple[str | None, bool]:
        """What is down, if anything, and whether the way out is saturated."""
        known = list(self._witnesses.values())
        for place in known[:_KNOCKS]:  # They take turns.
            self._remember(place)
        # One host alone may have begun to block us.
        enough = known if len(known) > 1 or self._controls else []
        places = [*self._controls.values(), *enough][:_KNOCKS] or [*self._silent_controls.values()] * (not known)
        # With few hosts to ask, one lost SYN must not pass for saturation.
        knocks = [self._crew.perform(Job(place, None, _Knock(), urgent=True)) for place in (places * _KNOCKS)[:_KNOCKS]]
        resolver_fault, answers = await asyncio.gather(self._check_resolver(known[::-1]), asyncio.gather(*knocks))
        results = [each for each in answers if each]
        silences = [each.silence for each in results if each.silence]
        if silences and len(silences) == len(results):
            return f"our network seems down, as the control hosts do not answer ({silences[0].detail})", False
        is_saturated = 2 * sum(each.answered for each in results) < len(results) and not 0 < self._rate <= _SLOWEST
        return resolver_fault, is_saturated

    async def _check_resolver(self, known: list[Place]) -> str | None:
        """A resolver that has lost its own way out still has the known names in its cache, but fails all new ones."""
        if not self._unresolved:
            return None
        fails_all = self._lookups_failed >= _FAILED_LOOKUPS
        resolved = [place for place in known if place.name and not fails_all][:2]
        failures = await asyncio.gather(*(self._look_up(place) for place in resolved or self._unresolved))
        telling = [each for each in failures if each and (resolved or fails_all or each.status == Status.LOCAL_ERROR)]
        if len(telling) == len(failures):
            return f"the resolver seems down ({telling[0].detail})"
        self._unresolved.clear()
        self._lookups_failed = 0 if fails_all else self._lookups_failed
        return None

    async def _look_up(self, place: Place) -> Failure | None:
        try:
            await self._context.resolver.addresses(place.name or place.host, place.family)
        except Failure as failure:
            return failure if failure.status in SILENCES else None
        return None

    def _slow_down(self, say_so: bool) -> None:
        measured = self._connections / (time.monotonic() - self._counted_since)
        self._usual_rate = self._usual_rate or self._limit or max(measured, 2 * _SLOWEST)
        self._set_rate(max((self._rate or self._usual_rate) / 2, min(_SLOWEST, self._usual_rate)))
        if say_so and not self._slowdowns % 20:
            _log.warning(
                "control hosts answer late, as behind a saturated firewall: slowing to %.0f a second", self._rate
            )
        self._slowdowns += say_so

    def _speed_up(self) -> None:
        if self._rate != self._limit:
            faster = self._rate * _RECOVERY
            self._set_rate(faster if faster < self._usual_rate else self._limit)

    def _set_rate(self, rate: float) -> None:
        self._rate = rate
        self._crew.set_rate(rate)
