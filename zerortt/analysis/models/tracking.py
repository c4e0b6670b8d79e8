"""How long a site can link a user's visits through resumption (Sy 2019, 4.5.3).

One user's visits to one host are a series, which falls into runs of linked visits. With prolongation each visit renews
the credential, so a run lasts while no gap exceeds the lifetime. Without it, a run ends one lifetime after it began.
Times are whole milliseconds, so that a gap of exactly one lifetime is exactly that.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Integers = NDArray[np.int64]

MAX_LIFETIME_S = 100 * 365 * 86400

_BATCH_VISITS = 250_000  # small enough for the processor's cache, large enough to keep numpy busy


@dataclass(frozen=True, slots=True)
class History:
    """One user's visits, at least one, in the order of their times."""

    user: str
    hosts: NDArray[np.uint32]
    times_ms: Integers


def track(
    histories: Iterable[History],
    lifetimes_s: Sequence[float],
    span_ms: tuple[int, int],
    prolongation: Sequence[bool] = (True, False),
) -> pd.DataFrame:
    """Return a row for each user, lifetime and mode. `span_ms` is the start and the end of the whole trace."""
    lifetimes_ms = sorted({round(1000 * lifetime) for lifetime in lifetimes_s})
    batches = (_Batch(batch, lifetimes_ms[-1], span_ms) for batch in _batches(histories))
    users = pd.concat(batch.sweep(lifetimes_ms, prolongation) for batch in batches)
    return users.sort_values(["prolongation", "lifetime_s"], kind="stable", ignore_index=True)


def _batches(histories: Iterable[History]) -> Iterator[list[History]]:
    batch, visits = [], 0
    for history in histories:
        batch.append(history)
        if (visits := visits + len(history.times_ms)) >= _BATCH_VISITS:
            yield batch
            batch, visits = [], 0
    if batch:
        yield batch


class _Batch:
    """Several users' series laid end to end on one timeline, further apart than any lifetime, for numpy to process."""

    def __init__(self, histories: Sequence[History], longest_ms: int, span_ms: tuple[int, int]) -> None:
        orders = [np.argsort(_narrow(history.hosts), kind="stable") for history in histories]
        hosts = np.concatenate([h.hosts[order] for h, order in zip(histories, orders, strict=True)])
        times = np.concatenate([h.times_ms[order] for h, order in zip(histories, orders, strict=True)])
        self._users = [history.user for history in histories]
        self._visits = np.array([len(order) for order in orders])
        user_starts = self._visits.cumsum() - self._visits
        opens = np.concatenate([[True], hosts[1:] != hosts[:-1]])
        opens[user_starts] = True
        starts = np.flatnonzero(opens)
        first, last = times[starts], times[np.append(starts[1:], len(times)) - 1]
        gaps = np.diff(times, prepend=0)
        gaps[starts] = 0
        widest_gap, edges = np.maximum.reduceat(gaps, starts), np.maximum(first - span_ms[0], span_ms[1] - last)
        first_series = np.searchsorted(starts, user_starts)
        self._series = np.diff(first_series, append=len(starts))
        # The least lifetime at which each user is permanently trackable.
        self._permanent_from = {
            prolonged: np.minimum.reduceat(np.maximum(edges, needed), first_series)
            for prolonged, needed in ((True, widest_gap), (False, last - first))
        }
        gaps[starts] = longest_ms + 1
        self._timeline: Integers = np.minimum(gaps, longest_ms + 1).cumsum()
        self._user_starts = self._timeline[user_starts]

    def sweep(self, lifetimes_ms: Sequence[int], modes: Sequence[bool]) -> pd.DataFrame:
        """Evaluate ascending lifetimes. Each merges the runs of the one before, so fewer and fewer remain."""
        first = last = self._timeline
        results: list[tuple[int, bool, Integers, Integers]] = []
        for lifetime in lifetimes_ms:
            breaks = np.flatnonzero(first[1:] - last[:-1] > lifetime)
            first, last = first[np.append(0, breaks + 1)], last[np.append(breaks, len(last) - 1)]
            lengths, own = last - first, np.searchsorted(first, self._user_starts)
            runs = np.diff(own, append=len(first))
            if True in modes:
                results.append((lifetime, True, np.maximum.reduceat(lengths, own), runs))
            if False in modes:
                long = np.flatnonzero(lengths > lifetime)
                lengths[long], pieces = self._cut(first[long], last[long], lifetime)
                owners = np.searchsorted(own, long, side="right") - 1
                more = np.bincount(owners, pieces - 1, len(own)).astype(np.int64)
                results.append((lifetime, False, np.maximum.reduceat(lengths, own), runs + more))
        users = len(self._users)
        columns = {
            "user": self._users * len(results),
            "longest_s": np.concatenate([longest for _, _, longest, _ in results]) / 1000,
            "permanent": np.concatenate([self._permanent_from[mode] <= lifetime for lifetime, mode, _, _ in results]),
            "revisits": np.tile(self._visits - self._series, len(results)),
            "resumed": np.concatenate([self._visits - runs for *_, runs in results]),
            "lifetime_s": np.repeat([lifetime / 1000 for lifetime, *_ in results], users),
            "prolongation": np.repeat([mode for _, mode, *_ in results], users),
        }
        return pd.DataFrame(columns)

    def _cut(self, first: Integers, last: Integers, lifetime: int) -> tuple[Integers, Integers]:
        """Cut prolonged runs where an unrenewed credential expires. Return each one's longest piece and piece count."""
        line, longest, pieces = self._timeline, np.zeros_like(first), np.zeros_like(first)
        uncut, issued, count = np.arange(len(first)), first, 0
        while len(uncut):
            expired = np.searchsorted(line, issued + lifetime, side="right")
            linked, count = line[expired - 1], count + 1
            longest[uncut] = np.maximum(longest[uncut], linked - issued)
            pieces[uncut] = count
            goes_on = np.flatnonzero(linked < last)
            uncut, last, issued = uncut[goes_on], last[goes_on], line[expired[goes_on]]
        return longest, pieces


def _narrow(hosts: NDArray[np.uint32]) -> NDArray[np.uint16] | NDArray[np.uint32]:
    """Return the numbers in 16 bits if they fit, as numpy sorts those in linear time."""
    return hosts.astype(np.uint16) if hosts.max() < 2**16 else hosts


def summary(users: pd.DataFrame) -> pd.DataFrame:
    """Summarise the result of `track` over its users, in a row for each lifetime and mode."""
    groups = users.groupby(["prolongation", "lifetime_s"])
    columns = {
        "users": groups.size(),
        "median_longest_s": groups["longest_s"].median(),
        "mean_longest_s": groups["longest_s"].mean(),
        "permanent_pct": 100 * groups["permanent"].mean(),
        "resumed_pct": 100 * groups["resumed"].sum() / groups["revisits"].sum(),
    }
    return pd.DataFrame(columns).reset_index()
