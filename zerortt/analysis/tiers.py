"""Shares by tier of a ranked list, such as the Top 1K, with their denominators."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from zerortt.analysis.intervals import percent, wilson
from zerortt.analysis.results import FrameReader
from zerortt.model import Ranking
from zerortt.store.tables import Run

TIERS = {"Top 10": 10, "Top 100": 100, "Top 1K": 1000, "Top 10K": 10**4, "Top 100K": 10**5, "Top 1M": 10**6}
ALL = "All"

# Real lists lack a few rows. A tier that lacks more than this is some other population.
_COVERAGE = 0.8


@dataclass(frozen=True, slots=True)
class Tier:
    name: str
    family: int
    rows: pd.DataFrame


def tiers(reader: FrameReader, run: Run, frame: pd.DataFrame) -> Iterator[Tier]:
    """Split a frame with `rank` and `family` into the tiers that the list covers, and then the whole list.

    Address families are kept apart only if names were resolved in both.
    """
    ranks = reader.frame(run, "hosts", "rank")["rank"]
    first = next(iter(reader.lists_of(run)), None)  # Hosts that left a refreshed list keep their rows.
    targets_per_host = first.targets / first.listed if first else len(ranks) / run.listed
    covered = {
        name: size
        for name, size in TIERS.items()
        if run.ranking != Ranking.UNRANKED
        and size <= ranks.max() + math.ceil(1 / targets_per_host) - 1 + size // 100
        and (ranks <= size).sum() >= max(_COVERAGE * size * targets_per_host, 1)
    }
    both = run.options.get("ip") == "both"
    for family in (4, 6) if both else (int(run.options.get("ip", 4)),):
        rows = frame[frame["family"] == family] if both else frame
        for name, size in covered.items():
            yield Tier(name, family, rows[rows["rank"] <= size])
        if ranks.max() > max(covered.values(), default=-1):
            yield Tier(ALL, family, rows)


def share(verdicts: "pd.Series[bool]") -> dict[str, float]:
    """Count verdicts and give their shares. Nulls count in `of_all_pct` and its interval, not in `of_answered_pct`."""
    total, null, yes = len(verdicts), int(verdicts.isna().sum()), int(verdicts.sum())
    measured = total if null < total else 0  # a share of nothing but nulls is not 0%
    low, high = wilson(yes, measured)
    return {
        "targets": total,
        "yes": yes,
        "no": total - null - yes,
        "null": null,
        "of_all_pct": percent(yes, measured),
        "ci_low_pct": low,
        "ci_high_pct": high,
        "of_answered_pct": percent(yes, total - null),
    }
