"""The tiers of a ranked list, such as the Top 1K, and the two denominators of the report's shares."""

import math

from zerortt.analysis.intervals import percent, wilson
from zerortt.model import Ranking
from zerortt.store.reader import StoreReader
from zerortt.store.studytables import RoundList
from zerortt.store.tables import Run
from zerortt.store.tallies import Tally, rank_counts

TIERS = {"Top 10": 10, "Top 100": 100, "Top 1K": 1000, "Top 10K": 10**4, "Top 100K": 10**5, "Top 1M": 10**6}
ALL = "All"

# Real lists lack a few rows. A tier that lacks more than this is some other population.
_COVERAGE = 0.8


def covered_tiers(store: StoreReader, run: Run) -> dict[str, int | None]:
    """Return the last rank of each tier that the run's list covers, and then `ALL` if the list goes on beyond them."""
    targets, last, counts = rank_counts(store, run.run, list(TIERS.values()))
    if not targets or run.ranking == Ranking.UNRANKED:
        return {ALL: None}
    first = next(
        iter(list(store.records(RoundList, run.run))), None
    )  # Hosts that left a refreshed list keep their rows.
    targets_per_host = first.targets / first.listed if first else targets / run.listed
    covered = {
        name: size
        for (name, size), within in zip(TIERS.items(), counts, strict=True)
        if size <= last + math.ceil(1 / targets_per_host) - 1 + size // 100
        and within >= max(_COVERAGE * size * targets_per_host, 1)
    }
    return {**covered, ALL: None} if last > max(covered.values(), default=-1) else {**covered}


def share(counts: Tally) -> dict[str, float]:
    """Return counts with their shares. Nulls count in `of_all_pct` and its interval, not in `of_answered_pct`."""
    answered = counts.yes + counts.no
    measured = sum(counts) if answered else 0  # a share of nothing but nulls is not 0%
    low, high = wilson(counts.yes, measured)
    return {
        "targets": sum(counts),
        **counts._asdict(),
        "of_all_pct": percent(counts.yes, measured),
        "ci_low_pct": low,
        "ci_high_pct": high,
        "of_answered_pct": percent(counts.yes, answered),
    }
