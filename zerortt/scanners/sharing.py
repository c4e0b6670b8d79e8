"""Sharing: which hosts honour each other's credentials.

Round 1 asks whether each host honours its own, and notes its traits. Pairs are tested after it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.mechanisms.tls import TlsFacts
from zerortt.model import Failure, Status, Target
from zerortt.scanners import candidates, hitrate
from zerortt.scanners.calibration import calibrate
from zerortt.scanners.candidates import Groups, Member, Pair
from zerortt.scanners.engine import Step
from zerortt.scanners.hitrate import HitRate
from zerortt.scanners.job import Work
from zerortt.scanners.options import SharingOptions
from zerortt.scanners.probes.base import Cost, ending
from zerortt.scanners.probes.handshake import keep_certificate
from zerortt.scanners.study import Desk, RunSteps, Study
from zerortt.scanners.visit import Trial, Visit
from zerortt.store.agenda import Appointment
from zerortt.store.pagehosts import Listener, hosts_by_page
from zerortt.store.schema import Packed, Place
from zerortt.store.studytables import Grouped, PairTest, Trait
from zerortt.store.tables import TABLES, Observation
from zerortt.wire.tickets import candidate_key

_POOL_TRIES = 4
_EXHAUSTIVE_TRIES = 2
_WANTS_CERTIFICATE = Failure(Status.BLOCKED, "left out, as it asks for a client certificate")
_MAY_BE_CHANCE = Failure(Status.REJECTED, "too few misses to tell a refusal from a pool's chance")


@dataclass(frozen=True, slots=True)
class _Meet:
    """Without a `cap`, the host's hit rate is measured. With one, the first hit must do."""

    mechanisms: tuple[str, ...]
    cap: int | None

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
            trial = await self._own(visit, mechanism, obtained)
            row = Trait(
                **ending(obtained.failure, trial.failure),
                mechanism=name,
                honours_own=trial.verdict,
                presentations=len(trial.outcomes),
                acceptances=trial.acceptances,
                key_prefix=candidate_key(obtained.credentials[-1].token) if obtained.credentials else None,
                certificate=keep_certificate(visit, facts.chain[0]) if facts.chain else None,
            )
            visit.keep(row)

    async def _own(self, visit: Visit, mechanism: Mechanism[object], obtained: Outcome[object]) -> Trial[object]:
        if not obtained.credentials:
            return Trial(obtained.issued)
        if not self.cap:
            found = await calibrate(visit, mechanism, obtained)
            return Trial(found.verdict, found.answered, found.failure)
        entry = CATALOGUE[mechanism.name]
        tries = min((self.cap - entry.connections_to_obtain) // entry.connections_to_present, hitrate.HOPELESS)
        async with visit.alone():
            return await visit.trial(mechanism, obtained, tries, same_credential=True)


@dataclass(frozen=True, slots=True)
class _Exchange:
    """The step's own host is `a`. Every credential is obtained for the one test, as it may be single-use.

    `tries` and `in_doubt` are those of `a` and `b`.
    """

    mechanism: str
    b: Place
    tries: tuple[int, int]
    in_doubt: tuple[bool, bool]
    reason: str

    async def run(self, visit: Visit) -> None:
        mechanism, other = visit.mechanism(self.mechanism, chosen_cookie=True), visit.to(self.b)
        for issuer, host, side in ((visit, other, 1), (other, visit, 0)):
            trial = (
                Trial[object](failure=mechanism)
                if isinstance(mechanism, Failure)
                else await _cross(mechanism, issuer, host, self.tries[side])
            )
            if trial.verdict is False and self.in_doubt[side]:
                trial = replace(trial, verdict=None, failure=_MAY_BE_CHANCE)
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
    async with host.alone() if tries > 1 else nullcontext():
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
        usual = sum(hitrate.ENOUGH_HITS * (1 + cost) + (targets - 1) * (1 + _EXHAUSTIVE_TRIES * cost) for cost in each)
        own, others = 2 + hitrate.MAX_PRESENTATIONS, targets - 1
        return Cost(usual, sum(own * (2 + cost) + others * (2 + hitrate.MAX_MISSES * cost) for cost in each))

    def work(self, desk: Desk, appointment: Appointment) -> Work:
        return self.usual_work(appointment)

    def usual_work(self, appointment: Appointment) -> Work:
        return _Meet(self.shortcuts, None if self.options.exhaustive else self.options.cap)

    async def finale(self, desk: Desk, run_steps: RunSteps) -> None:
        for name in self.shortcuts:
            groups = await asyncio.to_thread(self._known, desk, name)
            plans = self._plans(groups)
            while (pairs := await asyncio.to_thread(next, plans, None)) is not None:
                await run_steps(self._steps(desk, name, pairs), partial(_learn, groups, name))
            await asyncio.to_thread(self._conclude, desk, name, groups)

    def _plans(self, groups: Groups) -> Iterator[Iterable[Pair]]:
        if self.options.exhaustive:
            yield candidates.everyone(groups)
            return
        # The sample goes first, while every host can still afford to be drawn.
        if not self.options.within_pages:
            yield candidates.sample(groups, self.options.seed)
        yield from candidates.waves(groups, unlike_too=self.options.within_pages)

    def _pages(self, desk: Desk) -> dict[Listener, list[int]]:
        found = defaultdict(list)
        for (page, _), hosts in hosts_by_page(
            desk.store, desk.store.run_named(self.options.from_run or "").run
        ).items():
            for host in hosts:
                found[host].append(page)
        return found

    def _steps(self, desk: Desk, name: str, pairs: Iterable[Pair]) -> Iterator[Step]:
        for pair in pairs:
            a, b = pair.a, pair.b
            work, at = _Exchange(name, b.place, (a.tries, b.tries), (a.in_doubt, b.in_doubt), pair.reason), a.place
            target = Target(at.target, at.rank, at.host, at.port, at.family, at.address)
            yield Step(desk.run.run, target, work, name=at.name)

    def _known(self, desk: Desk, name: str) -> Groups:
        """Everything comes from the store, so an interrupted run goes on where it was."""
        query = "SELECT target, count(*) FROM attempts WHERE run = ? AND mechanism = ? GROUP BY target"
        used, members = dict(desk.store.fetch(query, desk.run.run, name)), {}
        traits = desk.store.observations(Trait, desk.run.run, mechanism=name)
        # One name's miss gives a pool away, also for the names that were lucky at it.
        pools = {(place.address, place.port) for place, row in traits if row.acceptances < row.presentations}
        cost = CATALOGUE[name].connections_to_present
        pages = self._pages(desk) if self.options.within_pages else None
        for place, row in (seen for seen in traits if seen[1].honours_own):
            circles = (0,) if pages is None else pages[place.host, place.port]
            budget = self.options.cap - used.get(place.target, 0)
            if self.options.exhaustive:
                needed = HitRate(row.acceptances, row.presentations).misses_for_refusal
                tries, in_doubt = max(needed or hitrate.MAX_MISSES, _EXHAUSTIVE_TRIES), needed is None
            else:
                in_doubt = (place.address, place.port) in pools
                tries = max(min(_POOL_TRIES, (budget - 1) // cost), 1) if in_doubt else 1
            members[place.target] = Member(
                place, row.key_prefix, row.certificate, tries, tries * cost, budget, in_doubt, circles
            )
        groups = Groups(members)
        for place, pair in desk.store.observations(PairTest, desk.run.run, mechanism=name):
            groups.note(pair.issuer_target, place.target, pair.accepted)
        return groups

    def _conclude(self, desk: Desk, name: str, groups: Groups) -> None:
        unresolved = groups.without_a_verdict() if self.options.exhaustive else groups.unresolved()
        hosts, conclusions = defaultdict(set), []
        for target, member in groups.members.items():
            hosts[groups.group_of(target)].add(member.place.host)
        for place, trait in desk.store.observations(Trait, desk.run.run, mechanism=name):
            row = Grouped(status=trait.status, detail=trait.detail, mechanism=name, honours_own=trait.honours_own)
            if trait.honours_own:
                group = groups.group_of(place.target)
                row = replace(row, group=group, size=len(hosts[group]), resolved=group not in unresolved)
            elif trait.honours_own is False:
                # A large pool, too, misses as often as a small cap allows.
                sure = not trait.presentations or HitRate(0, trait.presentations).settled
                row = replace(row, group=place.target, size=1, resolved=sure)
            conclusions.append(Observation(place, row))
        with desk.store.writing():
            desk.store.fetch("DELETE FROM groups WHERE run = ? AND mechanism = ?", desk.run.run, name)
            desk.store.insert(conclusions)


def _learn(groups: Groups, name: str, rows: Sequence[Packed]) -> None:
    for place, row in (TABLES[table].observation(values) for table, values in rows):
        if isinstance(row, PairTest):
            groups.note(row.issuer_target, place.target, row.accepted)
            groups.members[row.issuer_target].budget -= 1
            groups.members[place.target].budget -= (
                max(row.presentations + (row.accepted is None), 1) * CATALOGUE[name].connections_to_present
            )
