"""The mean page load: its trust groups, and what resumption across hosts would save it."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis import inputs
from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.artifacts.pagecounts import COMMAND, GROUPS_COMMAND, sites_with
from zerortt.analysis.figures import plot_bars
from zerortt.analysis.intervals import bootstrap, ratio
from zerortt.analysis.models.pageloads import MAX_PAIRS, POLICIES
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.analysis.tiers import ALL, TIERS
from zerortt.store.tables import Run

_THEIRS = dict(zip(POLICIES, ("no resumption", "same-host resumption", "cross-host resumption"), strict=True))
_GROUPINGS = {"certificates": "certificate_groups", "resumption": "resumption_groups", "union": "groups"}
_ESTIMATE = ("mean", "ci_low", "ci_high", "published")


def _bars(table: pd.DataFrame, category: str, axis: str, axes: Axes) -> None:
    plot_bars(axes, table, category, {"mean": "These pages", "published": "Sy 2019"}, digits=2)
    axes.set_xlabel(axis)


def _group_sizes(reader: FrameReader, run: Run) -> Content:
    pages, frame, notes = sites_with(reader, run, "groups")
    rows = []
    for name, column in _GROUPINGS.items():
        known = frame.dropna(subset=column) if inputs.is_representative(pages, column) else frame[:0]
        size = bootstrap(ratio, known["hosts"], known[column])
        theirs = cited_value("sy-tab-5.3", "mean group size", name)
        rows.append((name, len(known), known[column].astype(float).mean(), *size, theirs))
    table = pd.DataFrame(rows, columns=["trust_from", "sites", "groups_per_site", *_ESTIMATE])
    draw = partial(_bars, table, "trust_from", "Mean hosts in a trust group")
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
    return Content(table, partial(_bars, table, "resumption", axis), f"{about} {notes}", other_runs=pages.evidence)


_handshakes = partial(_by_policy, "sy-tab-5.4", "mean full handshakes", ("hosts", "groups"), "Mean full handshakes")
_depths = partial(
    _by_policy,
    "sy-tab-5.5",
    "mean longest path of full handshakes",
    ("depth", "group_depth"),
    "Mean full handshakes in a row",
)


def _two_sites(reader: FrameReader, run: Run) -> Content:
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
    draw = partial(_bars, labelled, "label", "Mean full handshakes for two sites")
    return Content(table, draw, f"{about} {notes}", other_runs=pages.evidence)


def _savings(reader: FrameReader, run: Run) -> Content:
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

    def draw(axes: Axes) -> None:
        plot_bars(axes, table, "saved", {"share_pct": "These pages", "published_pct": "Sy 2019"})
        axes.set_xlabel("Saved by cross-host resumption (%)")

    about = (
        f"With the study's costs: a full handshake takes {costs.cpu_full_ms:g} ms of CPU and {costs.full_ms} ms in "
        f"all, a resumed one {costs.cpu_resumed_ms:g} and {costs.resumed_ms} ms. The delay holds only at next to no "
        "round-trip time; zerortt simulate pages --rtt gives it for others."
    )
    return Content(table, draw, f"{about} {notes}", other_runs=pages.evidence)


_PAGES = ("pages",)
GROUP_SIZES = Artifact("sy-tab-5.3", "Mean size of trust groups", _PAGES, GROUPS_COMMAND, _group_sizes)
HANDSHAKES = Artifact("sy-tab-5.4", "Mean full handshakes by kind of resumption", _PAGES, GROUPS_COMMAND, _handshakes)
DEPTHS = Artifact("sy-tab-5.5", "Mean depth by kind of resumption", _PAGES, GROUPS_COMMAND, _depths)
TWO_SITES = Artifact("sy-tab-5.6", "Full handshakes for two sites in turn", _PAGES, COMMAND, _two_sites)
SAVINGS = Artifact("sy-text-savings", "What cross-host resumption saves", _PAGES, GROUPS_COMMAND, _savings)
