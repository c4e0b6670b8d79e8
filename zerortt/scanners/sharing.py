"""Sharing: which hosts honour each other's credentials.

Round 1 asks whether each host honours its own, and notes its traits. Pairs are tested after it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.model import Endpoint, Target
from zerortt.scanners import candidates
from zerortt.scanners.candidates import Groups, Member, Pair, Servers
from zerortt.scanners.job import Work
from zerortt.scanners.options import SharingOptions
from zerortt.scanners.pairtests import CrossTest, OwnTest, most_connections
from zerortt.scanners.probes.base import Cost
from zerortt.scanners.quicsearch import MOST_ENDPOINTS
from zerortt.scanners.serverpools import HITS_FOR_ONE_SERVER
from zerortt.scanners.step import Step
from zerortt.scanners.study import Desk, RunSteps, Study
from zerortt.scanners.trial import most_presentations
from zerortt.store.agenda import Appointment
from zerortt.store.pagehosts import Listener, hosts_by_page
from zerortt.store.schema import Packed, Place
from zerortt.store.studytables import Grouped, PairTest, Trait
from zerortt.store.tables import TABLES, Observation

_USUAL_CONNECTIONS = 2 + 4 + HITS_FOR_ONE_SERVER  # its own test, two pairs, and the proof that it is one server
# Names that are met together can fall into step with servers that take turns, so their first tries prove too little.
_HITS_ALONE = 2


class Sharing(Study[SharingOptions]):
    name = "sharing"
    model = SharingOptions
    result = "groups"
    tables = ("traits", "pairs", "groups")

    @property
    def judged(self) -> tuple[str, ...]:
        return ("traits", "pairs")

    @property
    def is_one_look(self) -> bool:
        return False

    @property
    def shortcuts(self) -> tuple[str, ...]:
        return self.options.mechanisms

    def cost(self, targets: int) -> Cost:
        options, names = self.options, self.shortcuts
        if not options.exhaustive:
            return Cost(len(names) * min(_USUAL_CONNECTIONS, options.cap), len(names) * options.cap)
        each = [CATALOGUE[name].connections_to_present for name in names]
        usual = sum(2 + HITS_FOR_ONE_SERVER * cost + (targets - 1) * (1 + cost) for cost in each)
        own = 8 + MOST_ENDPOINTS + most_presentations(options.tries)
        return Cost(
            usual, sum(own + (targets - 1) * (2 + most_connections(name, options.tries, Servers())) for name in names)
        )

    def work(self, desk: Desk, appointment: Appointment) -> Work:
        return self.usual_work(appointment)

    def usual_work(self, appointment: Appointment) -> Work:
        return OwnTest(self.shortcuts, self.options.tries, None if self.options.exhaustive else self.options.cap)

    async def finale(self, desk: Desk, run_steps: RunSteps) -> None:
        for name in self.shortcuts:
            groups = await asyncio.to_thread(self._known, desk, name)
            plans = self._plans(groups)
            while (pairs := await asyncio.to_thread(next, plans, None)) is not None:
                await run_steps(self._steps(desk, name, pairs), partial(self._learn, groups))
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
            at = pair.a.place
            work = CrossTest(name, pair.a, pair.b, pair.allowances, self.options.tries, pair.reason)
            target = Target(at.target, at.rank, at.host, at.port, at.family, at.address)
            yield Step(desk.run.run, target, work, name=at.name)

    def _known(self, desk: Desk, name: str) -> Groups:
        """Everything comes from the store, so an interrupted run goes on where it was."""
        arrived = "status NOT IN ('timeout', 'unreachable', 'refused')"  # An outage must not use up the cap.
        query = f"SELECT target, count(*) FROM attempts WHERE run = ? AND mechanism = ? AND {arrived} GROUP BY target"
        used, members = dict(desk.store.fetch(query, desk.run.run, name)), {}
        traits = desk.store.observations(Trait, desk.run.run, mechanism=name)
        servers = _servers_of(traits)
        pages = self._pages(desk) if self.options.within_pages else None
        for place, row in (seen for seen in traits if seen[1].honours_own):
            members[place.target] = Member(
                place=place,
                key=row.key_prefix,
                certificate=row.certificate,
                tests=self.options.tests,
                budget=self.options.cap - used.get(place.target, 0),
                least_cost=CATALOGUE[name].connections_to_present,
                most_cost=partial(most_connections, name, self.options.tries),
                servers=servers[place.address, place.port, row.certificate],
                circles=(0,) if pages is None else pages[place.host, place.port],
                quic_endpoint=_quic_elsewhere(place, row),
            )
        groups = Groups(members)
        for place, pair in desk.store.observations(PairTest, desk.run.run, mechanism=name):
            self._note(groups, place, pair)
        return groups

    def _learn(self, groups: Groups, rows: Sequence[Packed]) -> None:
        for place, row in (TABLES[table].observation(values) for table, values in rows):
            if isinstance(row, PairTest):
                self._note(groups, place, row)
                groups.members[row.issuer_target].budget -= 1
                groups.members[place.target].budget -= row.connections

    def _note(self, groups: Groups, place: Place, test: PairTest) -> None:
        groups.note(test.issuer_target, place.target, test.accepted)
        servers = groups.members[place.target].servers
        servers.hits += test.own_acceptances or 0
        servers.is_pool |= test.own_acceptances != test.own_presentations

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
                # Rows of format 1 have no `pool_seen`, and their few refusals may be a pool's chance.
                sure = not trait.presentations or trait.pool_seen is not None
                row = replace(row, group=place.target, size=1, resolved=sure)
            conclusions.append(Observation(place, row))
        with desk.store.writing():
            desk.store.fetch("DELETE FROM groups WHERE run = ? AND mechanism = ?", desk.run.run, name)
            desk.store.insert(conclusions)


def _quic_elsewhere(place: Place, trait: Trait) -> Endpoint | None:
    if not (trait.quic_address and trait.quic_port):
        return None
    return Endpoint(place.name, trait.quic_address, trait.quic_port, origin_port=place.port, via=trait.quic_name)


def _servers_of(traits: Sequence[tuple[Place, Trait]]) -> dict[Hashable, Servers]:
    """By address, port and certificate. One name's miss gives a pool away, also for the names that were lucky at it."""
    pools = {(at.address, at.port) for at, row in traits if row.acceptances < row.presentations and row.pool_seen}
    alike = defaultdict(list)
    for place, row in traits:
        alike[place.address, place.port, row.certificate].append(row)
    found: dict[Hashable, Servers] = {}
    for (address, port, certificate), rows in alike.items():
        # One ticket in 65,536 looks like mbedTLS's by chance, and then gives only four bytes of its name.
        keys = [row.key_prefix[:4] for row in rows if row.key_prefix]
        has_missed = any(0 < row.acceptances < row.presentations for row in rows)
        is_pool = (address, port) in pools or has_missed or 1 < len(set(keys)) < len(keys)
        hits = min(sum(row.acceptances for row in rows), HITS_FOR_ONE_SERVER - _HITS_ALONE)
        found[address, port, certificate] = Servers(hits, is_pool)
    return found
