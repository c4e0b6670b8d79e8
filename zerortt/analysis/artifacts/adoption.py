"""The share of hosts that offer TFO, TLS resumption, QUIC and their shortcuts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Content
from zerortt.analysis.figures import COLOURS, MARKERS, bar_chart
from zerortt.analysis.intervals import percent, with_wilson
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.analysis.tiers import ALL, TIERS, share, tiers
from zerortt.store.tables import Run

# The main verdicts of a scan: for each label, its table and column.
HEADLINES = {
    "TFO": ("tfo", "supported"),
    "TLS 1.2 tickets": ("tls12", "ticket_resumed"),
    "TLS 1.3": ("tls13", "supported"),
    "TLS 1.3 resumption": ("tls13", "resumed"),
    "TLS 1.3 0-RTT": ("tls13", "early_data_accepted"),
    "HTTP/3": ("quic", "supported"),
}
_DENOMINATORS = (
    "“of all” counts every target of the tier, as the study does, so a null lowers it; “of answered” leaves "
    "nulls out. The interval is Wilson's, 95%, for “of all”."
)
_SILENCE = (
    "Silence on UDP is null, not a no, and most hosts without QUIC are silent: read “of all” as a lower bound, and "
    "“of answered” as a share of QUIC hosts."
)

_KINDS = {"Neither": (False, False), "IDs only": (True, False), "Tickets only": (False, True), "Both": (True, True)}


@dataclass(frozen=True, slots=True)
class _Series:
    """The share of true in `column`. With `among`, it is of the rows where that column is true, and is not drawn."""

    label: str
    column: str
    published: str | None = None
    among: str | None = None


def _by_tier(
    artifact: str, series: Sequence[_Series], reader: FrameReader, run: Run, frame: pd.DataFrame, notes: str
) -> Content:
    if frame.empty:
        raise NoData("the run has stored no target yet")
    groups = list(tiers(reader, run, frame))
    both = len({tier.family for tier in groups}) > 1
    rows, drawn = [], {}
    for each in series:
        for tier in groups:
            chosen = tier.rows[tier.rows[each.among].fillna(False)] if each.among else tier.rows
            label = f"{each.label}, IPv{tier.family}" if both else each.label
            cited = published_value(artifact, each.published, tier.name) if each.published else None
            rows.append({"series": label, "tier": tier.name, **share(chosen[each.column]), "published_pct": cited})
            if not each.among:
                drawn[label] = None if both and tier.family == 6 else each.published
    table = pd.DataFrame(rows).astype({"published_pct": float})
    return Content(table, partial(_draw, artifact, table, drawn), f"{notes} {_DENOMINATORS}")


def _draw(artifact: str, table: pd.DataFrame, drawn: dict[str, str | None], axes: Axes) -> None:
    present = set(table["tier"])
    names = [name for name in (*TIERS, ALL) if name in present or (name != ALL and any(drawn.values()))]
    for index, (label, cited) in enumerate(drawn.items()):
        rows = table[(table["series"] == label) & (table["targets"] > table["null"])]
        shift = (index - (len(drawn) - 1) / 2) * min(0.2, 0.7 / len(drawn))
        colour, marker, value = COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)], rows["of_all_pct"]
        errors = [(value - rows["ci_low_pct"]).clip(lower=0), (rows["ci_high_pct"] - value).clip(lower=0)]
        places = [names.index(tier) + shift for tier in rows["tier"]]
        label = label if len(rows) else f"{label}: no verdict"
        axes.errorbar(places, value, errors, fmt=marker, color=colour, elinewidth=0.7, label=label, clip_on=False)
        if cited:
            values = pd.Series([published_value(artifact, cited, tier) for tier in TIERS], dtype=float)
            xs = [at + shift for at in range(len(TIERS))]
            axes.plot(xs, values, f"{marker}:", color=colour, markerfacecolor="white", linewidth=0.7, clip_on=False)
    if any(drawn.values()):
        axes.plot([], [], "o:", color="#555555", markerfacecolor="white", linewidth=0.7, label="Sy 2019, Alexa list")
    axes.set_xticks(range(len(names)), [name.replace(" ", "\n") for name in names])
    axes.set(ylabel="Share of the tier (%)", xlim=(-0.5, len(names) - 0.5))
    axes.set_ylim(0, min(axes.get_ylim()[1], 100))
    axes.grid(axis="x", visible=False)


def tfo(reader: FrameReader, run: Run) -> Content:
    frame = reader.frame(run, "tfo", "rank", "family", "supported", "data_accepted")
    series = [_Series("Cookie offered", "supported", "TFO support"), _Series("SYN data accepted", "data_accepted")]
    notes = "The study counted cookies offered and never presented one; both are shown."
    return _by_tier("sy-tab-3.1", series, reader, run, frame, notes)


def tls13(reader: FrameReader, run: Run) -> Content:
    frame = reader.frame(run, "tls13", "rank", "family", "supported", "resumed", "early_data_accepted")
    series = [
        _Series("TLS 1.3", "supported", "TLS 1.3 full"),
        _Series("1-RTT resumption", "resumed", "1-RTT resumption"),
        _Series("0-RTT accepted", "early_data_accepted", "0-RTT resumption"),
        _Series("1-RTT among TLS 1.3 hosts", "resumed", "1-RTT among TLS 1.3 sites", "supported"),
        _Series("0-RTT among TLS 1.3 hosts", "early_data_accepted", "0-RTT among TLS 1.3 sites", "supported"),
    ]
    notes = {
        None: "A host counts as not resuming once its refusals rule out a server pool's chance.",
        0: "This run presented no ticket (--tries 0), so resumption is null throughout.",
    }.get(tries := run.options["tries"], f"A host counts as not resuming after {tries} refused presentations.")
    return _by_tier("sy-tab-5.7", series, reader, run, frame, notes)


def quic(reader: FrameReader, run: Run) -> Content:
    frame = reader.frame(run, "quic", "rank", "family", "supported", "google_quic")
    series = [_Series("Google QUIC offered", "google_quic", "gQUIC support"), _Series("HTTP/3 handshake", "supported")]
    notes = (
        "The study counted replies to a Google QUIC hello. That protocol is retired, so here it counts if version "
        f"negotiation names it. {_SILENCE}"
    )
    return _by_tier("sy-tab-6.2", series, reader, run, frame, notes)


def quic_shortcuts(reader: FrameReader, run: Run) -> Content:
    verdicts = ("supported", "retry", "new_token", "token_skips_retry", "early_data_accepted")
    frame = reader.frame(run, "quic", "rank", "family", *verdicts)
    series = [
        _Series("Retry", "retry"),
        _Series("Token issued", "new_token"),
        _Series("Token skips Retry", "token_skips_retry"),
        _Series("0-RTT accepted", "early_data_accepted"),
        _Series("Token skips Retry, among hosts with a token", "token_skips_retry", among="new_token"),
        _Series("0-RTT among QUIC hosts", "early_data_accepted", among="supported"),
    ]
    issuers = frame[frame["new_token"].fillna(False)]
    notes = (
        f"{int(frame['supported'].sum()):,} targets speak QUIC and {len(issuers):,} issue a token. The tokens of "
        f"{int(issuers['token_skips_retry'].notna().sum()):,} could be tested, which takes a server that sends a "
        f"Retry. {_SILENCE}"
    )
    return _by_tier("quic-shortcuts", series, reader, run, frame, notes)


def _count_kinds(ids: "pd.Series[bool]", tickets: "pd.Series[bool]") -> list[int]:
    known = [int(((ids == by_id) & (tickets == by_ticket)).sum()) for by_id, by_ticket in _KINDS.values()]
    return [*known, len(ids) - sum(known)]


def _published_kinds() -> list[float | None]:
    sites, neither, tickets = (
        cited_value("sy-fig-4.5", series, unit="count") for series in ("TLS sites", "no resumption", "session tickets")
    )
    return [percent(neither, sites), percent(sites - neither - tickets, sites), None, percent(tickets, sites), None]


def tls12(reader: FrameReader, run: Run) -> Content:
    verdicts = ("session_id_issued", "ticket_issued", "session_id_resumed", "ticket_resumed")
    frame = reader.frame(run, "tls12", "supported", *verdicts)
    hosts = frame[frame["supported"].fillna(False)]
    if hosts.empty:
        raise NoData("no target completed a TLS 1.2 handshake")
    table = pd.DataFrame({"resumption": [*_KINDS, "Not established"], "of": len(hosts)})
    for verb in ("issued", "resumed"):
        table[verb] = _count_kinds(hosts[f"session_id_{verb}"], hosts[f"ticket_{verb}"])
        table[f"{verb}_pct"] = 100 * table[verb] / len(hosts)
    table = with_wilson(table, "resumed", "of", "resumed_pct")
    table["published_pct"] = pd.Series(_published_kinds(), dtype=float)
    labels = {"issued_pct": "Issued", "resumed_pct": "Resumed", "published_pct": "Sy 2019, issued"}
    draw = bar_chart(table, "resumption", labels, f"Share of {len(hosts):,} TLS 1.2 hosts (%)")
    notes = (
        f"Of {len(frame):,} targets, {len(hosts):,} speak TLS 1.2 or older and are the denominator; "
        f"{int(frame['supported'].isna().sum()):,} gave no verdict. The study counted what was issued, and put "
        "every site with tickets under “Both”. The interval is of the share that resumed."
    )
    return Content(table, draw, notes)
