"""The scan: obtain at each host, and present there at once."""

import logging
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zerortt.model import Failure, Status
from zerortt.net.loop import run_blocking
from zerortt.scanners import runs
from zerortt.scanners.context import Context, build_context
from zerortt.scanners.engine import Step, run_steps
from zerortt.scanners.ledger import Ledger, Progress
from zerortt.scanners.options import ScanOptions
from zerortt.scanners.probes import PROBES
from zerortt.scanners.visit import Visit
from zerortt.store.tables import Run
from zerortt.store.writer import StoreWriter

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ScanWork:
    options: ScanOptions

    async def run(self, visit: Visit) -> None:
        for name in self.options.probes:
            probe, started = PROBES[name], time.time()
            try:
                if visit.failure and probe.needs_address:
                    rows = probe.unreached(visit.failure, self.options)
                else:
                    rows = await probe.run(visit, self.options)
            except Exception as error:  # A bug that one odd host brings out must not end a million-host run.
                _log.debug("the %s probe failed on %s", name, visit.place.host, exc_info=True)
                rows = probe.unreached(Failure(Status.LOCAL_ERROR, f"a bug in zerortt: {error!r}"), self.options)
            for row in rows:
                visit.keep(row, started)


def scan(
    lists: Sequence[str | Path], given: dict[str, Any], db: Path, *, resume: bool, progress: Progress
) -> runs.Result:
    """Start a run, or with `resume` finish the interrupted one. `given` holds only the options named."""
    run = runs.to_continue(db, "scan", lists, given, ScanOptions) if resume else None
    if run and run.complete:
        return runs.Result(run)
    options = ScanOptions.of(run.options if run else given)
    context = build_context(options)
    if "tfo" in options.probes and isinstance(context.tfo, Failure):
        _log.warning("TFO cannot be probed on this machine, so its verdicts are null: %s", context.tfo.detail)
    tables = tuple(dict.fromkeys(table for name in options.probes for table in PROBES[name].tables))
    with runs.opened(db, run, "scan", lists, options, context, tables) as (store, run):
        ledger = Ledger(store, run.run, run.targets, progress)
        run_blocking(lambda: ledger.keep_up_with(run_steps(context, _steps(store, run, options), ledger)))
        return runs.finish(store, run, _measurable(options, context))


async def _steps(store: StoreWriter, run: Run, options: ScanOptions) -> AsyncIterator[Step]:
    work = ScanWork(options)
    async for target in runs.pending(store, run):
        yield Step(run.run, target, work, options.www)


def _measurable(options: ScanOptions, context: Context) -> tuple[str, ...]:
    """A machine without TFO has been warned of, and spoils the run only if TFO is all of it."""
    if isinstance(context.tfo, Failure):
        return tuple(name for name in options.probes if name != "tfo") or options.probes
    return options.probes
