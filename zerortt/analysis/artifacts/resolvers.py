"""Which shortcuts let an encrypted resolver recognise a returning client."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.figures import COLOURS
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run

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


def _word(row: "pd.Series[Any]", column: str) -> str:
    if column != "answered" and column not in _APPLIES[str(row["transport"])]:
        return ""
    return "?" if row[column] is pd.NA else "yes" if row[column] else "no"


def _build(reader: FrameReader, run: Run) -> Content:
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
        "what they do. “?” is null, and a blank does not apply to the transport. The figure has the best-ranked "
        f"{_MOST_DRAWN} and the table {_MOST_SHOWN}; the CSV has all."
    )
    return Content(words.head(_MOST_SHOWN), lambda axes: _draw(encrypted.head(_MOST_DRAWN), axes), notes, words)


def _draw(services: pd.DataFrame, axes: Axes) -> None:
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


SHORTCUTS = Artifact(
    "resolver-shortcuts",
    "Shortcuts by resolver and transport",
    ("resolver",),
    "zerortt scan RESOLVERS --probes resolver",
    _build,
)
