"""Telling a refusal from a server pool's miss.

Fresh credentials are presented until the hit rate is known well enough. A host that honours eight in a row is
believed at its first miss. Any other needs as many misses in a row as Fisher's exact test asks for at 5%.
Whatever the true hit rate, chance then passes for a refusal in less than 5% of cases.
"""

from dataclasses import dataclass, replace
from math import comb

from zerortt.engine.visit import Visit
from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.scanners.trial import MAX_FAILURES, Plan, Trial, run_trial

ENOUGH_HITS = 8
MAX_PRESENTATIONS = 40
MAX_MISSES = 40

_CHANCE = 0.05


@dataclass(frozen=True, slots=True)
class HitRate:
    """How many presentations of a host's own fresh credentials were honoured."""

    hits: int = 0
    presentations: int = 0

    @property
    def settled(self) -> bool:
        return self.hits >= ENOUGH_HITS or self.presentations >= MAX_PRESENTATIONS

    @property
    def misses_for_refusal(self) -> int | None:
        """How many misses in a row count as a refusal. None if that is more than a host should be asked for."""
        if self.hits == self.presentations >= ENOUGH_HITS:
            return 1
        n, missed = self.presentations, self.presentations - self.hits
        enough = (m for m in range(1, MAX_MISSES + 1) if comb(missed + m, m) <= _CHANCE * comb(n + m, m))
        return next(enough, None)


async def calibrate(visit: Visit, mechanism: Mechanism[object], first: Outcome[object]) -> Trial[object]:
    """Run a trial that goes on after its first acceptance, until the hit rate is settled.

    `first` is the outcome that obtained the first credential.
    """
    async with visit.exclusive():
        whole = latest = await run_trial(visit, mechanism, first, Plan())
        failures = 0
        while whole.verdict and not rate_of(whole).settled and failures < MAX_FAILURES:
            renewal = latest.outcomes[-1] if latest.verdict else Outcome()
            obtained = renewal if renewal.credentials else await visit.obtain(mechanism)
            left = MAX_PRESENTATIONS - len(whole.outcomes)
            latest = await run_trial(visit, mechanism, obtained, Plan(tries=left))
            failures += latest.verdict is None or not latest.outcomes
            whole = replace(whole, outcomes=whole.outcomes + latest.outcomes)
    return whole


def rate_of(trial: Trial[object]) -> HitRate:
    return HitRate(trial.acceptances, len(trial.outcomes))


async def count_hits(visit: Visit, mechanism: Mechanism[object], wanted: int) -> Trial[object]:
    """Present the host's own credentials. The verdict is true after `wanted` acceptances in a row."""
    answered: list[Outcome[object]] = []
    async with visit.exclusive():
        obtained = await visit.obtain(mechanism)
        while len(answered) < wanted:
            trial = await run_trial(visit, mechanism, obtained, Plan(tries=1))
            answered += trial.outcomes
            if not trial.verdict:
                return replace(trial, outcomes=tuple(answered))
            obtained = answered[-1] if answered[-1].credentials else obtained
    return Trial(verdict=True, outcomes=tuple(answered))
