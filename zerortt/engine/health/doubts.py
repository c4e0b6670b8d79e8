"""Signs that a run's failures are ours and not its hosts'."""

from collections.abc import Iterator
from dataclasses import dataclass

from zerortt.model import Status
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run

_LOCAL_ERROR_SHARE, _HANDFUL, _MANY = 0.01, 10, 100


@dataclass(frozen=True, slots=True)
class Judged:
    """The tables in which failures on our side count against a run."""

    tables: tuple[str, ...]
    without_tfo: bool = False


def doubts_about(store: StoreReader, run: Run, judged: Judged, since: float, *, over: bool) -> Iterator[str]:
    for table in judged.tables:
        others = " AND mechanism != 'tfo'" if judged.without_tfo else ""
        query = f"SELECT status, detail, count(*) FROM {table} WHERE run = ? AND time >= ?{others} GROUP BY 1, 2"
        counts = store.fetch(f"{query} ORDER BY 3 DESC", run.run, since)
        ours = [(detail, count) for status, detail, count in counts if status == Status.LOCAL_ERROR]
        if (failed := sum(count for _, count in ours)) > _LOCAL_ERROR_SHARE * (total := sum(row[2] for row in counts)):
            yield f"{failed} of {total} {table} rows failed on our side, most with: {ours[0][0]}"
    if over and "lifetimes" in run.tables:  # A delay that was missed leaves no row in `presentations`.
        query = "SELECT count(*), total(status = ?) FROM lifetimes WHERE run = ? AND accepted_s NOTNULL"
        [(total, open_ends)] = store.fetch(query, Status.LOCAL_ERROR, run.run)
        if open_ends > max(_LOCAL_ERROR_SHARE * total, _HANDFUL):
            yield f"{open_ends:,.0f} of {total:,} lifetimes were left open through a fault on our side"
    for table in {"dns", "resolver"} & set(judged.tables):  # Without TCP the run has no control hosts of its own.
        latest = store.fetch(f"SELECT status FROM {table} WHERE run = ? ORDER BY time DESC LIMIT {_MANY}", run.run)
        if latest == [(Status.TIMEOUT,)] * _MANY:
            yield f"the last {_MANY} {table} rows all timed out, as in an outage: --controls would tell"
    if over and run.rounds > 1 and judged.tables:
        met = f"SELECT target FROM {judged.tables[0]} WHERE run = ?1"
        [(never,)] = store.fetch(f"SELECT count(*) FROM hosts WHERE run = ?1 AND target NOT IN ({met})", run.run)
        if never > _LOCAL_ERROR_SHARE * run.targets:
            yield f"{never:,} of {run.targets:,} targets missed every round"
    attempts = "SELECT 1 FROM attempts WHERE run = ? AND status != ? LIMIT 1"
    made, answered = (store.fetch(attempts, run.run, status) for status in ("", Status.TIMEOUT))
    if over and run.targets >= _MANY and made and not answered:
        yield "not one connection was answered: check the network with zerortt doctor"
