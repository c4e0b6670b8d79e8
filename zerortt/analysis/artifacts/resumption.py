"""Which kinds of TLS 1.2 resumption hosts issue, and which they honour."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.figures import plot_bars
from zerortt.analysis.intervals import percent, with_wilson
from zerortt.analysis.published import cited_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run

_ID = "sy-fig-4.5"
_KINDS = {"Neither": (False, False), "IDs only": (True, False), "Tickets only": (False, True), "Both": (True, True)}


def _split(ids: "pd.Series[bool]", tickets: "pd.Series[bool]") -> list[int]:
    known = [int(((ids == by_id) & (tickets == by_ticket)).sum()) for by_id, by_ticket in _KINDS.values()]
    return [*known, len(ids) - sum(known)]


def _published() -> list[float | None]:
    sites, neither, tickets = (
        cited_value(_ID, series, unit="count") for series in ("TLS sites", "no resumption", "session tickets")
    )
    return [percent(neither, sites), percent(sites - neither - tickets, sites), None, percent(tickets, sites), None]


def _build(reader: FrameReader, run: Run) -> Content:
    verdicts = ("session_id_issued", "ticket_issued", "session_id_resumed", "ticket_resumed")
    frame = reader.frame(run, "tls12", "supported", *verdicts)
    hosts = frame[frame["supported"].fillna(False)]
    if hosts.empty:
        raise NoData("no target completed a TLS 1.2 handshake")
    table = pd.DataFrame({"resumption": [*_KINDS, "Not established"], "of": len(hosts)})
    for verb in ("issued", "resumed"):
        table[verb] = _split(hosts[f"session_id_{verb}"], hosts[f"ticket_{verb}"])
        table[f"{verb}_pct"] = 100 * table[verb] / len(hosts)
    table = with_wilson(table, "resumed", "of", "resumed_pct")
    table["published_pct"] = pd.Series(_published(), dtype=float)

    def draw(axes: Axes) -> None:
        labels = {"issued_pct": "Issued", "resumed_pct": "Resumed", "published_pct": "Sy 2019, issued"}
        plot_bars(axes, table, "resumption", labels)
        axes.set_xlabel(f"Share of {len(hosts):,} TLS 1.2 hosts (%)")

    notes = (
        f"Of {len(frame):,} targets, {len(hosts):,} speak TLS 1.2 or older and are the denominator; "
        f"{int(frame['supported'].isna().sum()):,} gave no verdict. The study counted what was issued, and put "
        "every site with tickets under “Both”. The interval is of the share that resumed."
    )
    return Content(table, draw, notes)


KINDS = Artifact(_ID, "TLS 1.2 session IDs and tickets", ("tls12",), "zerortt scan LIST --probes tls12", _build)
