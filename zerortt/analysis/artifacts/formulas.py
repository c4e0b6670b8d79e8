"""What out-of-band tokens and QuicSocks would save, by their formulas."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis import inputs
from zerortt.analysis.artifacts.base import Content
from zerortt.analysis.artifacts.pages import COMMAND, sites_with
from zerortt.analysis.artifacts.timed import link_note, samples_of
from zerortt.analysis.figures import bar_chart, line_style
from zerortt.analysis.intervals import bootstrap
from zerortt.analysis.models.roundtrips import connection_ms, quicsocks_ms, quicsocks_savings
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run

_RTTS_MS = (0, 30, 60, 90, 150, 300)


def _tokens(depth: float, depth_low: float, depth_high: float, about: str) -> Content:
    processing_ms = cited_value("sy-fig-8.3", "processing time (input)")
    table = pd.DataFrame(
        {
            "RTT_ms": rtt,
            "default_ms": connection_ms(rtt, processing_ms, retry=True),
            "out_of_band_ms": connection_ms(rtt, processing_ms, retry=False),
            "saved_per_page_ms": rtt * depth,
            "ci_low": rtt * depth_low,
            "ci_high": rtt * depth_high,
            "published_ms": published_value("sy-fig-8.3", "time saved per page", f"RTT {rtt} ms"),
        }
        for rtt in _RTTS_MS
    )

    def draw(axes: Axes) -> None:
        labels = {"default_ms": "Connection with Retry", "out_of_band_ms": "With out-of-band token"}
        labels["saved_per_page_ms"] = f"Saved per page, depth {depth:.2f}"
        for index, (column, label) in enumerate(labels.items()):
            axes.plot(table["RTT_ms"], table[column], label=label, **line_style(index))
        axes.set(xlabel="Round-trip time (ms)", ylabel="Modelled delay (ms)", xlim=(0, _RTTS_MS[-1]), ylim=(0, None))

    notes = (
        f"A connection takes {processing_ms:g} ms of processing and one round trip, or two with a Retry. If every "
        f"server demands one, a page saves its depth in round trips. {about}"
    )
    caveat = f"The delays are a model's, with Sy's {processing_ms:g} ms of processing and a page depth of {depth:.2f}."
    return Content(table.dropna(axis="columns", how="all"), draw, notes, caveat=caveat)


def measured_tokens(reader: FrameReader, run: Run) -> Content:
    _, frame, notes = sites_with(reader, run, "depth")
    return _tokens(*bootstrap(np.mean, frame["depth"]), notes)


def published_tokens() -> Content:
    return _tokens(inputs.published_means().depth, np.nan, np.nan, f"The depth is the study's; {COMMAND} gives yours.")


def quicsocks() -> Content:
    dns_ms, server_ms, _ = inputs.PUBLISHED_RTTS_MS
    rows = [
        ("no", "RTT_DNS + RTT_direct", "RTT_DNS + RTT_Server"),
        ("yes", "RTT_DNS + 2 RTT_direct", "RTT_DNS + 2 RTT_Server"),
    ]

    def draw(axes: Axes) -> None:
        direct_ms = [0.0, 120.0]
        for index, (retry, side) in enumerate((retry, side) for retry in (False, True) for side in (0, 1)):
            delays = [quicsocks_ms(float(dns_ms), float(server_ms), each, retry=retry)[side] for each in direct_ms]
            label = ("Status quo", "QuicSocks")[side] + ", Retry" * retry
            axes.plot(direct_ms, delays, label=label, **line_style(index))
        axes.set_xlabel(f"RTT_direct (ms), at RTT_DNS = RTT_Server = {dns_ms} ms")
        axes.set(ylabel="Delay (ms)", xlim=(0, 120), ylim=(0, None))

    notes = (
        "RTT_DNS is from the client to its resolver, which is also the proxy, RTT_Server from there to the server, and "
        "RTT_direct from the client to the server."
    )
    return Content(pd.DataFrame(rows, columns=["retry", "status_quo", "QuicSocks"]), draw, notes)


def example() -> Content:
    table = quicsocks_savings(*inputs.PUBLISHED_RTTS_MS)
    table["retry"] = table["retry"].map({False: "no retry", True: "retry"})
    table["published_saved_ms"] = [cited_value("sy-tab-9.2", "time saved", retry, "ms") for retry in table["retry"]]
    labels = {"status_quo_ms": "Status quo", "quicsocks_ms": "QuicSocks"}
    draw = bar_chart(table, "retry", labels, "Delay (ms)", digits=0)
    notes = "At RTT_DNS = {}, RTT_Server = {} and RTT_direct = {} ms; zerortt simulate quicsocks takes other values."
    return Content(table, draw, notes.format(*inputs.PUBLISHED_RTTS_MS), height=2.2)


def measured_example(reader: FrameReader, run: Run) -> Content:
    model, found = example(), samples_of(reader, run)
    stacks = {"measured_status_quo_ms": ["dns+quic", "dns+quic-retry"], "measured_ms": ["quicsocks", "quicsocks-retry"]}
    is_plain = (found["loss_pct"] == 0) & found["down_mbit"].isna() & (found["rtt_ms"] == inputs.PUBLISHED_RTTS_MS[2])
    found = found[is_plain & found["stack"].isin([name for names in stacks.values() for name in names])]
    found = found[found.groupby(["key", "exchange"], sort=False).ngroup() == 0]
    medians = found.groupby("stack")["connect_ms"].median()
    table = model.table.rename(
        columns=lambda name: name if name in ("retry", "published_saved_ms") else f"model_{name}"
    )
    table = table.assign(**{column: medians.reindex(names).to_numpy() for column, names in stacks.items()})
    table["measured_saved_ms"] = table["measured_status_quo_ms"] - table["measured_ms"]
    if table["measured_saved_ms"].isna().all():
        raise NoData(f"the run has no QuicSocks at {inputs.PUBLISHED_RTTS_MS[2]} ms")
    labels = {"measured_status_quo_ms": "Status quo", "measured_ms": "QuicSocks"}
    labels |= {"model_status_quo_ms": "Status quo, model", "model_quicsocks_ms": "QuicSocks, model"}
    draw = bar_chart(table, "retry", labels, "Median time to connect (ms)", digits=0)
    return Content(table, draw, f"{model.notes} {link_note(reader, run, found)}", height=2.6)
