"""The scan: obtain at each host, and present there at once."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from zerortt.model import Status
from zerortt.scanners.job import SILENCES, Work
from zerortt.scanners.options import ScanOptions
from zerortt.scanners.probes import PROBES
from zerortt.scanners.probes.base import Cost
from zerortt.scanners.study import Desk, PeriodicStudy
from zerortt.scanners.visit import Visit, as_our_fault
from zerortt.store.agenda import SECOND_PASS, Appointment
from zerortt.store.probetables import Quic, ResolverTransport
from zerortt.store.schema import Place
from zerortt.store.tables import TABLES
from zerortt.store.timingtables import Timing

_TIMED_AT_ONCE = 4
_SEEN_TO_WORK = re.compile("supported|answered|issued|resumed|accepted|new_token|skips_retry|reusable|^tfo$")
_OVER_TCP = ("tls12", "tls13")
_OUR_PASSING_FAULTS = ("too busy", "out of sockets", "resolver ", "no route")


@dataclass(frozen=True, slots=True)
class _Probing:
    """A second pass has each probe's `earlier` rows, and replaces those that it betters."""

    options: ScanOptions
    probes: tuple[str, ...]
    earlier: Mapping[str, Sequence[object]] | None = None

    async def run(self, visit: Visit) -> None:
        for name in self.probes:
            started, rows = time.time(), await self._ask(visit, name)
            if self.earlier is None:
                visit.second_pass |= not self.options.single_pass and any(map(_worth_another_try, rows))
            else:
                earlier = {_key(name, row): row for row in self.earlier[name]}
                rows = [row for row in rows if _betters(row, earlier.get(_key(name, row)))]
                visit.replaced += [(name, _key(name, row)) for row in rows]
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


def _key(table: str, row: object) -> tuple[object, ...]:
    """What tells a target's rows of one round apart."""
    return tuple(getattr(row, column) for column in TABLES[table].key[3:])


def _betters(new: Any, old: Any) -> bool:
    """It loses no verdict, and adds one or settles the status. A yes was seen, and a later miss does not undo it."""
    if old is None or not _worth_another_try(old):
        return False
    now, before = ({f.name for f in fields(row) if isinstance(getattr(row, f.name), bool)} for row in (new, old))
    if any(getattr(old, name) and not getattr(new, name) for name in before if _SEEN_TO_WORK.search(name)):
        return False
    return now > before or (now == before and new.status not in SILENCES)


def _worth_another_try(row: Any) -> bool:
    """Silence on UDP is what most hosts without QUIC give, so it counts only against signs of it."""
    if isinstance(row, Timing) or (isinstance(row, ResolverTransport) and row.transport == "doq" and not row.answered):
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
        def rows_of(name: str) -> list[object]:
            found: list[tuple[Place, Any]] = desk.store.observations(
                TABLES[name].row, desk.run.run, appointment.target.id
            )
            return [row for place, row in found if place.round == appointment.round]

        if usual := self.usual_work(appointment):
            return usual
        earlier = {name: rows for name in self.options.probes if any(map(_worth_another_try, rows := rows_of(name)))}
        return _Probing(self.options, tuple(earlier), earlier)
