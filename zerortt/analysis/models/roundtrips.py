"""Round trips saved by TFO under churn, by QUIC tokens, and by QuicSocks (Sy 2019, chapters 3, 7, 8 and 9)."""

from collections.abc import Sequence
from typing import TypeVar

import pandas as pd

Times = TypeVar("Times", float, "pd.Series[float]")


def tfo_savings(failure_rates: Sequence[float], secondary_hosts: int, rtt_ms: float) -> pd.DataFrame:
    """Return the round trips that TFO saves each revisit of a page: a primary host, then the others in parallel.

    The second stage saves its round trip only if all its hosts do. TCP FOP's cookies follow the name, not the address,
    so it saves one at each stage.
    """
    rows, stages = [], 2 if secondary_hosts else 1
    for revisit, failure in enumerate(failure_rates, 1):
        first = 1 - failure
        second = first**secondary_hosts if secondary_hosts else 0
        none, both = failure * (1 - second), first * second
        one = first * (1 - second) + failure * second
        saved_ms = rtt_ms * (one + 2 * both)
        rows.append((none, one, both, saved_ms, stages * rtt_ms, stages * rtt_ms - saved_ms, revisit, failure))
    names = ["p_save_0", "p_save_1", "p_save_2", "saved_ms", "fop_saved_ms", "fop_gain_ms", "revisit", "failure_rate"]
    return pd.DataFrame(rows, columns=names)


def connection_ms(rtt_ms: float, processing_ms: float, *, retry: bool) -> float:
    """Return the time to set up a QUIC connection (equations 8.1 and 8.2)."""
    return processing_ms + (2 if retry else 1) * rtt_ms


def token_savings(
    hosts: float, groups: float, depth: float, group_depth: float, rtt_ms: float, processing_ms: float
) -> pd.DataFrame:
    """Return a page's Retries and delay under each kind of address validation, if every server demands a Retry.

    Shared validation takes one Retry per trust group, and out-of-band tokens none.
    """
    policies = {"default": (hosts, depth), "shared": (groups, group_depth), "out-of-band": (0.0, 0.0)}
    return pd.DataFrame(
        {
            "validation": policy,
            "retries": retries,
            "retries_in_a_row": chain,
            "retries_saved_pct": 100 * (hosts - retries) / hosts,
            "saved_ms": (depth - chain) * rtt_ms,
            "first_connection_ms": connection_ms(rtt_ms, processing_ms, retry=policy != "out-of-band"),
        }
        for policy, (retries, chain) in policies.items()
    )


def quicsocks_ms(dns_ms: Times, server_ms: Times, direct_ms: Times, *, retry: bool) -> tuple[Times, Times]:
    """Return the time from the DNS query to the server's handshake, without and with QuicSocks (table 9.1)."""
    trips = 2 if retry else 1
    return dns_ms + trips * direct_ms, dns_ms + trips * server_ms


def quicsocks_savings(dns_ms: float, server_ms: float, direct_ms: float) -> pd.DataFrame:
    rows = [(retry, *quicsocks_ms(dns_ms, server_ms, direct_ms, retry=retry)) for retry in (False, True)]
    frame = pd.DataFrame(rows, columns=["retry", "status_quo_ms", "quicsocks_ms"])
    frame["saved_ms"] = frame["status_quo_ms"] - frame["quicsocks_ms"]
    return frame.assign(saved_pct=100 * frame["saved_ms"] / frame["status_quo_ms"])
