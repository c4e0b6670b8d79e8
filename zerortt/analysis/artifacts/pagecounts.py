"""How sites are distributed over their handshakes, their depth and their trust groups."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis import inputs
from zerortt.analysis.artifacts.base import Artifact, Built, NoData, distribution, marked_shares
from zerortt.analysis.figures import MARKERS, line_style, plot_cdf, plot_published
from zerortt.analysis.pageset import PageSet, page_set
from zerortt.analysis.published import published, published_value
from zerortt.analysis.results import FrameReader
from zerortt.store.tables import Run

COMMAND = "zerortt crawl LIST, or zerortt import pages FILE"
GROUPS_COMMAND = "zerortt crawl LIST, then zerortt sharing --within-pages"

_CUT = 25
_MARK = re.compile(r"(?P<what>.+) (?P<sign>[<>]?=|>) (?P<number>\d+)")
_SIGNS = {"=": operator.eq, "<=": operator.le, ">=": operator.ge, ">": operator.gt}
_CAVEATS = {
    "depth": "whose recording does not settle the depth",
    "depth_onload": "whose recording does not settle the depth or has no load event",
    "group_depth": "without a settled depth or any evidence of trust",
}


def usable(reader: FrameReader, run: Run, *columns: str) -> tuple[PageSet, pd.DataFrame, str]:
    """The sites that have all of these figures, and the words for who they are."""
    pages = reader.derived(page_set, run)
    if not pages.sites:
        raise NoData(pages.exclusions.removesuffix("."))
    frame = pages.figures.dropna(subset=list(columns))
    lack = _CAVEATS.get(columns[-1], "without any evidence of trust")
    if not all(inputs.informative(pages, column) for column in columns):
        raise NoData(f"there are only sites {lack}")
    notes = pages.exclusions
    if dropped := len(pages.sites) - len(frame):
        notes += f" Of those, {dropped:,} {lack} are left out too."
    if any("group" in column for column in columns):
        notes += (
            f" Of their {int(frame['hosts'].sum()):,} hosts, {int(frame['hosts_with_certificate'].sum()):,} have a "
            f"known certificate and {int(frame['hosts_tested'].sum()):,} were tested for shared state; missing "
            "evidence leaves a host alone."
        )
    if any("depth" in column for column in columns) and (vague := sum(bool(s.page.by_referer) for s in pages.sites)):
        notes += f" {vague:,} sites have hosts placed by Referer alone, and may be deeper."
    return pages, frame, notes


@dataclass(frozen=True, slots=True)
class _Counts:
    """`series` gives each label's column and the name of the study's series."""

    id: str
    series: Mapping[str, tuple[str, str]]
    axis: str
    notes: str
    cumulative: bool = False
    offset: int = 0  # of the study's marks from our count

    def __call__(self, reader: FrameReader, run: Run) -> Built:
        pages, frame, notes = usable(reader, run, *(column for column, _ in self.series.values()))
        values = {label: frame[column].astype(float) for label, (column, _) in self.series.items()}
        data = pd.concat(distribution(label, found, "number") for label, found in values.items())
        data.insert(4, "share_pct", 100 * data["count"] / data["of"])
        theirs = published(self.id).query("unit == '%'")
        marks = {match[0]: match for x in theirs["x"] if (match := _MARK.fullmatch(x))}
        marks = marks or {x: match for x in ("path <= 2", "path <= 4") if (match := _MARK.fullmatch(x))}
        tests = {x: lambda n, m=m: _SIGNS[m["sign"]](n - self.offset, int(m["number"])) for x, m in marks.items()}
        table = marked_shares(
            values, tests, "mark", lambda name, x: published_value(self.id, self.series[name][1], x, "%")
        )
        means = "; ".join(f"{label.lower()} {found.mean():.2f}" for label, found in values.items())
        others = (
            pages.evidence if any("group" in column for column in frame if column in dict(self.series.values())) else ()
        )
        return Built(
            table,
            lambda axes: self._draw(axes, data, table, marks),
            f"{self.notes} Means: {means}. {notes}",
            data,
            others,
        )

    def _draw(self, axes: Axes, data: pd.DataFrame, table: pd.DataFrame, marks: Mapping[str, re.Match[str]]) -> None:
        points: dict[str, list[tuple[float, float]]] = {}
        for row in table.dropna(subset="published_pct").to_dict("records"):
            sign, number = marks[row["mark"]]["sign"], int(marks[row["mark"]]["number"]) + self.offset
            if sign == ("<=" if self.cumulative else "=") or (sign, number) == ("=", 1):
                points.setdefault(row["series"], []).append((number, row["published_pct"]))
        right = int(min(max(data["number"].max(), 8, *(x for found in points.values() for x, _ in found)), _CUT))
        if self.cumulative:
            plot_cdf(axes, data, "number", 0.5, right + 0.5)
        for index, (label, rows) in enumerate(data.groupby("series", sort=False)):
            shares = rows.set_index("number")["share_pct"].reindex(range(1, right + 1), fill_value=0)
            if not self.cumulative:
                style = {"marker": MARKERS[index], "markersize": 3, "linewidth": 0.7, **line_style(index)}
                axes.plot(shares.index, shares, label=label, clip_on=False, **style)
        for index, label in enumerate(self.series):
            if label in points:
                plot_published(
                    axes,
                    points[label],
                    f"Sy 2019, {label.lower()}" if len(self.series) > 1 else "Sy 2019",
                    MARKERS[index],
                )
        beyond = data["number"].max() > right
        share = "Cumulative share" if self.cumulative else "Share"
        axes.set(
            xlabel=self.axis + f", cut at {_CUT}" * bool(beyond),
            ylabel=f"{share} of {int(data['of'].iloc[0]):,} sites (%)",
        )
        axes.set(xlim=(0.5, right + 0.5), ylim=axes.get_ylim() if self.cumulative else (0, None))
        axes.locator_params(axis="x", integer=True)


def _artifact(title: str, counts: _Counts) -> Artifact:
    grouped = any("group" in column for column, _ in counts.series.values())
    return Artifact(counts.id, title, ("pages",), GROUPS_COMMAND if grouped else COMMAND, counts)


_SITES = "share of sites"
_DEPTH = "Depth counts the TLS hosts on the longest route from the root, the root included."
_PAYER = "In each trust group the member nearest the root pays, and races between parallel connections are ignored."
_RETRY = f"Every server is taken to demand a Retry. {_PAYER}"

HANDSHAKES = _artifact(
    "Full handshakes per site",
    _Counts(
        "sy-fig-5.2", {"Default": ("hosts", _SITES)}, "Full handshakes", "One for each host that answered over TLS."
    ),
)
DEPTH = _artifact(
    "Depth of sites", _Counts("sy-fig-5.3", {"Default": ("depth", _SITES)}, "Handshakes in a row", _DEPTH)
)
DEPTH_AT_ONLOAD = _artifact(
    "Depth up to the load event",
    _Counts(
        "turbotls-fig-12",
        {"Whole load": ("depth", ""), "Up to onload": ("depth_onload", "")},
        "Handshakes in a row",
        f"{_DEPTH} Aguilar-Melchor et al. (TurboTLS) count only the requests that begin before the load event.",
    ),
)
ROOT_GROUP = _artifact(
    "Size of the root's trust group",
    _Counts(
        "sy-fig-5.4",
        {"Union": ("root_group_size", _SITES)},
        "Hosts in the root's group",
        "The group of the first TLS host, by certificates and resumption together.",
        offset=1,
    ),
)
FEWER_HANDSHAKES = _artifact(
    "Full handshakes with cross-host resumption",
    _Counts(
        "sy-fig-5.5",
        {"Default": ("hosts", "default"), "Cross-host": ("groups", "cross-host")},
        "Full handshakes",
        _PAYER,
    ),
)
LESS_DEPTH = _artifact(
    "Depth with cross-host resumption",
    _Counts(
        "sy-fig-5.6",
        {"Default": ("depth", "default"), "Cross-host": ("group_depth", "cross-host")},
        "Full handshakes in a row",
        _PAYER,
    ),
)
RETRIES = _artifact(
    "Retries per site with shared address validation",
    _Counts(
        "sy-fig-7.3",
        {"Default": ("hosts", "default"), "Shared": ("groups", "shared validation")},
        "Handshakes with a Retry",
        _RETRY,
        cumulative=True,
    ),
)
RETRIES_IN_A_ROW = _artifact(
    "Retries in a row with shared address validation",
    _Counts(
        "sy-fig-7.4",
        {"Default": ("depth", "default"), "Shared": ("group_depth", "shared validation")},
        "Handshakes with a Retry in a row",
        _RETRY,
        cumulative=True,
    ),
)
