"""The scan: obtain at each host, and present there at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from zerortt.engine.retries import SILENCES
from zerortt.engine.step import Work
from zerortt.engine.study import PeriodicStudy, RunState
from zerortt.engine.visit import Visit, as_our_fault
from zerortt.model import Cause, Status
from zerortt.net import runclock
from zerortt.net.resolver import noting_failed_lookups
from zerortt.options.studies import ScanOptions
from zerortt.scanners.probes import PROBES
from zerortt.scanners.probes.base import Cost, was_judged_too_soon
from zerortt.store.probetables import Quic, ResolverTransport
from zerortt.store.schedule import SECOND_PASS, DueTarget
from zerortt.store.schema import Place
from zerortt.store.tables import TABLES
from zerortt.store.timingtables import Timing

_TIMED_AT_ONCE = 4
# The columns whose yes was seen to work, so that a later miss does not undo it.
_SUCCESSES = (
    *("supported", "answered", "tfo", "data_accepted", "early_data_accepted"),
    *("session_id_issued", "session_id_resumed", "ticket_issued", "ticket_resumed", "resumed"),
    *("new_token", "token_skips_retry", "token_reusable"),
)
_UNANSWERED = (Status.TIMEOUT, Status.UNREACHABLE)
_OVER_TCP = ("tls12", "tls13")


@dataclass(frozen=True, slots=True)
class _FirstPass:
    options: ScanOptions

    async def run(self, visit: Visit) -> None:
        found = {name: await self._ask(visit, name) for name in self.options.probes}
        for name, (_, rows, _) in found.items():
            if any(was_judged_too_soon(visit, row, self.options.tries) for row in rows):
                found[name] = await self._ask(visit, name)
        for started, rows, fault_may_pass in found.values():
            for row in rows:
                visit.keep(row, started)
                if not self.options.single_pass and _is_unsettled(row):
                    visit.second_pass |= fault_may_pass or getattr(row, "status", None) in _UNANSWERED

    async def _ask(self, visit: Visit, name: str) -> tuple[float, Sequence[object], bool]:
        """When the probe began, its rows, and whether a fault of ours may be behind a failure."""
        started, calls = runclock.now(), len(visit.history)
        with noting_failed_lookups() as failed_lookups:
            rows = await _ask(visit, name, self.options)
        failures = (visit.failure, *failed_lookups, *(outcome.failure for outcome in visit.history[calls:]))
        return started, rows, any(f.cause.may_pass and f.cause is not Cause.LOOKUP_FAILED for f in failures if f)


@dataclass(frozen=True, slots=True)
class _SecondPass:
    """Repeats the probes with an unsettled row among the `earlier` ones, which were found at `address`.

    At another address it repeats every probe, so that a target's rows are all about one.
    """

    options: ScanOptions
    earlier: Mapping[str, Sequence[object]]
    address: str | None

    async def run(self, visit: Visit) -> None:
        for name, earlier in self.earlier.items():
            has_moved = PROBES[name].needs_address and not visit.failure and visit.place.address != self.address
            if not (has_moved or any(map(_is_unsettled, earlier))):
                continue
            started, by_key = runclock.now(), {_key(name, row): row for row in earlier}
            for row in await _ask(visit, name, self.options):
                if has_moved or should_replace(by_key.get(_key(name, row)), row):
                    visit.replaced.append((name, _key(name, row)))
                    visit.keep(row, started)


async def _ask(visit: Visit, name: str, options: ScanOptions) -> Sequence[object]:
    probe, failure = PROBES[name], visit.failure
    if name in _OVER_TCP and visit.connections and not any(c.tcp_answered for c in visit.connections):
        # A port that has ignored one plain SYN need not be waited for again.
        failure = next((c.failure for c in visit.connections if c.tcp_answered is False), None)
    try:
        if failure and probe.needs_address:
            return probe.unreached(failure, options)
        return await probe.run(visit, options)
    except Exception as error:
        return probe.unreached(as_our_fault(error), options)


def _key(table: str, row: object) -> tuple[object, ...]:
    """What tells a target's rows of one round apart."""
    return tuple(getattr(row, column) for column in TABLES[table].key[3:])


def should_replace(old: Any, new: Any) -> bool:
    """Whether the second pass learned more than the first, and contradicts no success."""
    if old is None or not _is_unsettled(old):
        return False
    if any(getattr(old, name, None) and not getattr(new, name) for name in _SUCCESSES):
        return False
    now, before = ({f.name for f in fields(row) if isinstance(getattr(row, f.name), bool)} for row in (new, old))
    return now > before or (now == before and new.status not in SILENCES)


def _is_unsettled(row: Any) -> bool:
    """Whether a row ends in a silence. That on UDP is what most hosts give, so it counts only against signs of QUIC."""
    if isinstance(row, Timing) or (isinstance(row, ResolverTransport) and row.transport == "doq" and not row.answered):
        return False
    if isinstance(row, Quic) and row.status in _UNANSWERED:
        return bool(row.supported or row.https_h3 or row.alt_svc_h3)
    return row.status in SILENCES


class Scan(PeriodicStudy[ScanOptions]):
    name = "scan"
    model = ScanOptions
    result = "hosts"
    has_second_pass = True

    def __init__(self, options: ScanOptions) -> None:
        super().__init__(options)
        self._first_pass = _FirstPass(options)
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

    def usual_work(self, due: DueTarget) -> Work | None:
        return None if due.postponed == SECOND_PASS else self._first_pass

    def work(self, state: RunState, due: DueTarget) -> Work:
        if usual := self.usual_work(due):
            return usual
        earlier: dict[str, list[object]] = {}
        address = None
        for name in self.options.probes:
            found: list[tuple[Place, Any]] = state.store.observations(TABLES[name].row, state.run.run, due.target.id)
            for place, row in (seen for seen in found if seen[0].round == due.round):
                earlier.setdefault(name, []).append(row)
                address = place.address
        return _SecondPass(self.options, earlier, address)
