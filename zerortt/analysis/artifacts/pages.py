"""The handshakes, depth and trust groups of page loads, and what resumption across hosts would save them."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis import inputs
from zerortt.analysis.artifacts.base import Content, distributions, marked_shares, sentences
from zerortt.analysis.figures import MARKERS, bar_chart, has_overlay, line_style, plot_cdf, plot_published
from zerortt.analysis.intervals import bootstrap, ratio
from zerortt.analysis.models.pageloads import MAX_PAIRS, POLICIES
from zerortt.analysis.pageset import PageSet, page_set
from zerortt.analysis.published import cited_value, published, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.analysis.tiers import ALL, TIERS
from zerortt.store.tables import Run

COMMAND = "zerortt crawl LIST, or zerortt import pages FILE"

_CUT = 25
_MARK = re.compile(r"(?P<what>.+) (?P<sign>[<>]?=|>) (?P<number>\d+)")
_SIGNS = {"=": operator.eq, "<=": operator.le, ">=": operator.ge, ">": operator.gt}
_GROUP_COLUMNS = {"groups", "certificate_groups", "group_depth", "root_group_size"}
_CAVEATS = {
    "depth": "whose recording does not settle the depth",
    "depth_onload": "whose recording does not settle the depth or has no load event",
    "depth_onload_at_least": "whose recording has no load event",
    "group_depth": "without a settled depth or any evidence of trust",
}
_LOWER_BOUNDS = {"depth": "depth_at_least", "depth_onload": "depth_onload_at_least"}
_BOUND = (
    "The depths are lower bounds: a host whose cause is not recorded hangs as near the root as it can. So the share of "
    "shallow sites may be too high."
)

_THEIRS = dict(zip(POLICIES, ("no resumption", "same-host resumption", "cross-host resumption"), strict=True))
_GROUPINGS = {"certificates": "certificate_groups", "resumption": "resumption_groups", "union": "groups"}
_ESTIMATE = ("mean", "ci_low", "ci_high", "published")
_MEAN_BARS = {"mean": "These pages", "published": "Sy 2019"}


def sites_with(reader: FrameReader, run: Run, *columns: str) -> tuple[PageSet, pd.DataFrame, str]:
    """Return the pages, the figures of the sites that have all these columns, and a note on who is left out."""
    pages = reader.derived(page_set, run)
    frame = pages.figures.dropna(subset=list(columns))
    lack = _CAVEATS.get(columns[-1], "without any evidence of trust")
    if not all(inputs.is_representative(pages, column) for column in columns):
        raise NoData(f"there are too many sites {lack}")
    notes = pages.exclusions
    if dropped := len(pages.sites) - len(frame):
        notes += f" Of those, {dropped:,} {lack} are left out too."
    if "depth" in columns:
        notes = sentences(notes, inputs.depth_bound_note(pages))
    if _GROUP_COLUMNS.intersection(columns):
        notes += (
            f" Of their {int(frame['hosts'].sum()):,} hosts, {int(frame['hosts_with_certificate'].sum()):,} have a "
            f"known certificate and {int(frame['hosts_tested'].sum()):,} were tested for shared state; missing "
            "evidence leaves a host alone."
        )
    return pages, frame, notes


@dataclass(frozen=True, slots=True)
class _Counts:
    """A distribution of sites over a count. `series` maps each label to its column and the study's name for it."""

    id: str
    series: Mapping[str, tuple[str, str]]
    axis: str
    notes: str
    cumulative: bool = False
    offset: int = 0  # our count minus the study's, which may leave out the root

    def __call__(self, reader: FrameReader, run: Run) -> Content:
        columns = [column for column, _ in self.series.values()]
        if set(columns) <= _LOWER_BOUNDS.keys():
            pages = reader.derived(page_set, run)
            if not all(inputs.is_representative(pages, column) for column in columns):
                return self._lower_bounds(reader, run)
        pages, frame, notes = sites_with(reader, run, *columns)
        values = {label: frame[column].astype(float) for label, (column, _) in self.series.items()}
        data = distributions(values, "number")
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
        evidence = pages.evidence if _GROUP_COLUMNS & set(columns) else ()
        return Content(table, draw, f"{self.notes} Means: {means}. {notes}", data, evidence)

    def _lower_bounds(self, reader: FrameReader, run: Run) -> Content:
        series = {f"{label}, at least": (_LOWER_BOUNDS[own], theirs) for label, (own, theirs) in self.series.items()}
        bounded = replace(self, series=series, axis=f"{self.axis}, at least", notes=f"{self.notes} {_BOUND}")
        return replace(bounded(reader, run), caveat=_BOUND)

    def _draw(self, data: pd.DataFrame, table: pd.DataFrame, marks: Mapping[str, re.Match[str]], axes: Axes) -> None:
        points: dict[str, list[tuple[float, float]]] = {}
        for row in table.dropna(subset="published_pct").to_dict("records") if has_overlay(axes) else ():
            sign, number = marks[row["mark"]]["sign"], int(marks[row["mark"]]["number"]) + self.offset
            if sign == ("<=" if self.cumulative else "=") or (sign, number) == ("=", 1):
                points.setdefault(row["series"], []).append((number, row["published_pct"]))
        right = int(min(max(data["number"].max(), 8, *(x for found in points.values() for x, _ in found)), _CUT))
        if self.cumulative:
            plot_cdf(axes, data, "number", 0.5, right + 0.5)
        else:
            for index, (label, rows) in enumerate(data.groupby("series", sort=False)):
                shares = rows.set_index("number")["share_pct"].reindex(range(1, right + 1), fill_value=0)
                style = {"marker": MARKERS[index], "markersize": 3, "linewidth": 0.7, **line_style(index)}
                needs_label = len(self.series) > 1 or has_overlay(axes)
                axes.plot(shares.index, shares, label=label if needs_label else "", clip_on=False, **style)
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

handshakes = _Counts(
    "sy-fig-5.2", {"Default": ("hosts", _SITES)}, "Full handshakes", "One for each host that answered over TLS."
)
depths = _Counts("sy-fig-5.3", {"Default": ("depth", _SITES)}, "Handshakes in a row", _DEPTH)
depths_at_onload = _Counts(
    "turbotls-fig-12",
    {"Whole load": ("depth", ""), "Up to onload": ("depth_onload", "")},
    "Handshakes in a row",
    f"{_DEPTH} Aguilar-Melchor et al. (TurboTLS) count only the requests that begin before the load event.",
)
root_groups = _Counts(
    "sy-fig-5.4",
    {"Union": ("root_group_size", _SITES)},
    "Hosts in the root's group",
    "The group of the first TLS host, by certificates and resumption together.",
    offset=1,
)
cross_host_handshakes = _Counts(
    "sy-fig-5.5", {"Default": ("hosts", "default"), "Cross-host": ("groups", "cross-host")}, "Full handshakes", _PAYER
)
cross_host_depths = _Counts(
    "sy-fig-5.6",
    {"Default": ("depth", "default"), "Cross-host": ("group_depth", "cross-host")},
    "Full handshakes in a row",
    _PAYER,
)
retries = _Counts(
    "sy-fig-7.3",
    {"Default": ("hosts", "default"), "Shared": ("groups", "shared validation")},
    "Handshakes with a Retry",
    _RETRY,
    cumulative=True,
)
retries_in_a_row = _Counts(
    "sy-fig-7.4",
    {"Default": ("depth", "default"), "Shared": ("group_depth", "shared validation")},
    "Handshakes with a Retry in a row",
    _RETRY,
    cumulative=True,
)


def mean_group_sizes(reader: FrameReader, run: Run) -> Content:
    pages, frame, notes = sites_with(reader, run, "groups")
    rows = []
    for name, column in _GROUPINGS.items():
        known = frame.dropna(subset=column) if inputs.is_representative(pages, column) else frame[:0]
        size = bootstrap(ratio, known["hosts"], known[column])
        theirs = cited_value("sy-tab-5.3", "mean group size", name)
        rows.append((name, len(known), known[column].astype(float).mean(), *size, theirs))
    table = pd.DataFrame(rows, columns=["trust_from", "sites", "groups_per_site", *_ESTIMATE])
    draw = bar_chart(table, "trust_from", _MEAN_BARS, "Mean hosts in a trust group", digits=2)
    return Content(table, draw, f"Hosts per site divided by groups per site. {notes}", other_runs=pages.evidence)


def _by_policy(
    artifact: str, series: str, columns: tuple[str, str], axis: str, reader: FrameReader, run: Run
) -> Content:
    pages, frame, notes = sites_with(reader, run, *columns)
    rows = []
    for policy, theirs in _THEIRS.items():
        estimate = bootstrap(np.mean, frame[columns[policy == "cross-host"]])
        rows.append((policy, len(frame), *estimate, cited_value(artifact, series, theirs)))
    table = pd.DataFrame(rows, columns=["resumption", "sites", *_ESTIMATE])
    about = "A first visit, on which same-host resumption has nothing to resume."
    draw = bar_chart(table, "resumption", _MEAN_BARS, axis, digits=2)
    return Content(table, draw, f"{about} {notes}", other_runs=pages.evidence)


mean_handshakes = partial(_by_policy, "sy-tab-5.4", "mean full handshakes", ("hosts", "groups"), "Mean full handshakes")
mean_depths = partial(
    _by_policy,
    "sy-tab-5.5",
    "mean longest path of full handshakes",
    ("depth", "group_depth"),
    "Mean full handshakes in a row",
)


def two_sites(reader: FrameReader, run: Run) -> Content:
    pages, frame, notes = sites_with(reader, run, "certificate_groups")
    last_rank = max(site.page.rank or 0 for site in pages.sites) if run.ranking in ("ranked", "position") else 0
    tiers: dict[str, int | None] = {
        name: TIERS[name] for name in ("Top 100", "Top 1K") if TIERS[name] <= min(run.listed, 1.25 * last_rank)
    }
    if not tiers or run.listed > max(size or 0 for size in tiers.values()):
        tiers[ALL] = None
    rows = []
    for tier, size in tiers.items():
        pairs = inputs.pairs_of(pages, size)
        for policy, theirs in _THEIRS.items() if len(pairs) else ():
            # Pairs share sites, so the sites are resampled. A site's deviation is doubled, as a pair has two ends.
            each = pd.concat(pairs.groupby(end)[policy].mean() for end in ("first", "second")).groupby(level=0).mean()
            mean = pairs[policy].mean()
            _, low, high = bootstrap(np.mean, mean + 2 * (each - each.mean()))
            value = published_value("sy-tab-5.6", theirs, "Top 1K" if tier == ALL else tier)
            rows.append((tier, policy, len(pairs), mean, low, high, value))
    if not rows:
        raise NoData(f"it takes two sites with known certificates, and there are {len(frame)}")
    table = pd.DataFrame(rows, columns=["sites", "resumption", "pairs", *_ESTIMATE])
    labelled = table.assign(label=table["resumption"] + (", " + table["sites"] if len(tiers) > 1 else ""))
    about = (
        f"Every ordered pair of different sites, or a seeded sample of {MAX_PAIRS:,}; trust by certificates alone. "
        f"Beside “{ALL}” stands the study's Top 1K."
    )
    draw = bar_chart(labelled, "label", _MEAN_BARS, "Mean full handshakes for two sites", digits=2)
    return Content(table, draw, f"{about} {notes}", other_runs=pages.evidence)


def savings(reader: FrameReader, run: Run) -> Content:
    pages, frame, notes = sites_with(reader, run, "hosts", "groups")
    costs, deep = inputs.published_costs(), frame.dropna(subset=["depth", "group_depth"])
    deep = deep if inputs.is_representative(pages, "group_depth") else deep[:0]
    cpu, delay = 1 - costs.cpu_resumed_ms / costs.cpu_full_ms, 1 - costs.resumed_ms / costs.full_ms
    parts = (
        ("full handshakes", frame["hosts"], frame["groups"], 1, ("full handshakes converted", "")),
        ("CPU time at Sy's costs", frame["hosts"], frame["groups"], cpu, ("CPU saved per peer", "")),
        ("delay at Sy's costs", deep["depth"], deep["group_depth"], delay, ("time saved", "RTT 0.3 ms")),
    )
    rows = []
    for name, before, after, share, theirs in parts:
        estimate = bootstrap(ratio, 100 * share * (before - after), before)
        rows.append((name, len(before), *estimate, cited_value("sy-text-savings", *theirs, "%")))
    table = pd.DataFrame(rows, columns=["saved", "sites", "share_pct", "ci_low_pct", "ci_high_pct", "published_pct"])
    labels = {"share_pct": "These pages", "published_pct": "Sy 2019"}
    draw = bar_chart(table, "saved", labels, "Saved by cross-host resumption (%)")
    about = (
        f"With the study's costs: a full handshake takes {costs.cpu_full_ms:g} ms of CPU and {costs.full_ms} ms in "
        f"all, a resumed one {costs.cpu_resumed_ms:g} and {costs.resumed_ms} ms. The delay holds only at next to no "
        "round-trip time; zerortt simulate pages --rtt gives it for others."
    )
    caveat = "The savings are a model's, from these pages and Sy's published costs of a handshake."
    return Content(table, draw, f"{about} {notes}", other_runs=pages.evidence, caveat=caveat)
