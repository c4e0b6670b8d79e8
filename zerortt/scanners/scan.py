"""The scan: obtain at each host, and present there at once."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zerortt.model import Status
from zerortt.scanners.job import SILENCES, Work
from zerortt.scanners.options import ScanOptions
from zerortt.scanners.probes import PROBES
from zerortt.scanners.probes.base import Cost
from zerortt.scanners.study import Desk, PeriodicStudy
from zerortt.scanners.visit import Visit, as_our_fault
from zerortt.store.agenda import SECOND_PASS, Appointment
from zerortt.store.schema import Place
from zerortt.store.tables import TABLES, Quic
from zerortt.store.timingtables import Timing

_TIMED_AT_ONCE = 4
_OVER_TCP = ("tls12", "tls13")
_OUR_PASSING_FAULTS = ("too busy", "out of sockets", "resolver ", "no route")


@dataclass(frozen=True, slots=True)
class _Probing:
    """In a second pass, a probe's rows replace those of the first only if they are better."""

    options: ScanOptions
    probes: tuple[str, ...]
    is_second_pass: bool = False

    async def run(self, visit: Visit) -> None:
        for name in self.probes:
            started, rows = time.time(), await self._ask(visit, name)
            unsettled = any(map(_worth_another_try, rows))
            if self.is_second_pass and (unsettled or (visit.failure and visit.failure.status in SILENCES)):
                continue
            if self.is_second_pass:
                visit.replaced.append(name)
            visit.second_pass |= unsettled and not (self.is_second_pass or self.options.single_pass)
            for row in rows:
                visit.keep(row, started)

    async def _ask(self, visit: Visit, name: str) -> Sequence[object]:
        probe, failure = PROBES[name], visit.failure
        if name in _OVER_TCP and visit.connections and not any(c.tcp_answered for c in visit.connections):
            # A port that has ignored one plain SYN need not be waited for again.
            failure = next((c.failure for c in visit.connections if c.tcp_answered is False), None)
        try:
            if failure and probe.needs_address:
                return probe.unreached(failure, self.options)
            return await probe.run(visit, self.options)
        except Exception as error:
            return probe.unreached(as_our_fault(error), self.options)


def _worth_another_try(row: Any) -> bool:
    """Silence on UDP is what most hosts without QUIC give, so it counts only against signs of it."""
    if isinstance(row, Timing):
        return False
    if row.status in (Status.TIMEOUT, Status.UNREACHABLE):
        return not isinstance(row, Quic) or bool(row.supported or row.https_h3 or row.alt_svc_h3)
    passing = _OUR_PASSING_FAULTS if row.status == Status.LOCAL_ERROR else ("deadline",)
    return row.status in SILENCES and any(words in row.detail for words in passing)


class Scan(PeriodicStudy[ScanOptions]):
    name = "scan"
    model = ScanOptions
    result = "hosts"

    def __init__(self, options: ScanOptions) -> None:
        super().__init__(options)
        self._first_pass = _Probing(options, options.probes)
        self.tables = tuple(dict.fromkeys(table for name in options.probes for table in PROBES[name].tables))

    @property
    def steps_at_once(self) -> int | None:
        """The work for other hosts would be part of each one's times."""
        return _TIMED_AT_ONCE if "timing" in self.options.probes else None

    @property
    def judged(self) -> tuple[str, ...]:
        return self.options.probes

    @property
    def shortcuts(self) -> tuple[str, ...]:
        return self.options.probes

    def cost(self, targets: int) -> Cost:
        costs = (PROBES[name].cost(self.options) for name in self.options.probes)
        usual, most, queries = (self.rounds * sum(parts) for parts in zip(*costs, strict=True))
        return Cost(usual, most * (1 if self.options.single_pass else 2), queries)

    def usual_work(self, appointment: Appointment) -> Work | None:
        return None if appointment.postponed == SECOND_PASS else self._first_pass

    def work(self, desk: Desk, appointment: Appointment) -> Work:
        def is_unsettled(name: str) -> bool:
            found: list[tuple[Place, Any]] = desk.store.observations(
                TABLES[name].row, desk.run.run, appointment.target.id
            )
            return any(_worth_another_try(row) for place, row in found if place.round == appointment.round)

        return self.usual_work(appointment) or _Probing(
            self.options, tuple(filter(is_unsettled, self.options.probes)), True
        )
