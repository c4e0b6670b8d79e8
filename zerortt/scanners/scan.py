"""The scan: obtain at each host, and present there at once."""

import time
from dataclasses import dataclass

from zerortt.scanners.engine import Work
from zerortt.scanners.options import ScanOptions
from zerortt.scanners.probes import PROBES
from zerortt.scanners.probes.base import Cost
from zerortt.scanners.study import Desk, PeriodicStudy
from zerortt.scanners.visit import Visit, as_our_fault
from zerortt.store.agenda import Appointment


@dataclass(frozen=True, slots=True)
class _Probing:
    options: ScanOptions

    async def run(self, visit: Visit) -> None:
        for name in self.options.probes:
            probe, started = PROBES[name], time.time()
            try:
                if visit.failure and probe.needs_address:
                    rows = probe.unreached(visit.failure, self.options)
                else:
                    rows = await probe.run(visit, self.options)
            except Exception as error:
                rows = probe.unreached(as_our_fault(error), self.options)
            for row in rows:
                visit.keep(row, started)


class Scan(PeriodicStudy[ScanOptions]):
    name = "scan"
    model = ScanOptions
    result = "hosts"

    def __init__(self, options: ScanOptions) -> None:
        super().__init__(options)
        self.tables = tuple(dict.fromkeys(table for name in options.probes for table in PROBES[name].tables))

    @property
    def judged(self) -> tuple[str, ...]:
        return self.options.probes

    @property
    def shortcuts(self) -> tuple[str, ...]:
        return self.options.probes

    def cost(self, targets: int) -> Cost:
        costs = (PROBES[name].cost(self.options) for name in self.options.probes)
        return Cost(*(self.rounds * sum(parts) for parts in zip(*costs, strict=True)))

    def work(self, desk: Desk, appointment: Appointment) -> Work:
        return _Probing(self.options)
