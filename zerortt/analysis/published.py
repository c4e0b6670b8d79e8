"""The numbers that the studies print. They are an overlay and never enter a result."""

from functools import cache
from pathlib import Path

import pandas as pd


@cache
def _all() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("published.csv"), dtype=str, keep_default_na=False)


def published(artifact: str) -> pd.DataFrame:
    return _all()[_all()["artifact"] == artifact].drop(columns="artifact")


def printed(artifact: str, series: str, x: str = "", unit: str | None = None) -> float:
    """A value that is known to be there."""
    value = published_value(artifact, series, x, unit)
    assert value is not None, (artifact, series, x)
    return value


def published_value(artifact: str, series: str, x: str = "", unit: str | None = None) -> float | None:
    rows = published(artifact)
    rows = rows[(rows["series"] == series) & (rows["x"] == x) & ((rows["unit"] == unit) | (unit is None))]
    return float(rows["value"].iloc[0]) if len(rows) else None
