"""Measuring how often a host honours its own fresh credentials."""

from dataclasses import replace

from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.scanners import hitrate
from zerortt.scanners.trial import MAX_FAILURES, Plan, Trial, run_trial
from zerortt.scanners.visit import Visit


async def calibrate(visit: Visit, mechanism: Mechanism[object], first: Outcome[object]) -> Trial[object]:
    """A trial that goes on after its first acceptance, until the hit rate is settled. `first` obtained a credential."""
    async with visit.alone():
        whole = latest = await run_trial(visit, mechanism, first, Plan())
        failures = 0
        while whole.verdict and not rate_of(whole).settled and failures < MAX_FAILURES:
            renewal = latest.outcomes[-1] if latest.verdict else Outcome()
            obtained = renewal if renewal.credentials else await visit.obtain(mechanism)
            left = hitrate.MAX_PRESENTATIONS - len(whole.outcomes)
            latest = await run_trial(visit, mechanism, obtained, Plan(tries=left))
            failures += latest.verdict is None or not latest.outcomes
            whole = replace(whole, outcomes=whole.outcomes + latest.outcomes)
    return whole


def rate_of(trial: Trial[object]) -> hitrate.HitRate:
    return hitrate.HitRate(trial.acceptances, len(trial.outcomes))


async def count_hits(visit: Visit, mechanism: Mechanism[object], wanted: int) -> Trial[object]:
    """Present the host's own credentials until `wanted` are honoured in a row, which is true, or one is not."""
    answered: list[Outcome[object]] = []
    async with visit.alone():
        obtained = await visit.obtain(mechanism)
        while len(answered) < wanted:
            trial = await run_trial(visit, mechanism, obtained, Plan(tries=1))
            answered += trial.outcomes
            if not trial.verdict:
                return replace(trial, outcomes=tuple(answered))
            obtained = answered[-1] if answered[-1].credentials else obtained
    return Trial(verdict=True, outcomes=tuple(answered))
