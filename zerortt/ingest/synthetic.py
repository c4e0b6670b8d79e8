"""A made-up browsing trace, for trying the simulations. It is fitted to nothing and says nothing about people."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from zerortt.errors import InputError
from zerortt.ingest.runs import Importer
from zerortt.ingest.visits import TABLES, pack
from zerortt.store.imported import Trace
from zerortt.store.tables import Run

_START_MS = 946_857_600_000  # Monday, 3 January 2000
_HOUR_MS, _DAY_MS = 3_600_000, 86_400_000
_SESSIONS_A_DAY, _PAUSE_MS, _MOST_HOSTS, _MOST_VISITS = 5, 90_000, 5000, 10**9


def generate(db: Path, *, users: int, days: int, per_day: int, seed: int, name: str | None = None) -> Run:
    if min(users, days, per_day) < 1 or seed < 0 or seed >= 2**63 or days > 36500:
        raise InputError(
            "--users, --days and --per-day must be at least 1, --days at most 36,500, and --seed at least 0"
        )
    if users * days * per_day > _MOST_VISITS or days * per_day > 10**7:
        raise InputError(f"that would be {users * days * per_day:,} visits: ask for fewer")

    def rows(run: int) -> Iterator[Trace]:
        for number in range(1, users + 1):
            hosts, times_ms = _user(np.random.default_rng([seed, number]), days, per_day)
            yield pack(run, f"synthetic-{number}", hosts, times_ms, None)

    options = {"users": users, "days": days, "per_day": per_day, "seed": seed}
    span = [_START_MS / 1000, (_START_MS + days * _DAY_MS) / 1000]
    return Importer(name).store(db, "visits", TABLES, rows, count=users, times=span, options=options, synthetic=True)


def _user(rng: np.random.Generator, days: int, per_day: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Make up one user's visits: daytime sessions on most days, staying at a host or drawing one by Zipf's law."""
    online = np.flatnonzero(rng.random(days) < rng.beta(6, 2))
    online = online if len(online) else rng.integers(days, size=1)
    sessions = _SESSIONS_A_DAY * len(online)
    starts = rng.choice(online, sessions) * _DAY_MS + rng.triangular(7, 20, 23, sessions) * _HOUR_MS
    visits = max(round(per_day * days * rng.lognormal(-0.125, 0.5)), 1)
    session = np.sort(rng.integers(sessions, size=visits))
    elapsed = rng.exponential(_PAUSE_MS, visits).cumsum()
    times_ms = starts[session] + elapsed - elapsed[np.searchsorted(session, session)]
    drawn = (rng.zipf(1.3, visits) - 1) % _MOST_HOSTS
    moves_on = np.where(rng.random(visits) < 0.7, np.arange(visits), 0)
    return drawn[np.maximum.accumulate(moves_on)], _START_MS + times_ms.astype(np.int64) % (days * _DAY_MS)
