"""What encrypted DNS adds to a page's load time, across the testbed's link."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.artifacts.timed import link_note, lossless, split
from zerortt.analysis.figures import plot_bars, plot_boxes, plot_published
from zerortt.analysis.published import published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.analysis.samples import summary
from zerortt.store.tables import Run

_BASELINE = "doudp+h3"
_NAMES = {"doh+h3": "DoH + H3 1-RTT", "doq+h3": "DoQ + H3 1-RTT", "doq+h3-0rtt": "DoQ + H3 0-RTT"}
_AXIS = "Load time over that with DoUDP (%)"
_NOTES = (
    "Each load against the median of DoUDP + H3 1-RTT for its page and link, which the intervals take as exact. The "
    "pages are made up, and a script loads them without rendering, so round trips weigh more than in Sengupta et al.'s "
    "browser. For 0-RTT, the page's connection uses the ticket of the lookup's. RFC 8446 forbids early data under "
    "another ALPN, and both ends leave that check out. (CPU) marks cells in which a process, not the link, was the "
    "limit."
)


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


def _grid(reader: FrameReader, run: Run) -> Content:
    found = _increases(reader, run)
    table = summary(found, ["cell", "series"], "increase", "pct")
    wide = table.pivot_table("median_pct", "cell", "series", sort=False).reset_index()

    def draw(axes: Axes) -> None:
        plot_bars(axes, wide, "cell", {str(name): str(name) for name in wide.columns[1:]}, digits=0)
        low, high = table["median_pct"].min(), max(table["median_pct"].max(), 1)
        axes.set(xlabel=_AXIS, xlim=(low - 0.12 * (high - low) if low < 0 else 0, high + 0.12 * (high - min(low, 0))))

    return Content(table, draw, f"{_NOTES} {link_note(reader, run, found)}", height=1.4 + 0.3 * len(wide))


def _distributions(reader: FrameReader, run: Run) -> Content:
    found = _increases(reader, run)
    series = split(found.assign(label=found["cell"] + ": " + found["stack"]), "label", "increase")

    def draw(axes: Axes) -> None:
        plot_boxes(axes, series)
        axes.set_xlabel("Load time over DoUDP's (%)")

    table = summary(found, ["cell", "series"], "increase", "pct")
    data = found[["cell", "series", "done_ms", "increase"]]
    return Content(table, draw, f"{_NOTES} {link_note(reader, run, found)}", data, height=1.2 + 0.115 * len(series))


def _overall(reader: FrameReader, run: Run) -> Content:
    found = _increases(reader, run)
    medians = summary(found, ["cell", "series"], "increase", "pct")
    series = split(medians, "series", "median_pct")
    limited = found.drop_duplicates(["cell", "series"]).groupby("series")["limited"].sum()
    rows = []
    for name, own in series.items():
        theirs = (published_value("sengupta-plt", name, x) for x in ("median", "maximum"))
        rows.append((name, len(own), int(limited[name]), own.median(), own.max(), *theirs))
    columns = ["series", "cells", "cpu_limited_cells", "median_pct", "maximum_pct"]
    columns += ["published_median_pct", "published_maximum_pct"]
    table = pd.DataFrame(rows, columns=columns)

    def draw(axes: Axes) -> None:
        plot_boxes(axes, series)
        for what, marker in (("median", "o"), ("maximum", "^")):
            points = zip(table[f"published_{what}_pct"], range(len(table)), strict=True)
            plot_published(axes, points, f"Sengupta et al., {what}", marker)
        axes.set_xlabel(_AXIS)

    notes = f"The medians of each page and link. {_NOTES} {link_note(reader, run, found)}"
    return Content(table, draw, notes, medians, height=2.2)


ARTIFACTS = tuple(
    Artifact(name, title, ("page_times",), "zerortt testbed pageload", build)
    for name, title, build in (
        ("sengupta-plt-grid", "Added load time by page and link", _grid),
        ("sengupta-plt-dist", "Its distribution for each", _distributions),
        ("sengupta-plt", "Added load time overall", _overall),
    )
)
