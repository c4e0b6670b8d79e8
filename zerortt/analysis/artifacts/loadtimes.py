"""What encrypted DNS adds to a page's load time, across the testbed's link."""

from operator import attrgetter
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Content
from zerortt.analysis.artifacts.timed import link_note, lossless, split
from zerortt.analysis.figures import bar_chart, plot_boxes, plot_published
from zerortt.analysis.published import published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.analysis.samples import summary
from zerortt.store.tables import Run

_BASELINE = "doudp+h3"
_NAMES = {"doh+h3": "DoH + H3 1-RTT", "doq+h3": "DoQ + H3 1-RTT", "doq+h3-0rtt": "DoQ + H3 0-RTT"}
_AXIS = "Load time over that with DoUDP (%)"
_METHOD = (
    "Each load against the median of DoUDP + H3 1-RTT for its page and link, which the intervals take as exact. The "
    "pages are made up."
)
_THEIR_METHOD = (
    "Sengupta et al. timed the lookup apart from the load of a real page, and emulated 0-RTT by importing a session "
    "into a patched Chromium. Here each load begins with its lookup."
)
_BY_SCRIPT = (
    "The script loads them without rendering, so round trips weigh more than in a browser. For 0-RTT, the page's "
    "connection uses the ticket of the lookup's. RFC 8446 forbids early data under another ALPN, and both ends leave "
    "that check out. (CPU) marks cells in which a process, not the link, was the limit."
)
_IN_BROWSER = (
    "A fresh Chromium loads each, from the navigation's start to the load event. It speaks UDP and DoH itself. A stock "
    "browser has no DoQ, so a stub beside it does that lookup. Nor can it take the stub's ticket, so only the script "
    "of zerortt testbed pageload has DoQ + H3 0-RTT."
)
_CLIENTS = {"testbed browser": ("Chromium", _IN_BROWSER), "testbed pageload": ("script", _BY_SCRIPT)}


def _runs(reader: FrameReader, run: Run) -> list[Run]:
    """Return the run and, unless the user chose it, the latest complete one with the other client."""
    others = [each for each in reader.store.runs() if each.study in _CLIENTS.keys() - {run.study} and each.complete]
    return [run] if reader.is_of_one_run else sorted([run, *others[-1:]], key=attrgetter("study"))


def _increases(reader: FrameReader, run: Run) -> pd.DataFrame:
    found = lossless(reader, run)
    cell = [found["link"], found["page"], found["key"], found["exchange"]]
    baseline = found["done_ms"].where(found["stack"] == _BASELINE).groupby(cell).transform("median")
    share = found["cpu_limited"].astype(float).groupby([*cell, found["stack"]]).transform("mean")
    limited = share.groupby(cell).transform("max") >= 0.5
    suite = found["variant"].str.replace(r"^\S+", "", regex=True)
    found = found.assign(
        increase=100 * (found["done_ms"] / baseline - 1),
        series=found["stack"].map(_NAMES),
        limited=limited,
        cell=found["link"] + ", " + found["page"] + suite + limited.map({True: " (CPU)", False: ""}),
    ).dropna(subset="series")
    if found["increase"].isna().all():
        raise NoData(f"the run has no encrypted lookup beside {_BASELINE}")
    return found


class _Loads(NamedTuple):
    """The increases of one or both clients. With both, each cell names its client, and `by` has that name."""

    increases: pd.DataFrame
    notes: str
    other_runs: tuple[Run, ...]


def _loads(reader: FrameReader, run: Run) -> _Loads:
    found = {}
    for each in _runs(reader, run):
        try:
            found[each.run] = each, _increases(reader, each)
        except NoData:
            if each == run:
                raise
    parts, notes = [], [_METHOD, _THEIR_METHOD]
    for each, own in found.values():
        client, about = _CLIENTS[each.study]
        by = f", {client}" * (len(found) > 1)
        parts.append(own.assign(by=by, cell=own["cell"] + by))
        notes += [about, link_note(reader, each, own)]
    others = tuple(each for each, _ in found.values() if each != run)
    return _Loads(pd.concat(parts, ignore_index=True), " ".join(notes), others)


def load_medians(reader: FrameReader, run: Run) -> Content:
    found, notes, others = reader.derived(_loads, run)
    table = summary(found, ["cell", "series"], "increase", "pct")
    wide = table.pivot_table("median_pct", "cell", "series", sort=False).reset_index()
    low, high = table["median_pct"].min(), max(table["median_pct"].max(), 1)
    xlim = low - 0.12 * (high - low) if low < 0 else 0, high + 0.12 * (high - min(low, 0))
    draw = bar_chart(wide, "cell", {name: name for name in wide.columns[1:]}, _AXIS, digits=0, xlim=xlim)
    return Content(table, draw, notes, other_runs=others, height=1.4 + 0.3 * len(wide))


def load_distributions(reader: FrameReader, run: Run) -> Content:
    found, notes, others = reader.derived(_loads, run)
    series = split(found.assign(label=found["cell"] + ": " + found["stack"]), "label", "increase")

    def draw(axes: Axes) -> None:
        plot_boxes(axes, series)
        axes.set_xlabel("Load time over DoUDP's (%)")

    table = summary(found, ["cell", "series"], "increase", "pct")
    data = found[["cell", "series", "done_ms", "increase"]]
    return Content(table, draw, notes, data, others, height=1.2 + 0.115 * len(series))


def load_overall(reader: FrameReader, run: Run) -> Content:
    found, notes, others = reader.derived(_loads, run)
    their_names = dict(zip(found["series"] + found["by"], found["series"], strict=True))
    found = found.assign(series=found["series"] + found["by"])
    medians = summary(found, ["cell", "series"], "increase", "pct")
    series = split(medians, "series", "median_pct")
    limited = found.drop_duplicates(["cell", "series"]).groupby("series")["limited"].sum()
    rows = []
    for name, own in series.items():
        theirs = (published_value("sengupta-plt", their_names[name], x) for x in ("median", "maximum"))
        rows.append((name, len(own), int(limited[name]), own.median(), own.max(), *theirs))
    columns = ["series", "cells", "cpu_limited_cells", "median_pct", "maximum_pct"]
    columns += ["published_median_pct", "published_maximum_pct"]
    table = pd.DataFrame(rows, columns=columns)
    if found["cpu_limited"].isna().all():
        table = table.drop(columns="cpu_limited_cells")

    def draw(axes: Axes) -> None:
        plot_boxes(axes, series)
        for what, marker in (("median", "o"), ("maximum", "^")):
            points = zip(table[f"published_{what}_pct"], range(len(table)), strict=True)
            plot_published(axes, points, f"Sengupta et al., {what}", marker)
        axes.set_xlabel(_AXIS)

    notes = f"The medians of each page and link. {notes}"
    return Content(table, draw, notes, medians, others, height=1.45 + 0.25 * len(series))
