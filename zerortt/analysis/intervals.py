"""95% confidence intervals. They reflect the size of a sample, never how it was chosen."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_Z95 = 1.959964
_RESAMPLES = 1000


def percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else math.nan


def wilson(yes: int, total: int) -> tuple[float, float]:
    """Return Wilson's score interval for a share, in percent."""
    if not total:
        return math.nan, math.nan
    centre = yes + _Z95**2 / 2
    spread = _Z95 * math.sqrt(yes * (total - yes) / total + _Z95**2 / 4)
    return max(percent(centre - spread, total + _Z95**2), 0), min(percent(centre + spread, total + _Z95**2), 100)


def with_wilson(table: pd.DataFrame, count: str, of: str, after: str, upper: str | None = None) -> pd.DataFrame:
    """Insert the interval of a share behind the column `after`. A share known only as a range has an `upper` count."""
    table, at = table.copy(), list(table).index(after) + 1
    for side, (name, counts) in enumerate((("ci_low_pct", table[count]), ("ci_high_pct", table[upper or count]))):
        ends = [
            math.nan if pd.isna(n) else wilson(int(k), int(n))[side] for k, n in zip(counts, table[of], strict=True)
        ]
        table.insert(at + side, name, ends)
    return table


def paired_change(gained: int, lost: int, total: int) -> tuple[float, float]:
    """Return the interval for the change in a share among the same hosts, in points (Agresti and Min, 2005)."""
    up, down, n = gained + 0.5, lost + 0.5, total + 2
    spread = _Z95 * math.sqrt(up + down - (up - down) ** 2 / n)
    return max(percent(up - down - spread, n), -100), min(percent(up - down + spread, n), 100)


def bootstrap(statistic: Callable[..., Any], *columns: ArrayLike) -> tuple[float, float, float]:
    """Return the statistic of the columns, and its interval from seeded resamples of their rows."""
    arrays, rng = [np.asarray(column, float) for column in columns], np.random.default_rng(0)
    if (size := len(arrays[0])) < 2:
        return float(statistic(*arrays)) if size else math.nan, math.nan, math.nan
    draws = (rng.integers(size, size=size) for _ in range(_RESAMPLES))
    low, high = np.percentile([statistic(*(array[rows] for array in arrays)) for rows in draws], [2.5, 97.5])
    return float(statistic(*arrays)), float(low), float(high)


def median_interval(values: ArrayLike) -> tuple[float, float]:
    """Return the median's interval from order statistics, which assumes no distribution. NaN below six values."""
    ordered = np.sort(np.asarray(values, float))
    size, left_out, tail = len(ordered), -1, 0.0
    while left_out < size:
        k = left_out + 1
        tail += math.exp(math.lgamma(size + 1) - math.lgamma(k + 1) - math.lgamma(size - k + 1) - size * math.log(2))
        if tail > 0.025:
            break
        left_out = k
    return (float(ordered[left_out]), float(ordered[-1 - left_out])) if left_out >= 0 else (math.nan, math.nan)


def ratio(above: ArrayLike, below: ArrayLike) -> float:
    """Return the ratio of the two sums."""
    return percent(float(np.sum(above)), float(np.sum(below))) / 100
