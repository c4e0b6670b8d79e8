"""The round-trip times of RIPE Atlas probes, as DataFrames."""

import pandas as pd

from zerortt.analysis.results import FrameReader, NoData
from zerortt.ingest.atlas import classified
from zerortt.store.atlastables import Method, ResolverRtt
from zerortt.store.tables import Run

_COLUMNS = ("probe_id", "resolver", "outward", "rtt_ms", "method", "same_as")


def resolver_rtts(reader: FrameReader, run: Run) -> pd.DataFrame:
    """Return the times to the resolvers that served their probes. `--prefixes`, if given, decides their ASes anew."""
    rows = [row for row in reader.store.records(ResolverRtt, run.run) if row.resolved]
    if rows and (prefixes := reader.prefixes):
        rows = [classified(row, prefixes, row.probe_asn) for row in rows]
    frame = pd.DataFrame([[getattr(row, name) for name in _COLUMNS] for row in rows], columns=list(_COLUMNS))
    return frame.astype({"same_as": "boolean", "rtt_ms": float})


def three_rtts(reader: FrameReader, run: Run) -> tuple[pd.DataFrame, str]:
    """Return each probe's `dns_ms`, `server_ms` and `direct_ms` by its nearest resolver, and a note on who counts."""
    pings = reader.derived(resolver_rtts, run).query(f"method == '{Method.PING}'").rename(columns={"rtt_ms": "dns_ms"})
    legs = reader.frame(run, "server_rtts", "probe_id", "resolver", "rtt_ms")
    direct, onward = (legs.groupby(key)["rtt_ms"].median() for key in ("probe_id", "resolver"))
    whole = pings.assign(server_ms=pings["resolver"].map(onward), direct_ms=pings["probe_id"].map(direct))
    whole = whole.dropna(subset=["server_ms", "direct_ms"])
    who = "whatever their AS, which is unknown without --prefixes"
    if whole["same_as"].notna().any():
        whole, who = whole[whole["same_as"].fillna(False)], "in the probe's own AS"
    nearest = whole.sort_values(["probe_id", "dns_ms"]).drop_duplicates("probe_id")
    words = f"{len(nearest):,} of {run.targets:,} probes have all three times by ping, with resolvers {who}"
    if nearest.empty:
        raise NoData(words)
    times = nearest[["probe_id", "dns_ms", "server_ms", "direct_ms"]]
    return times.astype({"server_ms": float, "direct_ms": float}), f"{words}."
