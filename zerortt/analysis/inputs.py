"""The simulations' inputs: from the store, or as the studies print them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zerortt.analysis.models import pageloads, tracking
from zerortt.analysis.models.pageloads import Costs
from zerortt.analysis.pageset import PageSet
from zerortt.analysis.published import cited_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.ingest.atlas import classified
from zerortt.store.atlastables import Method, ResolverRtt
from zerortt.store.tables import TABLES, Run
from zerortt.units import counted

MARKED_LIFETIMES_S = {
    "5 min": 300,
    "10 min": 600,
    "60 min": 3600,
    "12 h": 43200,
    "24 h": 86400,
    "48 h": 172800,
    "7 d": 604800,
}

PUBLISHED_RTTS_MS = (30, 30, 60)  # to the resolver, from there to the server, and direct

_SWEEP_S = (60, 14 * 86400, 43)
# Sy does not give this rate, but no other yields all four cells of the third column of table 3.6.
_THIRD_FAILURE_RATE = 0.09564
_HOSTS_WITH_TFO_THROUGHOUT = 30_218

_LEAST_SHARE_WITH_DEPTH = 0.9
# Each depth, and a figure that a site has if only its unknown parents could keep it from having that depth.
_NEEDED_FOR_DEPTH = {"depth": "depth_at_least", "depth_onload": "depth_onload_at_least", "group_depth": "groups"}

_MEASURED_RTTS_MS = (0.3, 50, 100, 150)
_RTT_COLUMNS = ("probe_id", "resolver", "outward", "rtt_ms", "method", "same_as")


@dataclass(frozen=True, slots=True)
class Means:
    """The mean number of a page's TLS hosts and trust groups, and of the longest chain of each."""

    hosts: float
    groups: float
    depth: float
    group_depth: float


def published_failure_rates() -> list[float]:
    first = cited_value("sy-fig-3.3", "new addresses", "connection 2") / _HOSTS_WITH_TFO_THROUGHOUT
    return [first, cited_value("sy-fig-3.3", "failure rate", "connection 3") / 100, _THIRD_FAILURE_RATE]


def published_means() -> Means:
    tables = (("sy-tab-5.4", "mean full handshakes"), ("sy-tab-5.5", "mean longest path of full handshakes"))
    return Means(*(cited_value(*table, f"{policy} resumption") for table in tables for policy in ("no", "cross-host")))


def published_costs(*, zero_rtt: bool = False, rtt_ms: float = 0) -> Costs:
    """Return Sy's costs: the times of TLS 1.3 in Table 5.1, and the rounded CPU times of section 5.4.4."""
    resumed = ("0-RTT resumed", 2) if zero_rtt else ("1-RTT resumed", 3)
    return Costs(_connection_ms("full", 3, rtt_ms), _connection_ms(*resumed, rtt_ms), 8, 2)


def _connection_ms(mode: str, round_trips: int, rtt_ms: float) -> float:
    """Return a connection's time. What it takes beyond its round trips grows with the RTT, and is interpolated."""
    measured = [cited_value("sy-tab-5.1", f"TLS 1.3 {mode}", f"RTT {rtt} ms") for rtt in _MEASURED_RTTS_MS]
    beyond = [total - round_trips * rtt for total, rtt in zip(measured, _MEASURED_RTTS_MS, strict=True)]
    rtt_ms = max(rtt_ms, _MEASURED_RTTS_MS[0])
    return round(round_trips * rtt_ms + float(np.interp(rtt_ms, _MEASURED_RTTS_MS, beyond)), 6)


def means_of(pages: PageSet) -> Means:
    """Average the sites' figures. A figure that no site has is NaN.

    Hosts and groups are averaged over the same sites, those with known groups if there are any. So are both depths.
    """
    means = []
    for plain, grouped in (("hosts", "groups"), ("depth", "group_depth")):
        frame = pages.figures[[plain, grouped]].astype(float)
        if is_representative(pages, grouped):
            means += list(frame.dropna().mean())
        else:
            means += [frame[plain].mean() if is_representative(pages, plain) else np.nan, np.nan]
    return Means(*means)


def is_representative(pages: PageSet, column: str) -> bool:
    """Whether the sites for which a figure is known can stand for all.

    Pages of one host cannot, since any recording gives their figures. And the deeper a page is, the more often its
    recording leaves the depth open, so a depth must be known for nearly all the sites that could have one. That
    goes for those of three or more hosts too, since a Referer settles any smaller page.
    """
    frame, needed = pages.figures, _NEEDED_FOR_DEPTH.get(column, column)
    known = frame[needed].notna()
    if not (known.all() or (known & (frame["hosts"] > 1)).any()):
        return False
    settled = (frame[column][among].notna() for among in (known, known & (frame["hosts"] > 2)))
    return all(each.mean() >= _LEAST_SHARE_WITH_DEPTH for each in settled if len(each))


def depth_bound_note(pages: PageSet) -> str:
    """Return a sentence on the sites whose depth is open, if there are any."""
    frame = pages.figures
    if not (unsettled := int(frame["depth"].isna().sum())):
        return ""
    return (
        f"The recordings leave the depth of {unsettled:,} of {counted(len(frame), 'site')} open; over all sites, "
        f"its mean is at least {frame['depth_at_least'].mean():.2f}."
    )


def pairs_of(pages: PageSet, top: int | None = None) -> pd.DataFrame:
    """Count the handshakes needed to visit one site and then another.

    Only sites with known certificates count. If those cannot stand for all, every site does, and `cross-host` is empty.
    """
    known = is_representative(pages, "certificate_groups")
    certified = pages.figures["certificate_groups"].notna()
    chosen = [
        (pageloads.hosts_of(site.tree), site.trust)
        for site, usable in zip(pages.sites, certified, strict=True)
        if (usable or not known) and (top is None or (site.page.rank or 0) <= top)
    ]
    pairs = pageloads.two_sites(chosen)
    return pairs if known else pairs.assign(**{"cross-host": np.nan})


def sweep_lifetimes_s(run: Run) -> list[float]:
    """Return fifty lifetimes from a minute to two weeks, less those that are longer than the trace."""
    lifetimes = sorted({*np.geomspace(*_SWEEP_S).round(), *MARKED_LIFETIMES_S.values()})
    return [float(each) for each in lifetimes if each <= max(trace_length_s(run), lifetimes[1])]


def trace_length_s(run: Run) -> float:
    return (run.recorded_until or 0) - (run.recorded_from or 0)


def tracked(reader: FrameReader, run: Run, lifetimes_s: Sequence[float], modes: Sequence[bool]) -> pd.DataFrame:
    span_ms = round(1000 * (run.recorded_from or 0)), round(1000 * (run.recorded_until or 0))
    return tracking.track(_histories(reader, run), lifetimes_s, span_ms, modes)


def _histories(reader: FrameReader, run: Run) -> Iterator[tracking.History]:
    table = TABLES["traces"]
    for user, hosts, times_ms in reader.store.rows(table, run.run, table.select("user", "host_numbers", "times_ms")):
        yield tracking.History(user, np.frombuffer(hosts, "<u4"), np.frombuffer(times_ms, "<i8"))


def resolver_rtts(reader: FrameReader, run: Run) -> pd.DataFrame:
    """Return the times to the resolvers that served their probes. `--prefixes`, if given, decides their ASes anew."""
    rows = [row for row in reader.store.records(ResolverRtt, run.run) if row.resolved]
    if rows and (prefixes := reader.prefixes):
        rows = [classified(row, prefixes, row.probe_asn) for row in rows]
    frame = pd.DataFrame([[getattr(row, name) for name in _RTT_COLUMNS] for row in rows], columns=list(_RTT_COLUMNS))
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
