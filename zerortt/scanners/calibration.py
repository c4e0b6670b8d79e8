"""Measuring how often a host honours its own fresh credentials."""

import time
from dataclasses import dataclass

from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.model import Failure
from zerortt.scanners.hitrate import HitRate
from zerortt.scanners.visit import Visit

_MISSES_PER_FRESH_CREDENTIAL = 8
_MAX_FAILURES = 2
_FRESH_S = 1


@dataclass(frozen=True, slots=True)
class Calibration:
    """`failure` is why there is no verdict, if there is none."""

    rate: HitRate
    answered: tuple[Outcome[object], ...]
    failure: Failure | None

    @property
    def verdict(self) -> bool | None:
        return True if self.rate.hits else False if self.rate.settled else None


async def calibrate(visit: Visit, mechanism: Mechanism[object], first: Outcome[object]) -> Calibration:
    """`first` is the outcome of obtaining one."""
    if not first.credentials:
        return Calibration(HitRate(), (), first.failure)
    rate, failure, failures, misses = HitRate(), first.failure, 0, 0
    answered: list[Outcome[object]] = []
    queued = time.monotonic()
    async with visit.alone():
        source = first if time.monotonic() - queued < _FRESH_S else Outcome()
        while not rate.settled and failures < _MAX_FAILURES:
            source = source if source.credentials else await visit.obtain(mechanism)
            outcome = await visit.present(mechanism, source.credentials[-1]) if source.credentials else source
            if outcome.accepted is None:
                failure, failures, source = outcome.failure, failures + 1, Outcome()
                continue
            answered.append(outcome)
            rate, misses = rate.after(outcome.accepted), 0 if outcome.accepted else misses + 1
            # A miss keeps its credential: servers that take turns would never meet their own otherwise.
            if outcome.accepted or outcome.calls_for_another(misses) or misses % _MISSES_PER_FRESH_CREDENTIAL == 0:
                source = outcome if outcome.accepted or outcome.replaced else Outcome()
    return Calibration(rate, tuple(answered), None if rate.hits or rate.settled else failure)
