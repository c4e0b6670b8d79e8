"""What a figure or table of the report consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.intervals import percent, with_wilson
from zerortt.analysis.results import FrameReader
from zerortt.store.tables import Run

Marks = Mapping[str, Callable[["pd.Series[float]"], "pd.Series[bool]"]]


class NoData(Exception):
    """The run holds nothing to draw. The message says why."""


@dataclass(frozen=True, slots=True)
class Built:
    """`table` is shown and becomes LaTeX. `data`, the numbers behind the figure, defaults to it.

    `other_runs` are named in its origin too, or alone if it is `from_others_alone`. `height` is in inches.
    """

    table: pd.DataFrame
    draw: Callable[[Axes], None]
    notes: str
    data: pd.DataFrame | None = None
    other_runs: tuple[Run, ...] = ()
    height: float = 2.9
    from_others_alone: bool = False
    of_all_rounds: bool = False


@dataclass(frozen=True, slots=True)
class Artifact:
    """It is built from the default run of the first of `tables` that has its data. `command` collects that data.

    One that is a formula has a `model` to show without any run.
    """

    id: str
    title: str
    tables: tuple[str, ...]
    command: str
    build: Callable[[FrameReader, Run], Built] | None = None
    model: Callable[[], Built] | None = None


def distribution(series: str, values: "pd.Series[float]", x: str) -> pd.DataFrame:
    """Each distinct value with its count and its cumulative share."""
    counts = values.dropna().value_counts().sort_index()
    total = int(counts.sum())
    cumulative = [percent(count, total) for count in counts.cumsum()]
    columns = {x: counts.index, "count": counts.to_numpy(), "of": total, "cumulative_pct": cumulative}
    return pd.DataFrame({"series": series, **columns})


def marked_shares(
    series: Mapping[str, "pd.Series[float]"], marks: Marks, heading: str, printed: Callable[[str, str], float | None]
) -> pd.DataFrame:
    """Our shares at the points for which a study prints one. `printed` takes the series and the mark."""
    counts = (
        (name, mark, int(holds(values).sum()), len(values))
        for name, values in series.items()
        for mark, holds in marks.items()
    )
    rows = [(name, mark, count, of, percent(count, of), printed(name, mark)) for name, mark, count, of in counts]
    table = pd.DataFrame(rows, columns=["series", heading, "count", "of", "share_pct", "published_pct"])
    return with_wilson(table.astype({"published_pct": float}), "count", "of", "share_pct")
