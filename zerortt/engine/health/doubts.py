"""Signs in a run's rows that its failures are ours and not its hosts'."""

from collections.abc import Iterator

from zerortt.engine.study import AnyStudy, Judged, RunState
from zerortt.model import Status
from zerortt.store import runstats

TOLERATED_SHARE = 0.01
MANY = 100


def doubts_about(state: RunState, study: AnyStudy, judged: Judged, since: float, *, over: bool) -> Iterator[str]:
    """Yield the reasons to distrust the run's work from `since` on."""
    store, run = state.store, state.run
    for table in judged.tables:
        counts = runstats.outcomes(store, table, run.run, since, judged.ignored_mechanism)
        ours = [each for each in counts if each.status == Status.LOCAL_ERROR]
        failed, total = sum(each.rows for each in ours), sum(each.rows for each in counts)
        if failed > TOLERATED_SHARE * total:
            yield f"{failed} of {total} {table} rows failed on our side, most with: {ours[0].detail}"
    yield from study.doubts(state, over=over)
    if over and run.rounds > 1 and judged.tables:
        never = runstats.targets_without_rows(store, judged.tables[0], run.run)
        if never > TOLERATED_SHARE * run.targets:
            yield f"{never:,} of {run.targets:,} targets missed every round"
    if over and run.targets >= MANY and runstats.only_timeouts(store, run.run):
        yield "not one connection was answered: check the network with zerortt doctor"
