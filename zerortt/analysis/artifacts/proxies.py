"""The time to connect through QuicSocks's and TurboTLS's proxies, beside their studies' values."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Built
from zerortt.analysis.artifacts.proposals import COMMAND
from zerortt.analysis.artifacts.timed import link_note, lossless, on_links_of
from zerortt.analysis.figures import plot_bars
from zerortt.analysis.published import printed, published_value
from zerortt.analysis.results import FrameReader
from zerortt.analysis.samples import summary
from zerortt.store.tables import Run

_STARTS = {"quic": "direct", "quicsocks-warm": "warm start", "quicsocks-cold": "cold start"}
_SY_RTT_MS = 49
_PROTOCOLS = {"tls13": "TLS 1.3", "turbotls": "TurboTLS 1.3", "quic": "QUIC"}
_PATHS = {0.5: "Paris-Paris", 5.2: "Paris-Belgium", 132: "Paris-Oregon", 268: "Paris-Australia"}
_QUANTILES = {"median": 0.5, "P90": 0.9, "P99": 0.99}
_TURBOTLS = (
    "The study measured a C prototype between cloud machines, with Kyber-512 and Dilithium2 for PQ; here PQ is "
    "X25519MLKEM768 with ECDSA, and the proxies are in Python. Its throughput is not rebuilt."
)


def _overhead(reader: FrameReader, run: Run) -> Built:
    found = on_links_of(lossless(reader, run), ["quicsocks-warm", "quicsocks-cold"], _STARTS)
    nearest = found.iloc[(found["rtt_ms"] - _SY_RTT_MS).abs().argmin()]
    found = found[(found["link"] == nearest["link"]) & (found["key"] == nearest["key"])]
    found = found[found["exchange"] == nearest["exchange"]].assign(start=lambda each: each["stack"].map(_STARTS))
    table = summary(found, ["start"], "connect_ms").set_index("start").reindex(list(_STARTS.values()))
    table["minimum_ms"] = found.groupby("start")["connect_ms"].min()
    table["published_median_ms"] = [printed("sy-text-quicsocks", start, "median") for start in table.index]
    for prefix in ("", "published_"):
        table[f"{prefix}overhead_ms"] = table[f"{prefix}median_ms"] - table[f"{prefix}median_ms"].iloc[0]
    table = table.dropna(subset="median_ms").reset_index()

    def draw(axes: Axes) -> None:
        labels = {"overhead_ms": "Measured", "published_overhead_ms": "Sy 2019"}
        plot_bars(axes, table[table["start"] != "direct"], "start", labels)
        axes.set_xlabel("Median time to connect, above a direct connection's (ms)")

    notes = (
        "The proxy runs on the client's machine. A cold start includes the SOCKS connection. "
        f"{link_note(reader, run, found)}"
    )
    return Built(table, draw, notes, height=2.0)


def _connect_times(reader: FrameReader, run: Run) -> tuple[pd.DataFrame, str]:
    found, rows = on_links_of(lossless(reader, run), ["turbotls"], _PROTOCOLS).dropna(subset="connect_ms"), []
    for _, own in found.groupby(["link", "key", "exchange", "stack"], sort=False):
        first = own.iloc[0]
        protocol, suite = _PROTOCOLS[first["stack"]], "PQ" if "mlkem" in first["exchange"] else "EC"
        row = first[["link", "rtt_ms", "key", "exchange"]].to_dict() | {"protocol": protocol, "samples": len(own)}
        path = _PATHS.get(first["rtt_ms"], "") if pd.isna(first["down_mbit"]) else ""
        for name, share in _QUANTILES.items():
            theirs_us = published_value("turbotls-tab-2", f"{protocol} {suite} {name}", path)
            is_enough = len(own) * (1 - share) >= 0.5
            row[f"{name.lower()}_ms"] = own["connect_ms"].quantile(share) if is_enough else None
            row[f"published_{name.lower()}_ms"] = theirs_us and theirs_us / 1000
        rows.append(row)
    table = pd.DataFrame(rows).sort_values(["rtt_ms", "link", "key", "exchange"], kind="stable")
    table = table.astype({column: float for column in table if str(column).endswith("_ms")})
    return table, f"{_TURBOTLS} {link_note(reader, run, found)}"


def _medians(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """A row per link and exchange, and a column per protocol."""
    key = (" " + table["key"]) * int(table["key"].nunique() > 1)
    cells = table.assign(cell=table["link"] + ",\n" + table["exchange"] + key)
    wide = cells.pivot(index="cell", columns="protocol", values=column)
    return wide.reindex(index=cells["cell"].unique(), columns=list(_PROTOCOLS.values()))


def _table(reader: FrameReader, run: Run) -> Built:
    table, notes = reader.derived(_connect_times, run)
    ours = _medians(table, "median_ms").dropna(axis="columns", how="all")

    def draw(axes: Axes) -> None:
        plot_bars(axes, ours.reset_index(), "cell", {name: name for name in ours.columns})
        axes.set_xlabel("Median time until the client can send (ms)")

    notes = f"A percentile is left out where there are too few samples for it. {notes}"
    return Built(table.drop(columns="rtt_ms"), draw, notes, table, height=1.3 + 0.45 * len(ours))


def _shares(reader: FrameReader, run: Run) -> Built:
    times, notes = reader.derived(_connect_times, run)
    table = pd.DataFrame()
    for prefix in ("", "published_"):
        medians = _medians(times, f"{prefix}median_ms")
        for column, protocol in (("turbotls", "TurboTLS 1.3"), ("quic", "QUIC")):
            table[f"{prefix}{column}_pct"] = 100 * medians[protocol] / medians["TLS 1.3"]
    table = table.reset_index()

    def draw(axes: Axes) -> None:
        labels = {"turbotls_pct": "TurboTLS", "quic_pct": "QUIC", "published_turbotls_pct": "TurboTLS, published"}
        plot_bars(axes, table, "cell", labels, digits=0)
        axes.set(
            xlabel="Median time to connect, of TLS 1.3's (%)", xlim=(0, max(110, 1.15 * table.iloc[:, 1:].max().max()))
        )

    shown = table.assign(cell=table["cell"].str.replace("\n", " "))
    return Built(shown, draw, notes, height=1.3 + 0.45 * len(table))


OVERHEAD = Artifact("sy-text-quicsocks", "What the proxy itself costs", ("proposals",), COMMAND, _overhead)
TURBOTLS = (
    Artifact("turbotls-tab-2", "Time to connect with TurboTLS", ("proposals",), COMMAND, _table),
    Artifact("turbotls-fig-9", "TurboTLS and QUIC against TLS 1.3", ("proposals",), COMMAND, _shares),
)
