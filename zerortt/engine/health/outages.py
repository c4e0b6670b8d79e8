"""Telling silent hosts from an outage of our own network or resolver.

A step that met silence is not stored until the network is known to have worked afterwards. The evidence comes from
reference hosts, which have answered before. While steps are under way and nothing is heard, one of them is checked now
and then, so that even a short outage shows.

During an outage the run pauses, and the steps that overlapped it are repeated. If reference hosts answer late,
something on the way is saturated, and the rate is halved.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto

from zerortt.engine.context import Context
from zerortt.engine.health.checks import Fault, LinkCheck, Part, ResolverCheck
from zerortt.engine.step import JobResult
from zerortt.engine.workers import Workers
from zerortt.errors import RunError
from zerortt.model import Failure
from zerortt.net import clock
from zerortt.store.schema import PackedRow, Place
from zerortt.store.tables import ATTEMPTS
from zerortt.units import format_duration

_log = logging.getLogger(__name__)
_FEW_STEPS = 20  # too few to saturate a firewall
_EVERY_S, _SOON_S, _SURE_FOR_S = 2, 0.1, 1
_UNCERTAIN_TIMEOUTS = 15
_SLOWEST, _RECOVERY = 5, 1.1


class Health(Enum):
    """The state of our network during a step.

    It is `DOUBTFUL` if a reference host fell silent and then answered again.
    """

    UP = auto()
    DOUBTFUL = auto()
    DOWN = auto()


class OutageDetector:
    """Watches our own network during a run. Its times are on `time.monotonic`.

    `references` are places that accepted TCP before. A fault that outlasts `patience_s` stops the run; with 0, nothing
    is checked.
    """

    def __init__(
        self,
        context: Context,
        workers: Workers,
        patience_s: float,
        references: Sequence[Place],
        *,
        trusts_silence: bool = True,
    ) -> None:
        options = context.options
        self._workers = workers
        self._patience_s = patience_s
        self._timeout_s = options.timeout
        # A handshake survives an outage of half its deadline. At a slow pace, quiet is normal.
        slowest = min((rate for rate in (options.rate, options.per_address) if rate), default=math.inf)
        self._quiet_s = max(options.timeout / 4, 3 / slowest, _SOON_S)
        self._link = LinkCheck(workers, context.vantage, references, trusts_silence=trusts_silence)
        self._resolver = ResolverCheck(context.resolver, references)
        self._online, self._wanted = asyncio.Event(), asyncio.Event()
        self._online.set()
        self._waiting: list[asyncio.Future[None]] = []
        self._lookup_failed = self._loses_packets = False
        self._under_way = self._silences = self._connections = self._slowdowns = 0
        self._asked_at = self._listened_at = self._down_until = self._doubtful_until = self._unchecked_until = 0.0
        self._limit = self._rate = options.rate
        self._usual_rate, self._counted_since = 0.0, time.monotonic()

    @property
    def has_met_saturation(self) -> bool:
        return bool(self._slowdowns)

    def note_row(self, row: PackedRow) -> None:
        if row.table is ATTEMPTS:
            self._link.note_attempt(row)

    def note_lookup(self, place: Place, failure: Failure | None, began: float, *, is_new: bool) -> None:
        self._resolver.note(place, failure, began, is_new=is_new)

    def note_step(self, result: JobResult) -> None:
        self._connections += result.connections
        self._silences += result.silence is not None
        self._link.note_step(result)

    def note_silent_control(self, place: Place) -> None:
        self._link.note_silent_control(place)

    @contextmanager
    def during_step(self) -> Iterator[None]:
        """Mark the block as a step's work, during which an outage must not go unnoticed."""
        if not self._under_way:
            self._listened_at = time.monotonic()
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1

    async def wait_until_online(self) -> None:
        if not self._online.is_set():
            await self._online.wait()

    async def wait_until_confirmed_online(self) -> None:
        """Wait until the network is known to have worked a moment ago, as a step must that cannot be repeated."""
        if self._patience_s and time.monotonic() - self._link.heard_at > _SURE_FOR_S and self._link.places():
            await self._next_check()
        await self.wait_until_online()

    async def health_since(self, began: float, *, lookup_failed: bool) -> Health:
        """Return the state of our network since `began`, after a check if that is not known yet."""
        if self._patience_s and began > self._down_until:
            self._lookup_failed |= lookup_failed
            await self._next_check()
        if began <= self._down_until:
            return Health.DOWN
        # The link works now, but was quiet during the step while there was nobody to ask.
        was_unchecked = began <= self._unchecked_until < self._link.heard_at
        return Health.DOUBTFUL if began <= self._doubtful_until or was_unchecked else Health.UP

    async def run(self) -> None:
        """Check the network whenever a step asks or too little is heard, until this task is cancelled."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), self._quiet_s / 5)
            is_wanted = self._wanted.is_set() or self._rate != self._limit
            if not self._patience_s or not (is_wanted or self._is_too_quiet()):
                self._wanted.clear()
                continue
            if self._link.has_nobody_to_ask_yet and self._is_too_quiet():
                self._unchecked_until = time.monotonic() - self._quiet_s
            if self._under_way and not self._lookup_failed and self._link.has_nobody_to_ask_yet:
                await asyncio.sleep(_SOON_S)  # The other steps will show whether anybody answers.
                continue
            self._wanted.clear()
            waiting, self._waiting, was_down_until = self._waiting, [], self._down_until
            may_saturate = self._silences + self._under_way > _FEW_STEPS
            await self._check(samples=is_wanted and may_saturate)
            if self._down_until != was_down_until:
                waiting, self._waiting = waiting + self._waiting, []
            for check in (check for check in waiting if not check.done()):
                check.set_result(None)
            self._online.set()
            await asyncio.sleep(min(_EVERY_S, self._timeout_s / 2) if may_saturate else _SOON_S)

    async def _next_check(self) -> None:
        self._asked_at = time.monotonic()
        self._wanted.set()
        self._waiting.append(check := asyncio.Future[None]())
        await check

    def _is_too_quiet(self) -> bool:
        return bool(self._under_way) and time.monotonic() - max(self._link.heard_at, self._listened_at) > self._quiet_s

    async def _check(self, *, samples: bool) -> None:
        """Return once the network is up. With `samples`, ask several hosts, since one would not show saturation."""
        lookup_failed, self._lookup_failed = self._lookup_failed, False
        link_check = asyncio.create_task(self._sample_link() if samples else self._ask_link())
        try:
            resolver_fault = await self._resolver.fault() if lookup_failed else None
            link_fault, is_saturated = await link_check
        finally:
            link_check.cancel()
        self._listened_at = time.monotonic()
        if fault := _worse(link_fault, resolver_fault):
            await self._wait_out(fault)
        if is_saturated:
            self._down_until = time.monotonic()
        if is_saturated or (link_fault and link_fault.is_certain and samples):
            self._slow_down(is_saturated)
        else:
            self._speed_up()

    async def _ask_link(self) -> tuple[Fault | None, bool]:
        """Check one reference host, and several if it is silent. Return the fault, and False for saturation."""
        link = self._link
        if not link.places() or (link.heard_at > self._asked_at and not self._is_too_quiet()):
            return None, False
        place = link.places()[0]
        if (first := await link.check(place)) and not first.silence:
            return None, False
        if fault := (await link.sample())[0]:
            return fault, False
        if (second := await link.check(place)) and not second.silence:
            self._doubtful_until = time.monotonic()
        else:
            link.forget(place)
        return None, False

    async def _sample_link(self) -> tuple[Fault | None, bool]:
        """Check several reference hosts. Return the fault, and whether the path is saturated.

        Late answers at the slowest rate come from packet loss. Once that is seen, saturation takes two late samples.
        """
        fault, is_late = await self._link.sample()
        if is_late and 0 < self._rate <= _SLOWEST:
            self._loses_packets = True
            return fault, False
        return await self._link.sample() if is_late and self._loses_packets else (fault, is_late)

    async def _wait_out(self, fault: Fault) -> None:
        """Pause the run until the fault has passed. Raise `RunError` if it lasts too long."""
        self._online.clear()
        if not fault.is_final:
            _log.warning("paused: %s", fault)
        since, was_certain, still = clock.now(), fault.is_certain, _worse(fault)
        while still:
            was_certain |= still.is_certain
            waited_s = clock.now() - since
            if still.is_final:
                raise RunError(f"{still}: name one that works with --resolver")
            if still.is_certain and waited_s > self._patience_s:
                raise RunError(
                    f"stopped after {format_duration(self._patience_s)}: {still}. What failed meanwhile is not stored. "
                    "If those hosts are at fault, set --outage to 0"
                )
            if not still.is_certain and waited_s > min(_UNCERTAIN_TIMEOUTS * self._timeout_s, self._patience_s):
                _log.warning("going on: with so few hosts to ask, the fault is taken for theirs; --controls would tell")
                (self._link if still.part is Part.LINK else self._resolver).give_up()
                break
            await asyncio.sleep(min(_EVERY_S, self._timeout_s / 2, self._patience_s))
            # Where one host's silence leaves doubt, that of the resolver settles it.
            asks_resolver = fault.part is Part.RESOLVER or (not fault.is_certain and self._resolver.has_worked)
            still = _worse((await self._link.sample())[0], await self._resolver.fault() if asks_resolver else None)
        else:
            _log.warning("going on, and repeating what failed meanwhile")
            self._doubtful_until = time.monotonic()
        if was_certain:
            self._down_until = time.monotonic()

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
        self._workers.set_rate(rate)


def _worse(*faults: Fault | None) -> Fault | None:
    """Return the first fault that is certain, or else the first fault."""
    return min(filter(None, faults), key=lambda fault: not fault.is_certain, default=None)
