"""Each proposed protocol beside its baseline: the saving predicted, the saving measured, and what an observer links."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Built, NoData
from zerortt.analysis.artifacts.timed import link_note, samples_of, some
from zerortt.analysis.figures import COLOURS, plot_bars
from zerortt.analysis.results import FrameReader
from zerortt.analysis.samples import savings
from zerortt.store.tables import Run

COMMAND = "zerortt testbed proposals"

_FAST_OPEN = {"tfo-tls13-0rtt": "TFO", "fop-tls13-0rtt": "TCP FOP"}
_BY_DESIGN = (
    *(
        (f"Across {what}", "linked", "separated by the context")
        for what in ("first parties", "private modes", "applications", "restarts")
    ),
    ("Across virtual hosts", "linked", "separated by the name"),
    ("Across client addresses", "not linked", "separated by the context"),
    ("For how long", "without limit", "until the cookie expires"),
)


def _savings(reader: FrameReader, run: Run) -> Built:
    found = samples_of(reader, run)
    table = savings(found)
    if table["measured_ms"].isna().all():
        raise NoData("the run has no good sample of both a proposal and its baseline")
    if (timed := table[table["rtt_ms"] > 0]).empty:
        raise NoData("no link has a delay, so there is no round trip to save")
    link = timed.sort_values("rtt_ms", ascending=False)["link"].value_counts(sort=False).idxmax()
    shown = table[table["link"] == link]

    def draw(axes: Axes) -> None:
        places, rtts = range(len(shown)), shown[["predicted_ms", "measured_ms"]].div(shown["rtt_ms"], axis="index")
        axes.barh(places, rtts["predicted_ms"], 0.6, color="#d0d0d0", label="Predicted")
        axes.plot(rtts["measured_ms"], places, "o", color=COLOURS[0], markersize=3, label="Measured")
        right = max(1.0, *rtts.max().dropna()) + 0.08
        for place, linked_by, share in zip(places, shown["linked_by"], shown["linked_pct"], strict=True):
            words = "no good\nsample" if pd.isna(share) else f"linked by\n{linked_by}" if linked_by else "not linked"
            axes.text(right, place, words, va="center", fontsize=5)
        axes.set_yticks(places, list(shown["stack"]), fontsize=6)
        axes.set(xlabel=f"Round trips saved, at {link}", ylim=(len(shown) - 0.5, -0.5), xlim=(None, right + 0.4))
        axes.grid(axis="y", visible=False)

    notes = (
        "A saving is the median difference in the time to the first byte, between samples of the baseline and of the "
        "stack that were taken together. “Linked” is the share of samples that showed an observer on the client's link "
        "a cookie, ticket or token that it had seen before; addresses and names link them regardless. A token from "
        "plain DNS ties the connection to its lookup. The resolver and the proxy are half an RTT away, but for "
        f"quicsocks-warm and quicsocks-cold on the client's machine. {link_note(reader, run, found)}"
    )
    return Built(table.drop(columns="rtt_ms"), draw, notes, table, height=max(2.2, 1.2 + 0.2 * len(shown)))


def _privacy(reader: FrameReader, run: Run) -> Built:
    found = samples_of(reader, run)
    found = some(found[found["stack"].isin(_FAST_OPEN)], "sample of TFO or TCP FOP")
    good = found[found["status"] == "ok"]
    is_linked = good["linked_by"].map(len) > 0
    data = is_linked.groupby(good["stack"].map(_FAST_OPEN).rename("protocol")).agg(linked="sum", samples="size")
    data = data.assign(linked_pct=100 * data["linked"] / data["samples"]).sort_index(ascending=False).reset_index()
    seen = {name: f"{linked} of {samples} linked" for name, linked, samples, _ in data.to_numpy()}
    rows = [("By an observer (measured)", *(seen.get(name, "not run") for name in _FAST_OPEN.values())), *_BY_DESIGN]

    def draw(axes: Axes) -> None:
        plot_bars(axes, data, "protocol", {"linked_pct": "Linked to an earlier connection"}, digits=0)
        axes.set_xlabel("Connections, as an observer sees them (%)")

    notes = "Only the first row is measured. The others follow from the designs; zerortt browsers tests TFO's."
    return Built(pd.DataFrame(rows, columns=["tracking", *_FAST_OPEN.values()]), draw, notes, data, height=1.8)


ARTIFACTS = (
    Artifact("proposals", "Savings predicted and measured", ("proposals",), COMMAND, _savings),
    Artifact("sy-tab-3.4", "What TFO and TCP FOP let others link", ("proposals",), COMMAND, _privacy),
)
