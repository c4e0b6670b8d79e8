"""The values that the studies publish. They are shown beside a result and never enter one."""

from collections import defaultdict
from functools import cache
from pathlib import Path

import pandas as pd


@cache
def _all() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("published.csv"), dtype=str, keep_default_na=False)


def is_published(column: str) -> bool:
    """Whether a column of an artifact's table holds published values."""
    return column.startswith("published")


def published(artifact: str) -> pd.DataFrame:
    return _all()[_all()["artifact"] == artifact].drop(columns="artifact")


@cache
def _by_series() -> dict[tuple[str, str, str], list[tuple[str, str]]]:
    index = defaultdict(list)
    for artifact, series, x, unit, value in _all()[["artifact", "series", "x", "unit", "value"]].to_numpy():
        index[artifact, series, x].append((unit, value))
    return index


def published_value(artifact: str, series: str, x: str = "", unit: str | None = None) -> float | None:
    found = _by_series().get((artifact, series, x), ())
    return next((float(value) for its_unit, value in found if unit in (None, its_unit)), None)


def cited_value(artifact: str, series: str, x: str = "", unit: str | None = None) -> float:
    """Return a published value that is known to exist."""
    value = published_value(artifact, series, x, unit)
    assert value is not None, (artifact, series, x)
    return value
