"""What DNS reveals: TTLs, ECS scopes, and the shortcuts by which an encrypted resolver recognises a client."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Content, Marks, distributions, first_drawn, marked_shares
from zerortt.analysis.figures import COLOURS, bar_chart, plot_cdf, plot_published, time_axis
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run
from zerortt.units import counted

_TTL_MARKS: Marks = {
    "TTL < 60 s": lambda ttl: ttl < 60,
    "TTL = 60 s": lambda ttl: ttl == 60,
    "TTL = 300 s": lambda ttl: ttl == 300,
    "TTL = 600 s": lambda ttl: ttl == 600,
    "TTL > 1800 s": lambda ttl: ttl > 1800,
}
# An answer without ECS holds for everyone (RFC 7871, 7.3), and a resolver reports it as /0.
_SCOPE_MARKS: Marks = {
    "scope /0": lambda scope: scope.fillna(0) == 0,
    "scope other than /0": lambda scope: scope > 0,
    "scope /23 or /24": lambda scope: scope.isin([23, 24]),
    "no ECS, counted as /0": lambda scope: scope.isna(),
}

_SHORTCUTS = {
    "tfo": "TFO",
    "session_id_resumed": "TLS 1.2\nID",
    "ticket_resumed": "TLS 1.2\nticket",
    "resumed": "TLS 1.3\nticket",
    "early_data_accepted": "0-RTT",
    "token_skips_retry": "QUIC\ntoken",
}
_OVER_TCP = tuple(_SHORTCUTS)[:5]
_APPLIES = {"udp": (), "dot": _OVER_TCP, "doh": _OVER_TCP, "doq": tuple(_SHORTCUTS)[3:]}
_NAMES = {"udp": "UDP", "dot": "DoT", "doh": "DoH", "doq": "DoQ"}
_MOST_DRAWN, _MOST_SHOWN = 15, 200


def _records(reader: FrameReader, run: Run, column: str) -> pd.DataFrame:
    """Return one row per host and record type, however many ports and families the host was listed with."""
    frame = reader.frame(run, "dns", "host", "type", "status", "present", "subnet_sent", column)
    return frame.sort_values("present", ascending=False, kind="stable").drop_duplicates(["host", "type"])


def record_ttls(reader: FrameReader, run: Run) -> Content:
    frame = _records(reader, run, "ttl_s")
    found = {kind: frame["ttl_s"][frame["type"] == kind].dropna() for kind in ("A", "AAAA")}
    if not (ttls := {kind: values for kind, values in found.items() if len(values)}):
        raise NoData("no authoritative server gave an address")
    curves = distributions(ttls, "ttl_s")
    table = marked_shares(ttls, _TTL_MARKS, "TTL", lambda kind, mark: published_value("sy-fig-2.5", kind, mark))

    def draw(axes: Axes) -> None:
        left_s, right_s = 1, 10 * 86400
        plot_cdf(axes, curves, "ttl_s", left_s, right_s)
        time_axis(axes, left_s, right_s)
        for kind, marker in (("A", "o"), ("AAAA", "s")):
            short, long = (cited_value("sy-fig-2.5", kind, mark) for mark in ("TTL < 60 s", "TTL > 1800 s"))
            plot_published(axes, [(59, short), (1800, 100 - long)], f"Sy 2019, {kind}", marker)
        axes.set(xlabel="Original TTL", ylabel="Cumulative share of records (%)")

    unknown = int((~frame["status"][frame["type"] == "A"].isin(["ok", "nxdomain"])).sum())
    notes = (
        "Each series is over its own answers, from the authoritative servers. Where a name is an alias, the TTL is "
        f"that of the address record at the end of the chain. {counted(unknown, 'host')} gave no answer about A."
    )
    return Content(table, draw, notes, curves)


def ecs_scopes(reader: FrameReader, run: Run) -> Content:
    if not run.options.get("subnet"):
        raise NoData("the run sent no client subnet")
    frame = _records(reader, run, "ecs_scope")
    found = frame[(frame["type"] == "A") & frame["present"].fillna(False)]
    answers = found["ecs_scope"][found["subnet_sent"].fillna(False)]
    if answers.empty:
        raise NoData("no authoritative server gave an address")
    table = marked_shares(
        {"A": answers}, _SCOPE_MARKS, "scope", lambda _, mark: published_value("sy-text-ecs", "share of answers", mark)
    )
    labels = {"share_pct": "This run", "published_pct": "Sy 2019"}
    draw = bar_chart(table, "scope", labels, f"Share of {len(answers):,} A answers (%)")
    notes = (
        f"Asked of the authoritative servers for {run.options['subnet']}. The study asked through Google Public DNS, "
        f"to which some servers reveal a scope that they hide from others. {len(found) - len(answers):,} answers came "
        "only to a query without the subnet, and are left out."
    )
    return Content(table, draw, notes)


def _word(row: "pd.Series[Any]", column: str) -> str:
    if column != "answered" and column not in _APPLIES[str(row["transport"])]:
        return ""
    return "?" if row[column] is pd.NA else "yes" if row[column] else "no"


def resolver_shortcuts(reader: FrameReader, run: Run) -> Content:
    times = ("cold_ms", "warm_ms", "resumed_ms")
    frame = reader.frame(run, "resolver", "host", "family", "transport", "answered", *times, *_SHORTCUTS)
    if frame.empty:
        raise NoData("the run has stored no target yet")
    if run.options.get("ip") == "both":
        frame["host"] = frame["host"] + " IPv" + frame["family"].astype("string")
    words = frame[["host", "transport", *times]].rename(columns={"host": "resolver"})
    words["transport"] = words["transport"].map(_NAMES)
    for at, column in enumerate(("answered", *_SHORTCUTS), 2):
        label = _SHORTCUTS.get(column, column).replace("\n", " ")
        words.insert(at, label, [_word(row, column) for _, row in frame.iterrows()])
    encrypted = frame[frame["answered"].fillna(False) & (frame["transport"] != "udp")]
    linkable = encrypted[list(_SHORTCUTS)].fillna(False).any(axis=1)
    notes = (
        f"{int(linkable.sum()):,} of {len(encrypted):,} encrypted services that answered honour at least one "
        "credential, and so can link the connections of a client that presents it. That shows what they can do, not "
        "what they do. “?” is null, and a blank does not apply to the transport."
    )
    draw = partial(_draw_shortcuts, encrypted.head(_MOST_DRAWN))
    not_drawn = first_drawn(_MOST_DRAWN, len(encrypted), "encrypted services that answered")
    return Content(words.head(_MOST_SHOWN), draw, notes, words, not_drawn=not_drawn, selection="the best-ranked")


def _draw_shortcuts(services: pd.DataFrame, axes: Axes) -> None:
    styles = {
        "yes": ("o", COLOURS[0], "Honoured"),
        "no": ("x", COLOURS[4], "Not honoured"),
        "?": ("_", "#555555", "Null"),
    }
    rows = [row for _, row in services.iterrows()]
    for word, (marker, colour, label) in styles.items():
        spots = [(x, y) for y, row in enumerate(rows) for x, name in enumerate(_SHORTCUTS) if _word(row, name) == word]
        axes.plot([x for x, _ in spots], [y for _, y in spots], marker=marker, color=colour, linestyle="", label=label)
    axes.set_xticks(range(len(_SHORTCUTS)), list(_SHORTCUTS.values()), fontsize=5.5)
    axes.set_yticks(range(len(rows)), [f"{row['host'][-24:]} {_NAMES[row['transport']]}" for row in rows], fontsize=6)
    axes.set(xlim=(-0.5, len(_SHORTCUTS) - 0.5), ylim=(max(len(rows), 1) - 0.5, -0.5))
