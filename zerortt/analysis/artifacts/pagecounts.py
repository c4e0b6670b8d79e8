"""How sites are distributed over their handshakes, their depth and their trust groups."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis import inputs
from zerortt.analysis.artifacts.base import Artifact, Content, distribution, marked_shares
from zerortt.analysis.figures import MARKERS, line_style, plot_cdf, plot_published
from zerortt.analysis.pageset import PageSet, page_set
from zerortt.analysis.published import published, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run

COMMAND = "zerortt crawl LIST, or zerortt import pages FILE"
GROUPS_COMMAND = "zerortt crawl LIST, then zerortt sharing --within-pages"

_CUT = 25
_MARK = re.compile(r"(?P<what>.+) (?P<sign>[<>]?=|>) (?P<number>\d+)")
_SIGNS = {"=": operator.eq, "<=": operator.le, ">=": operator.ge, ">": operator.gt}
_GROUP_COLUMNS = {"groups", "certificate_groups", "group_depth", "root_group_size"}
_DEPTH_COLUMNS = {"depth", "depth_onload", "group_depth"}
_CAVEATS = {
    "depth": "whose recording does not settle the depth",
    "depth_onload": "whose recording does not settle the depth or has no load event",
    "group_depth": "without a settled depth or any evidence of trust",
}


def sites_with(reader: FrameReader, run: Run, *columns: str) -> tuple[PageSet, pd.DataFrame, str]:
    """Return the pages, the figures of the sites that have all these columns, and a note on who is left out."""
    pages = reader.derived(page_set, run)
    frame = pages.figures.dropna(subset=list(columns))
    lack = _CAVEATS.get(columns[-1], "without any evidence of trust")
    if not all(inputs.is_representative(pages, column) for column in columns):
        raise NoData(f"there are only sites {lack}")
    notes = pages.exclusions
    if dropped := len(pages.sites) - len(frame):
        notes += f" Of those, {dropped:,} {lack} are left out too."
    if _GROUP_COLUMNS.intersection(columns):
        notes += (
            f" Of their {int(frame['hosts'].sum()):,} hosts, {int(frame['hosts_with_certificate'].sum()):,} have a "
            f"known certificate and {int(frame['hosts_tested'].sum()):,} were tested for shared state; missing "
            "evidence leaves a host alone."
        )
    if _DEPTH_COLUMNS.intersection(columns) and (vague := sum(bool(s.page.by_referer) for s in pages.sites)):
        notes += f" {vague:,} sites have hosts placed by Referer alone, and may be deeper."
    return pages, frame, notes


@dataclass(frozen=True, slots=True)
class _Counts:
    """A distribution of sites over a count. `series` maps each label to its column and the study's name for it."""

    id: str
    title: str
    series: Mapping[str, tuple[str, str]]
    axis: str
    notes: str
    cumulative: bool = False
    offset: int = 0  # our count minus the study's, which may leave out the root

    @property
    def grouped(self) -> bool:
        return any(column in _GROUP_COLUMNS for column, _ in self.series.values())

    def artifact(self) -> Artifact:
        return Artifact(self.id, self.title, ("pages",), GROUPS_COMMAND if self.grouped else COMMAND, self._build)

    def _build(self, reader: FrameReader, run: Run) -> Content:
        pages, frame, notes = sites_with(reader, run, *(column for column, _ in self.series.values()))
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
        draw = partial(self._draw, data, table, marks)
        return Content(
            table, draw, f"{self.notes} Means: {means}. {notes}", data, pages.evidence if self.grouped else ()
        )

    def _draw(self, data: pd.DataFrame, table: pd.DataFrame, marks: Mapping[str, re.Match[str]], axes: Axes) -> None:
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
                legend = f"Sy 2019, {label.lower()}" if len(self.series) > 1 else "Sy 2019"
                plot_published(axes, points[label], legend, MARKERS[index])
        beyond = data["number"].max() > right
        share = "Cumulative share" if self.cumulative else "Share"
        axes.set_xlabel(self.axis + f", cut at {_CUT}" * bool(beyond))
        axes.set_ylabel(f"{share} of {int(data['of'].iloc[0]):,} sites (%)")
        axes.set(xlim=(0.5, right + 0.5), ylim=axes.get_ylim() if self.cumulative else (0, None))
        axes.locator_params(axis="x", integer=True)


_SITES = "share of sites"
_DEPTH = "Depth counts the TLS hosts on the longest route from the root, the root included."
_PAYER = "In each trust group the member nearest the root pays, and races between parallel connections are ignored."
_RETRY = f"Every server is taken to demand a Retry. {_PAYER}"

HANDSHAKES = _Counts(
    "sy-fig-5.2",
    "Full handshakes per site",
    {"Default": ("hosts", _SITES)},
    "Full handshakes",
    "One for each host that answered over TLS.",
).artifact()
DEPTH = _Counts(
    "sy-fig-5.3", "Depth of sites", {"Default": ("depth", _SITES)}, "Handshakes in a row", _DEPTH
).artifact()
DEPTH_AT_ONLOAD = _Counts(
    "turbotls-fig-12",
    "Depth up to the load event",
    {"Whole load": ("depth", ""), "Up to onload": ("depth_onload", "")},
    "Handshakes in a row",
    f"{_DEPTH} Aguilar-Melchor et al. (TurboTLS) count only the requests that begin before the load event.",
).artifact()
ROOT_GROUP = _Counts(
    "sy-fig-5.4",
    "Size of the root's trust group",
    {"Union": ("root_group_size", _SITES)},
    "Hosts in the root's group",
    "The group of the first TLS host, by certificates and resumption together.",
    offset=1,
).artifact()
FEWER_HANDSHAKES = _Counts(
    "sy-fig-5.5",
    "Full handshakes with cross-host resumption",
    {"Default": ("hosts", "default"), "Cross-host": ("groups", "cross-host")},
    "Full handshakes",
    _PAYER,
).artifact()
LESS_DEPTH = _Counts(
    "sy-fig-5.6",
    "Depth with cross-host resumption",
    {"Default": ("depth", "default"), "Cross-host": ("group_depth", "cross-host")},
    "Full handshakes in a row",
    _PAYER,
).artifact()
RETRIES = _Counts(
    "sy-fig-7.3",
    "Retries per site with shared address validation",
    {"Default": ("hosts", "default"), "Shared": ("groups", "shared validation")},
    "Handshakes with a Retry",
    _RETRY,
    cumulative=True,
).artifact()
RETRIES_IN_A_ROW = _Counts(
    "sy-fig-7.4",
    "Retries in a row with shared address validation",
    {"Default": ("depth", "default"), "Shared": ("group_depth", "shared validation")},
    "Handshakes with a Retry in a row",
    _RETRY,
    cumulative=True,
).artifact()
