"""Sharing: which hosts honour each other's credentials.

Round 1 asks whether each host honours its own, and notes its traits. Pairs are tested after it.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

from zerortt.mechanisms.base import Mechanism
from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.mechanisms.tls import TlsFacts
from zerortt.model import Failure, Status, Target
from zerortt.scanners import candidates
from zerortt.scanners.candidates import Groups, Member, Pair
from zerortt.scanners.engine import Step, Work
from zerortt.scanners.options import SharingOptions
from zerortt.scanners.probes.base import Cost, ending
from zerortt.scanners.study import Desk, RunSteps, Study
from zerortt.scanners.visit import Trial, Visit
from zerortt.store.agenda import Appointment
from zerortt.store.schema import Place
from zerortt.store.studytables import Grouped, PairTest, Trait
from zerortt.store.tables import Observation
from zerortt.wire.certificates import describe
from zerortt.wire.tickets import candidate_key

_OWN_TRIES = 4
_EXHAUSTIVE_TRIES = 2
_WANTS_CERTIFICATE = Failure(Status.BLOCKED, "left out, as it asks for a client certificate")


@dataclass(frozen=True, slots=True)
class _Meet:
    mechanisms: tuple[str, ...]
    cap: int

    async def run(self, visit: Visit) -> None:
        for name in self.mechanisms:
            mechanism = visit.mechanism(name, chosen_cookie=True)
            if isinstance(mechanism, Failure):
                visit.keep(Trait(**ending(mechanism), mechanism=name))
                continue
            obtained = await visit.obtain(mechanism)
            facts = obtained.facts if isinstance(obtained.facts, TlsFacts) else TlsFacts()
            if facts.certificate_requested:
                visit.keep(Trait(**ending(_WANTS_CERTIFICATE), mechanism=name))
                continue
            tries = min(_OWN_TRIES, (self.cap - 2) // CATALOGUE[name].connections_to_present)
            trial = await visit.trial(mechanism, obtained, tries)
            row = Trait(
                **ending(obtained.failure, trial.failure),
                mechanism=name,
                honours_own=trial.verdict,
                presentations=len(trial.outcomes),
                key_prefix=candidate_key(obtained.credentials[-1].token) if obtained.credentials else None,
                certificate=describe(facts.chain[0]).fingerprint if facts.chain else None,
            )
            visit.keep(row)


@dataclass(frozen=True, slots=True)
class _Exchange:
    """The step's own host is `a`. Every credential is obtained for the one test, as it may be single-use."""

    mechanism: str
    b: Place
    tries: tuple[int, int]
    reason: str

    async def run(self, visit: Visit) -> None:
        mechanism, other = visit.mechanism(self.mechanism, chosen_cookie=True), visit.to(self.b)
        for issuer, host, tries in ((visit, other, self.tries[1]), (other, visit, self.tries[0])):
            trial = (
                Trial[object](failure=mechanism)
                if isinstance(mechanism, Failure)
                else await _cross(mechanism, issuer, host, tries)
            )
            row = PairTest(
                **ending(trial.failure),
                mechanism=self.mechanism,
                issuer=issuer.place.host,
                issuer_port=issuer.place.port,
                issuer_target=issuer.place.target,
                accepted=trial.verdict,
                presentations=len(trial.outcomes),
                reason=self.reason,
            )
            host.keep(row)
            # Sharing is mutual, so one refusal settles a candidate. Only --exhaustive pays for the other direction.
            if not trial.verdict and self.reason != "exhaustive":
                return


async def _cross(mechanism: Mechanism[object], issuer: Visit, host: Visit, tries: int) -> Trial[object]:
    obtained = await issuer.obtain(mechanism)
    if not obtained.credentials:
        return Trial(failure=obtained.failure or Failure(Status.REJECTED, "no credential was issued this time"))
    return await host.trial(mechanism, obtained, tries, same_credential=True)


class Sharing(Study[SharingOptions]):
    name = "sharing"
    model = SharingOptions
    result = "groups"
    tables = ("traits", "pairs", "groups")

    @property
    def judged(self) -> tuple[str, ...]:
        return ("traits", "pairs")

    @property
    def shortcuts(self) -> tuple[str, ...]:
        return self.options.mechanisms

    def cost(self, targets: int) -> Cost:
        if not self.options.exhaustive:
            return Cost(len(self.shortcuts) * min(6, self.options.cap), len(self.shortcuts) * self.options.cap)
        each = [CATALOGUE[name].connections_to_present for name in self.shortcuts]
        usual = sum(targets * (1 + cost) for cost in each)
        return Cost(usual, sum(2 + _OWN_TRIES * cost + (targets - 1) * (1 + _OWN_TRIES * cost) for cost in each))

    def work(self, desk: Desk, appointment: Appointment) -> Work:
        return _Meet(self.shortcuts, self.options.cap)

    async def finale(self, desk: Desk, run_steps: RunSteps) -> None:
        for name in self.shortcuts:
            groups = await asyncio.to_thread(self._known, desk, name)
            plans = self._plans(groups)
            while (pairs := await asyncio.to_thread(next, plans, None)) is not None:
                await run_steps(self._steps(desk, name, pairs), partial(_learn, groups, name))
            await asyncio.to_thread(self._conclude, desk, name, groups)

    def _plans(self, groups: Groups) -> Iterator[Iterable[Pair]]:
        if self.options.exhaustive:
            everyone = combinations(groups.members.values(), 2)
            yield (
                Pair(a, b, "exhaustive") for a, b in everyone if not groups.was_tested(a.place.target, b.place.target)
            )
            return
        # The sample goes first, while every host can still afford to be drawn.
        yield candidates.sample(groups, self.options.seed)
        yield from candidates.waves(groups)

    def _steps(self, desk: Desk, name: str, pairs: Iterable[Pair]) -> Iterator[Step]:
        for pair in pairs:
            a, floor = pair.a.place, _EXHAUSTIVE_TRIES if self.options.exhaustive else 1
            work = _Exchange(name, pair.b.place, (max(pair.a.tries, floor), max(pair.b.tries, floor)), pair.reason)
            yield Step(desk.run.run, Target(a.target, a.rank, a.host, a.port, a.family, a.address), work, name=a.name)

    def _known(self, desk: Desk, name: str) -> Groups:
        """Everything comes from the store, so an interrupted run goes on where it was."""
        query = "SELECT target, count(*) FROM attempts WHERE run = ? AND mechanism = ? GROUP BY target"
        used, members = dict(desk.store.fetch(query, desk.run.run, name)), {}
        for place, row in desk.store.observations(Trait, desk.run.run, mechanism=name):
            if row.honours_own:
                # A host that missed its own credential is a pool, and gets more tries at a stranger's.
                tries = 1 if row.presentations == 1 else _OWN_TRIES
                budget = self.options.cap - used.get(place.target, 0)
                cost = CATALOGUE[name].connections_to_present
                tries = tries if self.options.exhaustive else max(min(tries, (budget - 1) // cost), 1)
                members[place.target] = Member(
                    place, row.key_prefix, row.certificate, tries, tries * cost, budget, row.presentations > 1
                )
        groups = Groups(members)
        for place, pair in desk.store.observations(PairTest, desk.run.run, mechanism=name):
            groups.note(pair.issuer_target, place.target, _telling(groups, place, pair))
        return groups

    def _conclude(self, desk: Desk, name: str, groups: Groups) -> None:
        sizes, unresolved = Counter(map(groups.group_of, groups.members)), groups.unresolved()
        if self.options.exhaustive:
            unresolved = groups.without_a_verdict()
        conclusions = []
        for place, trait in desk.store.observations(Trait, desk.run.run, mechanism=name):
            row = Grouped(status=trait.status, detail=trait.detail, mechanism=name, honours_own=trait.honours_own)
            if trait.honours_own:
                group = groups.group_of(place.target)
                row = replace(row, group=group, size=sizes[group], resolved=group not in unresolved)
            elif trait.honours_own is False:
                row = replace(row, group=place.target, size=1, resolved=True)
            conclusions.append(Observation(place, row))
        with desk.store.writing():
            desk.store.fetch("DELETE FROM groups WHERE run = ? AND mechanism = ?", desk.run.run, name)
            desk.store.insert(conclusions)


def _telling(groups: Groups, place: Place, pair: PairTest) -> bool | None:
    """A few misses at a pool do not tell two hosts apart."""
    return None if pair.accepted is False and groups.members[place.target].is_pool else pair.accepted


def _learn(groups: Groups, name: str, observations: Sequence[Observation]) -> None:
    for place, row in ((seen.place, seen.row) for seen in observations):
        if isinstance(row, PairTest):
            groups.note(row.issuer_target, place.target, _telling(groups, place, row))
            groups.members[row.issuer_target].budget -= 1
            groups.members[place.target].budget -= (
                max(row.presentations + (row.accepted is None), 1) * CATALOGUE[name].connections_to_present
            )
