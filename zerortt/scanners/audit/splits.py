"""Whether what one of a host's servers issues resumes at its others: behind one address, and at further addresses."""

from contextlib import suppress
from dataclasses import replace

from zerortt.model import Failure
from zerortt.scanners.audit.catalogue import Found
from zerortt.scanners.audit.shortcuts import Resumption, Scanned
from zerortt.scanners.calibration import calibrate
from zerortt.scanners.quicsearch import SILENT_OR_CLOSED
from zerortt.scanners.trial import Plan, run_trial
from zerortt.scanners.visit import Visit

MOST_ADDRESSES = 8
LOOKUPS = 3  # some zones give one address at a time


async def behind_one_address(visit: Visit, found: Scanned, tries: int | None) -> list[Found]:
    """The best way to resume is tried until its hit rate is known, because a pool's first tries may be lucky."""
    best, evidence = found.resumes_by, []
    for way in dict.fromkeys(filter(None, (best, *found.tickets))):
        presented, honoured = way.presentations, int(bool(way.verdict))
        if way == best and tries is None:
            more = await calibrate(visit, way.mechanism, await visit.obtain(way.mechanism))
            presented, honoured = presented + len(more.outcomes), honoured + more.acceptances
        if visit.pool.seen and way.verdict is not False and honoured < presented:
            evidence.append(f"{way.label} {honoured} of {presented} times")
    split = f"several servers answer at {visit.place.address}, and it resumed only sometimes: {', '.join(evidence)}"
    return [("resumption-split", split)] * bool(evidence)


async def across_addresses(visit: Visit, way: Resumption, tries: int | None) -> list[Found]:
    """Fresh credentials of the first address at each other one."""
    place, mechanism, others = visit.place, way.mechanism, []
    with suppress(Failure):
        for _ in range(LOOKUPS):
            others += await visit.context.resolver.addresses(place.name or place.host, place.family)
    refusing, doubts, down = [], [], []
    for address in [each for each in dict.fromkeys(others) if each != place.address][: MOST_ADDRESSES - 1]:
        there = visit.to(replace(place, address=address))
        plan = Plan(tries, foreign=True, at_pool=visit.pool.suspected)
        trial = await run_trial(there, mechanism, await visit.obtain(mechanism), plan)
        if trial.verdict is False and trial.outcomes:
            refusing.append(f"{len(trial.outcomes)} times at {address}")
        elif trial.failure and trial.failure.status in SILENT_OR_CLOSED and not _has_answered(there):
            down.append(("address-down", f"{address}: {trial.failure.detail}"))
        elif not trial.verdict:
            doubts.append(f"resuming at {address}: {trial.failure.detail if trial.failure else 'no credential'}")
    split = f"a {mechanism.name} credential of {place.address} was refused {', '.join(refusing)}"
    return [("resumption-split", split)] * bool(refusing) + down + [("inconclusive", doubt) for doubt in doubts[:1]]


def _has_answered(visit: Visit) -> bool:
    return any(connection.heard and connection.endpoint == visit.endpoint for connection in visit.connections)
