"""Does the host offer a cookie, and does it accept data with it?"""

from zerortt.engine.visit import Visit
from zerortt.model import Failure
from zerortt.scanners.probes.base import Cost, ending, pool_seen, single_row
from zerortt.scanners.trial import Plan, most_presentations, run_trial
from zerortt.store.probetables import Tfo


async def ask(visit: Visit, tries: int | None) -> Tfo:
    mechanism = visit.context.tfo
    if isinstance(mechanism, Failure):
        return Tfo(**ending(mechanism))
    # The kernel has one cookie per address, so two targets there would take each other's.
    width = 1 if mechanism.method == "kernel" else 0
    async with visit.context.network.semaphores.enter(("tfo", visit.endpoint.address), width):
        obtained = await visit.obtain(mechanism)
        trial = await run_trial(visit, mechanism, obtained, Plan(tries))
    return Tfo(
        **ending(obtained.failure, trial.failure, note=obtained.note),
        supported=obtained.supported,
        cookie_length=len(obtained.credentials[0].token) if obtained.credentials else None,
        data_accepted=trial.verdict,
        method=mechanism.method,
        option_dropped=obtained.facts.option_dropped if obtained.facts else None,
        experimental_option=obtained.facts.experimental if obtained.facts else None,
        presentations=len(trial.outcomes),
        acceptances=trial.acceptances,
        why_not=trial.why_not,
        pool_seen=pool_seen(visit, obtained),
    )


def cost(tries: int | None) -> Cost:
    return Cost(2, 6 + most_presentations(tries))


PROBE = single_row(("tfo",), Tfo, ask, cost)
