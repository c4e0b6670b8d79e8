"""The tables and figures of the TurboTLS study: round trips by protocol, times to connect, and throughput."""

from typing import NamedTuple

import pandas as pd

from zerortt.analysis.artifacts.base import Content
from zerortt.analysis.artifacts.timed import link_note, lossless, on_links_of
from zerortt.analysis.figures import bar_chart
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.analysis.samples import rates
from zerortt.store.tables import Run

_PROTOCOLS = {"tls13": "TLS 1.3", "turbotls": "TurboTLS 1.3", "quic": "QUIC"}
_PATHS = {0.5: "Paris-Paris", 5.2: "Paris-Belgium", 132: "Paris-Oregon", 268: "Paris-Australia"}
_QUANTILES = {"median": 0.5, "P90": 0.9, "P99": 0.99}
_DIFFERENCES = (
    "The study measured a C prototype between cloud machines, with Kyber-512 and Dilithium2 for PQ. Here the proxies "
    "are in Python, and PQ is X25519MLKEM768. The key pq-sized signs with ECDSA, and sends as many bytes as ML-DSA-44."
)
_SUITES = {("ecdsa", "p-256"): "EC", ("pq-sized", "x25519mlkem768"): "PQ"}
_AMPLIFICATION = (
    "With pq-sized and X25519MLKEM768, our QUIC server's flight exceeds its amplification limit and takes a second "
    "round trip. The study's QUIC took one."
)
_COUNTABLE_MS = 40  # On a shorter link, the time spent computing could pass for a round trip.


class _Design(NamedTuple):
    """A row of Table 1. `stack` is the testbed's, if it has one."""

    over: str
    condition: str
    stack: str | None = None


_DESIGNS = {
    "TLS 1.2": _Design("TCP", "none", "tls12"),
    "TLS 1.2 FalseStart": _Design("TCP", "a forward-secret cipher suite"),
    "TLS 1.3": _Design("TCP", "none", "tls13"),
    "TLS 1.3 PSK": _Design("TCP", "a ticket that allows early data", "tls13-0rtt"),
    "TLS 1.3 ECH": _Design("TCP", "early data under the ECH key, which RFC 9849 lacks"),
    "OPTLS": _Design("TCP", "the server's semi-static key"),
    "TLS 1.3 + TCP Fast Open": _Design("TCP", "a cookie, and a hello that fits the SYN", "tfo-tls13"),
    "DTLS 1.3": _Design("UDP", "none; one round trip is its cookie exchange"),
    "QUIC": _Design("UDP", "no Retry", "quic"),
    "MinimaLT": _Design("UDP", "none"),
    "MinimaLT with state": _Design("UDP", "the server's ephemeral key"),
    "TurboTLS": _Design("UDP, TCP", "a flag in the HTTPS record", "turbotls"),
    "TurboTLS + PSK": _Design("UDP, TCP", "that flag, and a ticket"),
    "TurboTLS + ECH": _Design("UDP, TCP", "that flag, and early data under the ECH key"),
}


def counted_round_trips(reader: FrameReader, run: Run) -> Content:
    runs = [each for each in map(reader.run_of, ("handshakes", "proposals")) if each]
    found = pd.concat([lossless(reader, each) for each in runs], ignore_index=True).dropna(subset="request_ms")
    found = found[(found["rtt_ms"] >= _COUNTABLE_MS) & (found["exchange"] == "x25519") & (found["key"] != "pq-sized")]
    counts = (found["request_ms"] // found["rtt_ms"]).groupby(found["stack"]).min()
    if not any(design.stack in counts for design in _DESIGNS.values()):
        raise NoData(f"the run has none of these protocols at an RTT of {_COUNTABLE_MS} ms or more")
    rows = [
        (name, design.over, design.condition, counts.get(design.stack), _round_trips_of(name))
        for name, design in _DESIGNS.items()
    ]
    table = pd.DataFrame(rows, columns=["protocol", "over", "condition", "measured", "published"])
    table = table.astype({"measured": "Int64", "published": "Int64"})
    labels = {"measured": "Measured", "published": "Aguilar-Melchor et al."}
    draw = bar_chart(table, "protocol", labels, "Round trips until the client can send", digits=0)
    notes = (
        "Measured are the whole round trips before the request left, in the fastest sample. The testbed has six of the "
        "protocols: TurboTLS in zerortt testbed proposals, and the others in handshakes. The conditions are our "
        "own summary of the protocols' designs, in place of the study's columns of features."
    )
    return Content(table, draw, notes, other_runs=tuple(runs), from_others_alone=True, height=3.9)


def _round_trips_of(protocol: str) -> float:
    return cited_value("turbotls-tab-1", "round trips before first client byte", protocol)


def _published(sample: "pd.Series[str]", rtt_ms: float, what: str) -> float | None:
    """Return the study's value, if it had this key and key exchange, and a path like this link, which has no rate."""
    suite = _SUITES.get((sample["key"], sample["exchange"]))
    path = _PATHS.get(rtt_ms) if sample["link"] == f"{rtt_ms:g} ms" else None
    if not (suite and path):
        return None
    return published_value("turbotls-tab-2", f"{_PROTOCOLS[sample['stack']]} {suite} {what}", path)


def throughput(reader: FrameReader, run: Run) -> Content:
    found = lossless(reader, run)
    table = rates(found).sort_values(["rtt_ms", "link", "key", "exchange"], kind="stable", ignore_index=True)
    theirs = (_published(row, row["rtt_ms"], "throughput") for _, row in table.iterrows())
    table["published_per_s"] = pd.Series(theirs, dtype=float)
    limited = table.groupby(["link", "key", "exchange"])["cpu_limited"].transform("any")
    marked = table.assign(link=table["link"] + limited.map({True: " (CPU)", False: ""}))
    ours = _medians(marked.assign(protocol=table["stack"].map(_PROTOCOLS)), "median_per_s")
    ours = ours.dropna(axis="columns", how="all")
    draw = bar_chart(ours.reset_index(), "cell", {name: name for name in ours.columns}, "Handshakes a second", digits=0)
    notes = (
        f"{found['clients'].max()} clients each begin a full handshake when their last has ended. (CPU) marks cells in "
        f"which a process, not the link, was the limit. {_DIFFERENCES} {link_note(reader, run, found)}"
    )
    shown = table.drop(columns=["rtt_ms", "p25_per_s", "p75_per_s"])
    return Content(shown, draw, notes, table, height=1.3 + 0.4 * len(ours))


def _connect_times(reader: FrameReader, run: Run) -> tuple[pd.DataFrame, str]:
    found, rows = on_links_of(lossless(reader, run), ["turbotls"], _PROTOCOLS).dropna(subset="connect_ms"), []
    for _, own in found.groupby(["link", "key", "exchange", "stack"], sort=False):
        first = own.iloc[0]
        protocol = _PROTOCOLS[first["stack"]]
        row = first[["link", "rtt_ms", "key", "exchange"]].to_dict() | {"protocol": protocol, "samples": len(own)}
        for name, share in _QUANTILES.items():
            theirs_us = _published(first, first["rtt_ms"], name)
            is_enough = len(own) * (1 - share) >= 0.5
            row[f"{name.lower()}_ms"] = own["connect_ms"].quantile(share) if is_enough else None
            row[f"published_{name.lower()}_ms"] = theirs_us and theirs_us / 1000
        rows.append(row)
    table = pd.DataFrame(rows).sort_values(["rtt_ms", "link", "key", "exchange"], kind="stable")
    table = table.astype({column: float for column in table if str(column).endswith("_ms")})
    return table, f"{_DIFFERENCES} {_AMPLIFICATION} {link_note(reader, run, found)}"


def _medians(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Pivot a column into a row per link and key exchange, and a column per protocol."""
    key = (" " + table["key"]) * int(table["key"].nunique() > 1)
    cells = table.assign(cell=table["link"] + ",\n" + table["exchange"] + key)
    wide = cells.pivot(index="cell", columns="protocol", values=column)
    return wide.reindex(index=cells["cell"].unique(), columns=list(_PROTOCOLS.values()))


def connect_times(reader: FrameReader, run: Run) -> Content:
    table, notes = reader.derived(_connect_times, run)
    ours = _medians(table, "median_ms").dropna(axis="columns", how="all")
    labels = {name: name for name in ours.columns}
    draw = bar_chart(ours.reset_index(), "cell", labels, "Median time until the client can send (ms)")
    notes = f"A percentile is left out where there are too few samples for it. {notes}"
    return Content(table.drop(columns="rtt_ms"), draw, notes, table, height=1.3 + 0.45 * len(ours))


def connect_shares(reader: FrameReader, run: Run) -> Content:
    times, notes = reader.derived(_connect_times, run)
    table = pd.DataFrame()
    for prefix in ("", "published_"):
        medians = _medians(times, f"{prefix}median_ms")
        for column, protocol in (("turbotls", "TurboTLS 1.3"), ("quic", "QUIC")):
            table[f"{prefix}{column}_pct"] = 100 * medians[protocol] / medians["TLS 1.3"]
    table = table.reset_index()
    labels = {"turbotls_pct": "TurboTLS", "quic_pct": "QUIC", "published_turbotls_pct": "TurboTLS, published"}
    draw = bar_chart(table, "cell", labels, "Median time to connect, of TLS 1.3's (%)", digits=0)
    shown = table.assign(cell=table["cell"].str.replace("\n", " "))
    return Content(shown, draw, notes, height=1.3 + 0.45 * len(table))
