"""What a figure or table of the report consists of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import pandas as pd

from zerortt.analysis.figures import Draw
from zerortt.analysis.intervals import percent, with_wilson
from zerortt.analysis.results import FrameReader
from zerortt.store.tables import Run

Series = Mapping[str, "pd.Series[float]"]
# A mark is a condition for which a study publishes a share, such as “TTL < 60 s”.
Marks = Mapping[str, Callable[["pd.Series[float]"], "pd.Series[bool]"]]


@dataclass(frozen=True, slots=True)
class Content:
    """An artifact's content. `table` is shown and becomes LaTeX; `data`, by default the same, becomes the CSV.

    Its origin names the run that it was built from and `other_runs`, or with `from_others_alone` only those. `height`
    is in inches. `caveat` goes into every caption, for numbers that would otherwise pass for measured. `not_drawn` says
    which rows the figure leaves out, and `selection` which rows of `data` the table has. A paper's table loses the
    columns named `published…`; where that is not enough, `for_paper` is the content without published values.
    """

    table: pd.DataFrame
    draw: Draw
    notes: str
    data: pd.DataFrame | None = None
    other_runs: tuple[Run, ...] = ()
    height: float = 2.9
    from_others_alone: bool = False
    of_all_rounds: bool = False
    caveat: str = ""
    not_drawn: str = ""
    selection: str = ""
    for_paper: "Content | None" = None

    @property
    def not_tabulated(self) -> str:
        """A sentence that counts the table's rows, if they are only some of those in `data`."""
        if self.data is None or len(self.data) <= len(self.table) or list(self.data) != list(self.table):
            return ""
        which = f": {self.selection}" if self.selection else ""
        return f"The table has {len(self.table):,} of the CSV file's {len(self.data):,} rows{which}."


def first_drawn(most: int, total: int, things: str) -> str:
    """Return `not_drawn` for a figure that has room for `most` things."""
    return f"The figure has the first {most:,} of {total:,} {things}." if total > most else ""


def sentences(*texts: str) -> str:
    return " ".join(filter(None, texts))


@dataclass(frozen=True, slots=True)
class Artifact:
    """The definition of a figure or table. `command` tells users how to collect its data.

    `build` gets the default run of the first of `tables` that has the data. A formula has a `model`, which needs no
    run.
    """

    id: str
    title: str
    build: Callable[[FrameReader, Run], Content] | None = None
    model: Callable[[], Content] | None = None
    _: KW_ONLY
    tables: tuple[str, ...]
    command: str


def distributions(series: Series, x: str) -> pd.DataFrame:
    """Return each distinct value of each series, in the column `x`, with its count and its cumulative share."""
    parts = []
    for name, values in series.items():
        counts = values.dropna().value_counts().sort_index()
        total = int(counts.sum())
        cumulative = [percent(count, total) for count in counts.cumsum()]
        columns = {x: counts.index, "count": counts.to_numpy(), "of": total, "cumulative_pct": cumulative}
        parts.append(pd.DataFrame({"series": name, **columns}))
    return pd.concat(parts)


def share_table(rows: Iterable[Sequence[object]], *columns: str) -> pd.DataFrame:
    """Tabulate shares with intervals. A row has `columns`, ending in count and total, then the study's share."""
    table = pd.DataFrame(list(rows), columns=[*columns, "published_pct"]).astype({"published_pct": float})
    count, total = columns[-2:]
    table.insert(len(columns), "share_pct", list(map(percent, table[count], table[total])))
    return with_wilson(table, count, total, "share_pct")


def marked_shares(
    series: Series, marks: Marks, heading: str, cited: Callable[[str, str], float | None]
) -> pd.DataFrame:
    """Tabulate the share of each series that meets each mark. `cited` gives the study's share for the same two."""
    rows = (
        (name, mark, int(holds(values).sum()), len(values), cited(name, mark))
        for name, values in series.items()
        for mark, holds in marks.items()
    )
    return share_table(rows, "series", heading, "count", "of")
