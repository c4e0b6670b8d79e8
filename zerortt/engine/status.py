"""Where each run and campaign stands."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated as Doc

from zerortt.engine.pause import pause_file
from zerortt.store.locks import is_claimed
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Time
from zerortt.store.tables import Run


@dataclass(frozen=True, slots=True)
class RunStatus:
    run: Doc[int, "The run's number."]
    name: Doc[str | None, "Its name."]
    study: Doc[str, "Its study."]
    state: Doc[str, "`complete`, `running`, `paused`, `waiting` for a later round, `due`, or `interrupted`."]
    targets: Doc[int, "How many it has."]
    rounds: Doc[int, "How many are planned."]
    done: Doc[int, "Rounds that every target kept."]
    missed: Doc[int, "Rounds that some or all targets missed."]
    overran: Doc[int, "Rounds that outlasted their interval."]
    untrustworthy: Doc[int, "Rounds during which the control hosts failed, or the date was wrong."]
    due: Doc[int, "Targets that are due now."]
    next_due: Doc[Time | None, "When the next one is, or was."]


def statuses(store: StoreReader) -> Iterator[RunStatus]:
    for run in store.runs():
        [tallies] = store.fetch(
            "SELECT total(status = 'complete'), total(missed > 0), total(overran), total(trustworthy = 0)"
            " FROM rounds WHERE run = ?",
            run.run,
        )
        [(due, next_due)] = store.fetch(
            "SELECT total(coalesce(due, 0) <= ?1), min(coalesce(due, ?2)) FROM hosts WHERE run = ?3 AND NOT done",
            time.time(),
            run.started,
            run.run,
        )
        done, missed, overran, untrustworthy = map(int, tallies)
        state = _state(store, run, bool(due) or next_due is None)
        yield RunStatus(
            run.run,
            run.name,
            run.study,
            state,
            run.targets,
            run.rounds,
            done,
            missed,
            overran,
            untrustworthy,
            int(due),
            next_due,
        )


def _state(store: StoreReader, run: Run, is_due: bool) -> str:
    if run.complete:
        return "complete"
    if pause_file(store.path):
        return "paused"
    if is_claimed(store.path, f"run {run.run}"):
        return "running"
    return "interrupted" if not run.campaign else "due" if is_due else "waiting"
