"""What encrypted DNS adds to a name lookup, across the testbed's link."""

from functools import partial

import pandas as pd

from zerortt.analysis.artifacts.base import Content
from zerortt.analysis.artifacts.timed import curves, link_note, lossless, require_ok, split
from zerortt.analysis.results import FrameReader
from zerortt.analysis.samples import summary
from zerortt.store.tables import Run

# Each series is a stack and one of its times.
_CONNECTS = {"DoQ": ("doq", "request_ms"), "H3 1-RTT": ("h3", "request_ms"), "H3 0-RTT": ("h3-0rtt", "request_ms")}
_EXCHANGES = {name: (name.lower(), "done_ms") for name in ("DoUDP", "DoQ", "DoH", "DoT")}
_PARTS = {"DoUDP lookup": ("doudp", "done_ms"), "TCP RTT": ("doh", "transport_ms"), "DoQ query": ("doq", "query_ms")}


def _lookup_times(
    series: dict[str, tuple[str, str]], what: str, remark: str, profiles: tuple[str, ...], reader: FrameReader, run: Run
) -> Content:
    """Build a CDF of lookup times, in milliseconds over all links.

    With `profiles` it has a curve for each of those links, in round trips; the profile `all` is all links together.
    """
    found = lossless(reader, run)
    found = found.assign(query_ms=found["done_ms"] - found["request_ms"])
    parts = [
        found[found["stack"] == stack].rename(columns={column: "value"}).assign(series=name)
        for name, (stack, column) in series.items()
    ]
    found = pd.concat(parts, ignore_index=True)
    found["series"] += found["variant"].str.replace(r"^\S+", "", regex=True)
    unit = "rtts" if profiles else "ms"
    if profiles:
        found = found[found["rtt_ms"] > 0].assign(value=lambda own: own["value"] / own["rtt_ms"])
        parts = [found.assign(series=found["series"] + f", {name}", on=name) for name in profiles]
        found = pd.concat(parts, ignore_index=True)
        found = found[(found["on"] == "all") | (found["on"] == found["profile"].fillna(""))]
    found = require_ok(found, "sample of these stacks" + f" on {' or '.join(profiles)}" * bool(profiles))
    label = f"{what} ({'round trips' if profiles else 'ms'})"
    data, draw = curves(split(found, "series", "value"), f"time_{unit}", label)
    table = summary(found, ["series"] if profiles else ["link", "series"], "value", unit)
    return Content(table, draw, f"{remark} {link_note(reader, run, found)}", data, height=3.1)


_READY = (
    "With 0-RTT that is before the handshake ends, which `connect_ms` holds. Sengupta et al. took Chromium's connect "
    "time, and found DoQ like H3 1-RTT, and 0-RTT less than a round trip sooner."
)
_WHOLE = "From a new socket to the answer. Sengupta et al. found DoH one round trip behind DoQ."
_ALONE = "Each of these takes one round trip, so the rest is processing and the link's rate."
_FIBRE_AND_4G = ("fibre", "4g")
requests = partial(_lookup_times, _CONNECTS, "Until the request can leave", _READY, ())
requests_by_link = partial(_lookup_times, _CONNECTS, "Until the request can leave", _READY, _FIBRE_AND_4G)
lookups = partial(_lookup_times, _EXCHANGES, "DNS exchange", _WHOLE, ())
lookups_by_link = partial(_lookup_times, _EXCHANGES, "DNS exchange", _WHOLE, _FIBRE_AND_4G)
single_round_trips = partial(_lookup_times, _PARTS, "Time", _ALONE, ("all", "cable"))
