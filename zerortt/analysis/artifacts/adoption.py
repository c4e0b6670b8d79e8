"""Who offers a shortcut, tier by tier."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Built, NoData
from zerortt.analysis.figures import COLOURS, MARKERS
from zerortt.analysis.published import published_value
from zerortt.analysis.results import FrameReader
from zerortt.analysis.tiers import ALL, TIERS, share, tiers
from zerortt.store.tables import Run

# The table and the verdict behind each.
HEADLINES = {
    "TFO": ("tfo", "supported"),
    "TLS 1.2 tickets": ("tls12", "ticket_resumed"),
    "TLS 1.3": ("tls13", "supported"),
    "TLS 1.3 resumption": ("tls13", "resumed"),
    "TLS 1.3 0-RTT": ("tls13", "early_data_accepted"),
    "HTTP/3": ("quic", "supported"),
}
DENOMINATORS = (
    "“of all” counts every target of the tier, as the study does, so a null lowers it; “of answered” leaves "
    "nulls out. The interval is Wilson's, 95%, for “of all”."
)


@dataclass(frozen=True, slots=True)
class Series:
    """The share of true in `column`, among the rows where `among` is true. Only the others are drawn."""

    label: str
    column: str
    published: str | None = None
    among: str | None = None


def adoption(
    artifact: str, series: Sequence[Series], reader: FrameReader, run: Run, frame: pd.DataFrame, notes: str
) -> Built:
    if frame.empty:
        raise NoData("the run has stored no target yet")
    groups = list(tiers(reader, run, frame))
    both = len({tier.family for tier in groups}) > 1
    rows, drawn = [], {}
    for each in series:
        for tier in groups:
            chosen = tier.rows[tier.rows[each.among].fillna(False)] if each.among else tier.rows
            label = f"{each.label}, IPv{tier.family}" if both else each.label
            printed = published_value(artifact, each.published, tier.name) if each.published else None
            rows.append({"series": label, "tier": tier.name, **share(chosen[each.column]), "published_pct": printed})
            if not each.among:
                drawn[label] = None if both and tier.family == 6 else each.published
    table = pd.DataFrame(rows).astype({"published_pct": float})
    return Built(table, partial(_draw, artifact, table, drawn), f"{notes} {DENOMINATORS}")


def _draw(artifact: str, table: pd.DataFrame, drawn: dict[str, str | None], axes: Axes) -> None:
    present = set(table["tier"])
    names = [name for name in (*TIERS, ALL) if name in present or (name != ALL and any(drawn.values()))]
    for index, (label, printed) in enumerate(drawn.items()):
        rows = table[(table["series"] == label) & (table["targets"] > table["null"])]
        shift = (index - (len(drawn) - 1) / 2) * min(0.2, 0.7 / len(drawn))
        colour, marker, value = (
            COLOURS[index % len(COLOURS)],
            MARKERS[index % len(MARKERS)],
            rows["of_all_pct"],
        )
        errors = [(value - rows["ci_low_pct"]).clip(lower=0), (rows["ci_high_pct"] - value).clip(lower=0)]
        places = [names.index(tier) + shift for tier in rows["tier"]]
        label = label if len(rows) else f"{label}: no verdict"
        axes.errorbar(places, value, errors, fmt=marker, color=colour, elinewidth=0.7, label=label, clip_on=False)
        if printed:
            values = pd.Series([published_value(artifact, printed, tier) for tier in TIERS], dtype=float)
            xs = [at + shift for at in range(len(TIERS))]
            axes.plot(xs, values, f"{marker}:", color=colour, markerfacecolor="white", linewidth=0.7, clip_on=False)
    if any(drawn.values()):
        axes.plot([], [], "o:", color="#555555", markerfacecolor="white", linewidth=0.7, label="Sy 2019, Alexa list")
    axes.set_xticks(range(len(names)), [name.replace(" ", "\n") for name in names])
    axes.set(ylabel="Share of the tier (%)", xlim=(-0.5, len(names) - 0.5))
    axes.set_ylim(0, min(axes.get_ylim()[1], 100))
    axes.grid(axis="x", visible=False)


def _tfo(reader: FrameReader, run: Run) -> Built:
    frame = reader.frame(run, "tfo", "rank", "family", "supported", "data_accepted")
    series = [
        Series("Cookie offered", "supported", "TFO support"),
        Series("SYN data accepted", "data_accepted"),
    ]
    notes = "The study counted cookies offered and never presented one; both are shown."
    return adoption("sy-tab-3.1", series, reader, run, frame, notes)


def _tls13(reader: FrameReader, run: Run) -> Built:
    frame = reader.frame(run, "tls13", "rank", "family", "supported", "resumed", "early_data_accepted")
    series = [
        Series("TLS 1.3", "supported", "TLS 1.3 full"),
        Series("1-RTT resumption", "resumed", "1-RTT resumption"),
        Series("0-RTT accepted", "early_data_accepted", "0-RTT resumption"),
        Series("1-RTT among TLS 1.3 hosts", "resumed", "1-RTT among TLS 1.3 sites", "supported"),
        Series("0-RTT among TLS 1.3 hosts", "early_data_accepted", "0-RTT among TLS 1.3 sites", "supported"),
    ]
    notes = {
        None: "A host counts as not resuming once its refusals rule out a server pool's chance.",
        0: "This run presented no ticket (--tries 0), so resumption is null throughout.",
    }.get(tries := run.options["tries"], f"A host counts as not resuming after {tries} refused presentations.")
    return adoption("sy-tab-5.7", series, reader, run, frame, notes)


TFO = Artifact("sy-tab-3.1", "TCP Fast Open by tier", ("tfo",), "zerortt scan LIST --probes tfo", _tfo)
TLS13 = Artifact(
    "sy-tab-5.7",
    "TLS 1.3, resumption and 0-RTT by tier",
    ("tls13",),
    "zerortt scan LIST --probes tls13",
    _tls13,
)
