"""How long a file takes across the testbed's link."""

from dataclasses import replace
from functools import partial
from itertools import product

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Content, first_drawn
from zerortt.analysis.artifacts.timed import distinct_names, link_note, require_ok, samples_of, split
from zerortt.analysis.figures import COLOURS, HATCHES, PUBLISHED, plot_boxes, plot_published
from zerortt.analysis.published import published_value
from zerortt.analysis.results import FrameReader
from zerortt.analysis.samples import format_size, summary_with_mean, transfer_limits
from zerortt.store.tables import Run

_NAMES = {"tcp": "HTTP", "tls12": "TLS 1.2", "tls13": "TLS 1.3", "dtls12": "DTLS 1.2", "quic": "QUIC v1"}
_GRID = product((5, 100), (20, 200), (500 * 2**10, 5 * 2**20, 50 * 2**20))
_MOST_DRAWN, _MOST_IN_A_COLUMN = 40, 24
_NOTES = (
    "From the first packet to the last byte, with its checksum verified. DTLS sends each chunk once, without "
    "congestion control, and its time is that of the last chunk that arrived. A CPU-limited series says how fast its "
    "implementation is, not its protocol."
)


def _table(found: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return summary_with_mean(found, by, "done_ms").assign(**transfer_limits(found, by))


def _boxes(axes: Axes, found: pd.DataFrame, table: pd.DataFrame, value: str, most: int = _MOST_DRAWN) -> list[str]:
    """Draw the box plots, and return their labels."""
    series = dict(list(split(found, "label", value).items())[:most])
    limited = set(table.loc[table["cpu_limited"], "label"]) & set(series)
    labelled = {name + " (CPU)" * (name in limited): values for name, values in series.items()}
    plot_boxes(axes, labelled, hatched={f"{name} (CPU)" for name in limited})
    if limited:
        axes.fill([], [], facecolor=COLOURS[1], hatch=HATCHES[1], label="(CPU): limited by the CPU")
    return list(series)


def _cell(artifact: str, mbit: int, rtt_ms: int, size: int, reader: FrameReader, run: Run) -> Content:
    found = samples_of(reader, run)
    found = found[(found["down_mbit"] == mbit) & (found["rtt_ms"] == rtt_ms) & (found["size_bytes"] == size)]
    found = require_ok(found[(found["loss_pct"] == 0) & (found["up_mbit"] == mbit)], "such transfer without loss")
    exchange = found["exchange"].map(lambda name: " DHE" if name == "dhe" else " ECDHE", na_action="ignore")
    found = found.assign(series=found["stack"].map(_NAMES) + exchange.where(found["stack"].str.endswith("12"), ""))
    found["series"] = distinct_names(found, found["series"])
    found = found.assign(label=found["series"] + "\n" + found["implementation"], seconds=found["done_ms"] / 1000)
    table = _table(found, ["label", "series", "implementation"])
    x = f"{format_size(size).replace(' ', '')} {mbit} Mbit/s RTT {rtt_ms} ms"
    theirs = {
        label: published_value(artifact, f"{name} mean", x) for label, name in table[["label", "series"]].to_numpy()
    }
    table["published_mean_ms"] = 1000 * table["label"].map(theirs).astype(float)

    def draw(axes: Axes) -> None:
        labels = _boxes(axes, found, table, "seconds")
        if points := [(value, at) for at, label in enumerate(labels) if (value := theirs[label])]:
            plot_published(axes, points, "Gaminara 2022, mean")
        least_s = 8 * size / mbit / 1e6 + rtt_ms / 1000
        axes.axvline(least_s, color=PUBLISHED, linestyle=":", label="The least that the link allows")
        axes.set_xlabel("Download time (s)")

    notes = f"{_NOTES} Published QUIC times at 5 Mbit/s beat the link. {link_note(reader, run, found)}"
    not_drawn = first_drawn(_MOST_DRAWN, len(split(found, "label", "seconds")), "series")
    return Content(table.drop(columns="label"), draw, notes, not_drawn=not_drawn)


def every_transfer(reader: FrameReader, run: Run) -> Content:
    found = samples_of(reader, run)
    found = found.assign(
        label=found["link"] + ", " + found["load"] + ", " + found["variant"] + "\n" + found["implementation"],
        mbit=8 * (found["size_bytes"] - found["lost_bytes"].fillna(0)) / found["done_ms"] / 1000,
    )
    table = _table(found, ["label", "link", "load", "variant", "implementation"])

    def draw(most: int, axes: Axes) -> None:
        _boxes(axes, found, table, "mbit", most)
        axes.set(xlabel="Goodput (Mbit/s)", xlim=(0, None))

    shown = table.drop(columns="label").rename(columns={"variant": "stack"})
    notes, total = f"{_NOTES} {link_note(reader, run, found)}", len(split(found, "label", "mbit"))
    content, for_paper = (
        Content(
            shown,
            partial(draw, most),
            notes,
            height=1.4 + 0.24 * min(len(table), most),
            not_drawn=first_drawn(most, total, "series"),
        )
        for most in (_MOST_DRAWN, _MOST_IN_A_COLUMN)
    )
    return replace(content, for_paper=for_paper)


GAMINARA_FIGURES = tuple(
    Artifact(
        f"gaminara-fig-4.{number}",
        f"Downloading {format_size(size)} at {mbit} Mbit/s and {rtt_ms} ms",
        partial(_cell, f"gaminara-fig-4.{number}", mbit, rtt_ms, size),
        tables=("transfers",),
        command=f"zerortt testbed transfer --mbit {mbit} --rtt {rtt_ms} --sizes {format_size(size).replace(' ', '')}",
    )
    for number, (mbit, rtt_ms, size) in enumerate(_GRID, 16)
)
