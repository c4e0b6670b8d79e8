"""What a passive observer learns from a capture."""

from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Content, distributions
from zerortt.analysis.figures import COLOURS, plot_cdf, time_axis
from zerortt.analysis.published import cited_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run
from zerortt.units import counted


def linked_chains(reader: FrameReader, run: Run) -> Content:
    links = reader.frame(run, "links", "mechanism", "connections", "duration_s", "client_addresses")
    if links.empty:
        raise NoData("no two connections of the capture can be linked")
    groups = links.assign(moved=links["client_addresses"] > 1).groupby("mechanism", as_index=False)
    table = groups.agg(
        chains=("connections", "size"),
        connections=("connections", "sum"),
        across_addresses=("moved", "sum"),
        median_s=("duration_s", "median"),
        longest_s=("duration_s", "max"),
    )
    data = distributions({str(name): own["duration_s"] for name, own in groups}, "duration_s")

    def draw(axes: Axes) -> None:
        right_s = max(2 * data["duration_s"].max(), 10)
        plot_cdf(axes, data, "duration_s", 0.05, right_s)
        time_axis(axes, 0.05, right_s)
        axes.set(xlabel="From a chain's first connection to its last", ylabel="Chains (%)")

    notes = (
        f"Of {counted(run.targets, 'connection')}. No chain is longer than the capture. A TFO cookie belongs to an "
        "address, and so to everyone behind it. “combined” chains take several mechanisms, and repeat their "
        "connections."
    )
    return Content(table, draw, notes, data)


def server_configs(reader: FrameReader, run: Run) -> Content:
    found = reader.frame(run, "server_configs", "server", "ttl_s", "expires_in_s", "turnover_s")
    if found.empty:
        raise NoData("the capture has no server config of Google QUIC")
    ours = {
        "Time to live": found["ttl_s"].astype(float).fillna(found["expires_in_s"]).dropna() / 3600,
        "Turnover": found["turnover_s"].dropna() / 3600,
    }
    rows: list[tuple[str, int | None, float | None, float]] = [
        (name, len(hours), hours.min(), hours.max()) for name, hours in ours.items()
    ]
    for name in ("Google STTL", "other STTL"):
        rows.append((f"Sy 2019, {name}", None, *(cited_value("sy-text-sttl", name, x) for x in ("minimum", "maximum"))))  # type: ignore[arg-type]
    rows.append(("Sy 2019, turnover", None, None, cited_value("sy-text-sttl", "server config turnover")))
    table = pd.DataFrame(rows, columns=["series", "configs", "minimum_h", "maximum_h"]).astype({"configs": "Int64"})

    notes = (
        "The time to live is STTL, or in older versions the time to EXPY. Turnover runs between the first sights of a "
        "server's successive configs, so it takes a long capture with many handshakes."
    )
    content, for_paper = (
        Content(each, partial(_draw_ranges, each), notes, found, height=1.15 + 0.15 * len(each))
        for each in (table, table.head(len(ours)))
    )
    return replace(content, for_paper=for_paper)


def _draw_ranges(table: pd.DataFrame, axes: Axes) -> None:
    for at, (_, count, low, high) in enumerate(table.itertuples(index=False)):
        axes.plot([low, high], [at, at], "o-", color="#999999" if pd.isna(count) else COLOURS[0])
    axes.set_yticks(range(len(table)), list(table["series"]))
    right = 2 * max([0.5, *table["maximum_h"].dropna()])
    axes.set(xscale="symlog", xlim=(0, right), xlabel="Hours", ylim=(len(table) - 0.5, -0.5))
    ticks = [tick for tick in (0, 1, 10, 100, 1000, 10_000) if tick <= right]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
