"""Does the host offer a cookie, and does it accept data with it?"""

from collections.abc import Sequence

from zerortt.model import Failure
from zerortt.scanners.probes.base import Probe, ending
from zerortt.scanners.visit import Visit
from zerortt.store.tables import Tfo


async def _run(visit: Visit, tries: int) -> Sequence[Tfo]:
    mechanism = visit.context.tfo
    if isinstance(mechanism, Failure):
        return [Tfo(**ending(mechanism))]
    # The kernel has one cookie per address, so two targets there would take each other's.
    width = 1 if mechanism.method == "kernel" else 0
    async with visit.context.network.gates.enter(("tfo", visit.endpoint.address), width):
        obtained = await visit.obtain(mechanism)
        trial = await visit.trial(mechanism, obtained, tries)
    row = Tfo(
        **ending(obtained.failure, trial.failure, note=obtained.note),
        supported=obtained.supported,
        cookie_length=len(obtained.credentials[0].token) if obtained.credentials else None,
        data_accepted=trial.verdict,
        method=mechanism.method,
        option_dropped=obtained.facts.option_dropped if obtained.facts else None,
        experimental_option=obtained.facts.experimental if obtained.facts else None,
        presentations=len(trial.outcomes),
        acceptances=trial.acceptances,
    )
    return [row]


PROBE = Probe(
    tables=("tfo",),
    run=_run,
    unreached=lambda failure: [Tfo(**ending(failure))],
    usual_connections=lambda tries: 2,
    most_connections=lambda tries: 6 + tries,
)
