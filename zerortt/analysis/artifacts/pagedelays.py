"""What a page's hosts cost its visitor in DNS lookups and in the round trips of full handshakes."""

import numpy as np
import pandas as pd

from zerortt.analysis import inputs
from zerortt.analysis.artifacts.base import Content, sentences
from zerortt.analysis.artifacts.pages import sites_with
from zerortt.analysis.figures import bar_chart
from zerortt.analysis.intervals import bootstrap
from zerortt.analysis.published import cited_value
from zerortt.analysis.results import FrameReader
from zerortt.readers.names import is_address
from zerortt.store.tables import Run

_LTE_RTT_MS = 60
# The shares of connections that follow a lookup, which Sy's Section 9.2.3 cites.
_UNCACHED = {"minimum": 0.129, "maximum": 0.204}


def zero_rtt_bounds(reader: FrameReader, run: Run) -> Content:
    pages, frame, notes = sites_with(reader, run, "hosts")
    is_settled = inputs.is_representative(pages, "depth")
    depths = frame["depth"].dropna() if is_settled else frame["depth_at_least"]
    theirs_ms = 1000 * cited_value("sy-text-savings", "19 sequential round trips", f"RTT {_LTE_RTT_MS} ms")
    orders = (
        ("all at once", frame["hosts"].clip(upper=1), _LTE_RTT_MS),
        ("as in the tree" if is_settled else "as in the tree, at least", depths, None),
        ("one by one", frame["hosts"], theirs_ms),
    )
    rows = [
        (order, len(counts), counts.astype(float).mean(), *bootstrap(np.mean, _LTE_RTT_MS * counts), published_ms)
        for order, counts, published_ms in orders
    ]
    columns = ["connections", "sites", "round_trips", "mean_ms", "ci_low_ms", "ci_high_ms", "published_ms"]
    table = pd.DataFrame(rows, columns=columns)
    labels = {"mean_ms": "These pages", "published_ms": "Sy 2019"}
    draw = bar_chart(table, "connections", labels, f"Saved by 0-RTT at an RTT of {_LTE_RTT_MS} ms (ms)", digits=0)
    about = (
        "Equation 5.1: early data saves each of a page's TLS hosts one round trip. The page saves at least one, if all "
        "connect at once, and at most their sum. Its tree puts the saving at its depth. "
        "Sy's upper bound is for 19 connections."
    )
    caveat = f"The times are a model's, from these pages and an RTT of {_LTE_RTT_MS} ms."
    return Content(table, draw, sentences(about, notes, inputs.depth_bound_note(pages)), height=2.3, caveat=caveat)


def lookups_per_page(reader: FrameReader, run: Run) -> Content:
    pages, _, notes = sites_with(reader, run, "hosts")
    names = pd.Series([len({node.host for node in site.tree if not is_address(node.host)}) for site in pages.sites])
    caches = [("empty", 1.0, None)] + [
        (f"misses {100 * share:g}%", share, cited_value("sy-text-dns-per-page", "fresh DNS queries per page", end))
        for end, share in _UNCACHED.items()
    ]
    rows = [(cache, len(names), *bootstrap(np.mean, share * names), theirs) for cache, share, theirs in caches]
    table = pd.DataFrame(rows, columns=["cache", "sites", "mean", "ci_low", "ci_high", "published"])
    draw = bar_chart(
        table, "cache", {"mean": "These pages", "published": "Sy 2019"}, "Lookups for a page, by its cache"
    )
    about = (
        "With an empty cache, a page takes a lookup for each name that it asks, answered or not. The other rows apply "
        "the shares of connections that follow a lookup, which Sy takes from Jung et al. for his 20 hosts."
    )
    caveat = "Only the first row is counted. The others apply published shares to it."
    return Content(table, draw, f"{about} {notes}", height=2.3, caveat=caveat)
