"""How soon real hosts answer over each protocol, to the scanner and to a browser."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Content, first_drawn
from zerortt.analysis.artifacts.timed import curves, require_ok, split
from zerortt.analysis.figures import COLOURS, bar_chart, plot_boxes
from zerortt.analysis.published import published_value
from zerortt.analysis.results import FrameReader
from zerortt.analysis.samples import NOTE, summary, summary_with_mean
from zerortt.store.tables import Run

_MOST_DRAWN, _MOST_BOXES, _MOST_SHOWN = 3, 20, 200
_HEADER_BYTES = 300  # By Resource Timing, `transferSize` is the encoded body plus this.
_PHASES = {
    "Connection": ("connect_start_ms", "connect_end_ms"),
    "Request": ("request_start_ms", "response_start_ms"),
    "Response": ("response_start_ms", "response_end_ms"),
}
_THEIRS = "The published values are of three large sites, from a home network."


def _named(reader: FrameReader, run: Run, table: str, *columns: str) -> pd.DataFrame:
    """Read columns with `host` as a label, which gains the port or family where a host has several."""
    found = reader.frame(run, table, "host", "port", "family", "status", *columns)
    for column, sign in (("port", ":"), ("family", " IPv")):
        differs = found.groupby("host")[column].transform("nunique") > 1
        found["host"] = found["host"].mask(differs, found["host"] + sign + found[column].astype("string"))
    return require_ok(found, "answer")


def _scanned(column: str, what: str, reader: FrameReader, run: Run) -> Content:
    found = _named(reader, run, "timing", "protocol", "version", "retry", column)
    found[column] = found[column].where(found["status"] == "ok")
    # A failed handshake has no version or Retry, so it takes those of its host's other handshakes.
    usual = found.groupby(["host", "protocol"])[["version", "retry"]].transform("first")
    version, retry = (found[name].fillna(usual[name]) for name in ("version", "retry"))
    name = version.str.replace("TLSv", "TLS ").where(found["protocol"] != "quic", "QUIC " + version)
    found["protocol"] = name + retry.fillna(False).map({True: ", retried", False: ""})
    found = require_ok(found[found.groupby(["host", "protocol"])[column].transform("count") > 0], "answer")
    drawn = found[found["host"].isin(found["host"].unique()[:_MOST_DRAWN])]
    series = split(drawn.assign(series=drawn["host"].str[-22:] + ", " + drawn["protocol"]), "series", column)
    table, (_, draw) = summary(found, ["host", "protocol"], column), curves(series, column, f"{what} (ms)")
    notes = (
        "Full handshakes, from opening the socket, without DNS. QUIC's client needs a few milliseconds more CPU. "
        f"{_THEIRS} {NOTE}"
    )
    shown, not_drawn = table.head(_MOST_SHOWN), first_drawn(_MOST_DRAWN, found["host"].nunique(), "hosts")
    return Content(shown, draw, notes, table, height=3.3, not_drawn=not_drawn, selection="the best-ranked")


def _browsed(column: str, what: str, reader: FrameReader, run: Run) -> Content:
    found = _named(reader, run, "navigations", "quic", column, "lookup_end_ms")
    found = found.assign(quic=found["quic"].map({True: "on", False: "off"}), ms=found[column] - found["lookup_end_ms"])
    table = summary_with_mean(found, ["host", "quic"], "ms")
    series = split(found.assign(series=found["host"].str[-28:] + ", QUIC " + found["quic"]), "series", "ms")

    def draw(axes: Axes) -> None:
        plot_boxes(axes, dict(sorted(series.items())[:_MOST_BOXES]))
        axes.set(xlabel=f"From the lookup's end to {what} (ms)", xlim=(0, None))

    notes = f"The document alone, each time in a fresh browser. {_THEIRS} {NOTE}"
    return Content(table, draw, notes, not_drawn=first_drawn(_MOST_BOXES, len(series), "series, by name"))


def document_sizes(reader: FrameReader, run: Run) -> Content:
    found = _named(reader, run, "navigations", "transfer_bytes").dropna(subset="transfer_bytes")
    body_bytes = require_ok(found, "size")["transfer_bytes"].astype(float) - _HEADER_BYTES
    sizes = (body_bytes / 1000).groupby(found["host"], sort=False)
    table = sizes.agg(loads="size", median_kb="median", least_kb="min", most_kb="max").reset_index()
    theirs = (published_value("gaminara-tab-4.1", "page size", host) for host in table["host"])
    table["published_kb"] = pd.Series(theirs, dtype=float)
    draw = bar_chart(table.assign(host=table["host"].str[-28:]), "host", {"median_kb": ""}, "Size of the document (kB)")
    notes = "The body of the document alone, compressed as it was sent. A kB is 1,000 bytes."
    return Content(table, draw, notes, height=1.3 + 0.2 * len(table))


def navigation_record(reader: FrameReader, run: Run) -> Content:
    times = ["lookup_end_ms", *dict.fromkeys(name for ends in _PHASES.values() for name in ends)]
    found = _named(reader, run, "navigations", "protocol", *times)
    first = found[found["status"] == "ok"].iloc[0]

    def draw(axes: Axes) -> None:
        for at, (start, end) in enumerate(_PHASES.values()):
            axes.barh(at, first[end] - first[start], 0.6, first[start], color=COLOURS[0])
        axes.set_yticks(range(len(_PHASES)), list(_PHASES))
        axes.set(xlabel="Since the navigation began (ms)", xlim=(0, None), ylim=(len(_PHASES) - 0.5, -0.5))

    table = pd.DataFrame({"event": [name[:-3].replace("_", " ") for name in times], "at_ms": list(first[times])})
    return Content(table, draw, f"The first load of {first['host']}, over {first['protocol']}.", height=1.7)


scanner_connect = partial(_scanned, "connect_ms", "Time to connect")
scanner_first_byte = partial(_scanned, "first_byte_ms", "Time to the first byte")
browser_last_byte = partial(_browsed, "response_end_ms", "the last byte")
browser_first_byte = partial(_browsed, "response_start_ms", "the first byte")
