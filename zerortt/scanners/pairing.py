"""Choosing which pairs of hosts to test, so that the groups come out within a few connections per host.

Hosts that share a trait form a class. Going from the most telling trait to the least, the groups found so far
in a class are tested against their neighbours in it, then against those further off. A class of like hosts thus
merges along a chain at two tests per host, and the large group's members share the cost of all later tests.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from zerortt.model import Endpoint
from zerortt.net.pacer import network_of
from zerortt.store.schema import Place

# The traits that a class has in common. Those of the last two are tested again between other members.
_LEVELS = (
    ("key", "certificate", "listener"),
    ("key", "certificate"),
    ("key", "listener"),
    ("key",),
    ("certificate", "listener"),
    ("certificate",),
    ("listener",),
    ("address",),
    ("network",),
)
_TESTED_TWICE = (("key",), ("certificate",))
_SAMPLE_SHARE, _MIN_SAMPLE, _MAX_SAMPLE = 0.1, 20, 3000


@dataclass(slots=True)
class Servers:
    """What is known of the servers behind the names that have the same address, port and certificate.

    `hits` counts their own credentials that were honoured without a miss.
    """

    hits: int = 0
    is_pool: bool = False


@dataclass(slots=True, kw_only=True)
class Member:
    """A host that honours its own credentials, and so can be tested against others.

    It may take part in `tests` more tests and get `budget` more connections. Presenting a credential to it takes
    between `least_cost` and `most_cost` of them. It is paired only with hosts on one of its `pages`; without
    `--within-pages`, all hosts are on page 0.
    """

    place: Place
    key: bytes | None
    certificate: bytes | None
    tests: int
    budget: int
    least_cost: int = 1
    most_cost: Callable[[Servers], int] = field(default=lambda _: 1)
    servers: Servers = field(default_factory=Servers)
    pages: Sequence[int] = (0,)
    quic_endpoint: Endpoint | None = None

    def trait(self, name: str) -> Hashable | None:
        assert self.place.address
        if name == "network":
            return network_of(self.place.address)
        listener = self.place.address, self.place.port
        return {"key": self.key, "certificate": self.certificate, "listener": listener, "address": listener[0]}[name]

    @property
    def can_be_tested(self) -> bool:
        """Whether it has room for a pair, which is two tests: it issues one credential and is presented one."""
        return self.tests >= 2 and self.budget > self.least_cost

    @property
    def allowance(self) -> int:
        """The connections that presenting a credential to it may take."""
        return min(self.most_cost(self.servers), self.budget - 1)


@dataclass(frozen=True, slots=True)
class Pair:
    a: Member
    b: Member
    reason: str
    allowances: tuple[int | None, int | None] = (None, None)


class Groups:
    """The members by target, and what is known of who shares with whom."""

    def __init__(self, members: dict[int, Member]) -> None:
        self.members = members
        self._parent = {target: target for target in members}
        self._tested: dict[tuple[int, int], bool | None] = {}
        self._accepted: set[tuple[int, int]] = set()

    def group_of(self, target: int) -> int:
        while self._parent[target] != target:
            self._parent[target] = self._parent[self._parent[target]]
            target = self._parent[target]
        return target

    def note(self, issuer: int, host: int, accepted: bool | None) -> None:
        """Record a test. Acceptance both ways joins two groups, and a refusal either way keeps the pair apart."""
        key = min(issuer, host), max(issuer, host)
        for target in key:
            self.members[target].tests -= 1
        if self._tested.get(key) is not False:
            self._tested[key] = accepted
        if accepted:
            self._accepted.add((issuer, host))
            if (host, issuer) in self._accepted:
                first, second = sorted((self.group_of(issuer), self.group_of(host)))
                self._parent[second] = first

    def was_tested(self, a: int, b: int) -> bool:
        return (min(a, b), max(a, b)) in self._tested

    def refusals(self) -> Counter[frozenset[int]]:
        """Count for each two groups the pairs of their members that were found not to share."""
        return Counter(frozenset(map(self.group_of, pair)) for pair, shared in self._tested.items() if shared is False)

    def classes(self, level: Iterable[str]) -> Iterator[dict[int, list[Member]]]:
        """Yield each set of members that have these traits in common and span several groups, by group."""
        found: dict[Hashable, dict[int, list[Member]]] = defaultdict(lambda: defaultdict(list))
        for target, member in self.members.items():
            if None not in (traits := tuple(member.trait(name) for name in level)):
                for page in member.pages:
                    found[page, traits][self.group_of(target)].append(member)
        return (groups for groups in found.values() if len(groups) > 1)

    def without_a_verdict(self) -> set[int]:
        """Return the groups of the pairs whose test gave no verdict, unless other members have settled it."""
        refusals = self.refusals()
        pairs = (frozenset(map(self.group_of, pair)) for pair, shared in self._tested.items() if shared is not False)
        return {group for pair in pairs if len(pair) == 2 and not refusals[pair] for group in pair}

    def unresolved(self) -> set[int]:
        """Return the groups that have a candidate from which they were never told apart."""
        refusals, open_groups = self.refusals(), set()
        parted: dict[int, set[int]] = defaultdict(set)
        for pair in (pair for pair in refusals if len(pair) == 2):
            for group in pair:
                parted[group] |= pair
        for level in (("key",), ("certificate",), ("network",)):
            for groups in self.classes(level):
                for group in groups:
                    if sum(other in groups for other in parted[group] | {group}) < len(groups):
                        open_groups.add(group)
        return open_groups


def all_pairs(groups: Groups) -> Iterator[Pair]:
    """Yield every untested pair once, for the first page that both hosts are on."""
    pages = defaultdict(list)
    for member in groups.members.values():
        for page in member.pages:
            pages[page].append(member)
    for page, members in pages.items():
        for a, b in combinations(members, 2):
            if min(set(a.pages) & set(b.pages)) == page and not groups.was_tested(a.place.target, b.place.target):
                yield Pair(a, b, "exhaustive")


def batches(groups: Groups, *, unlike_too: bool = False) -> Iterator[list[Pair]]:
    """Yield batches of pairs, each planned from the results of those before it.

    With `unlike_too`, the tests that are left at the end go to pairs without a common trait.
    """
    levels = [*((level, 1) for level in _LEVELS), *((level, 2) for level in _TESTED_TWICE)]
    for level, wanted in [*levels, ((), 1)] if unlike_too else levels:
        reach = 1
        while batch := _batch(groups, level, wanted, reach):
            yield batch
            reach *= 2


def _batch(groups: Groups, level: tuple[str, ...], wanted: int, reach: int) -> list[Pair]:
    """Pair every group with up to `reach` new neighbours on each side, until `wanted` refusals part them.

    A pair is planned only if both hosts have tests left, and the connections that it may take are set aside for it.
    """
    refusals, batch = groups.refusals(), []
    pairs, reserved = Counter[int](), Counter[int]()

    def is_free(member: Member) -> bool:
        target = member.place.target
        return member.tests - 2 * pairs[target] >= 2 and member.budget - reserved[target] > member.allowance

    def free_member(members: list[Member], other: Member | None = None) -> Member | None:
        while members and not is_free(members[-1]):
            members.pop()
        fitting = filter(is_free, reversed(members))
        return next(
            (m for m in fitting if not other or not groups.was_tested(m.place.target, other.place.target)), None
        )

    for found in groups.classes(level):
        able = {
            group: sorted((m for m in members if m.can_be_tested), key=lambda m: (m.tests, m.budget))
            for group, members in found.items()
        }
        order = sorted((group for group in able if able[group]), key=lambda group: (-len(found[group]), group))
        for at, group in enumerate(order):
            met = 0
            for other in (order[later] for later in range(at + 1, len(order))):
                if met == reach or not free_member(able[group]):
                    break
                if refusals[frozenset((group, other))] >= wanted or not (b := free_member(able[other])):
                    continue
                if a := free_member(able[group], b):
                    batch.append(Pair(a, b, "+".join(level) or "page", (a.allowance, b.allowance)))
                    refusals[frozenset((group, other))] = wanted  # so that another page does not plan them again
                    met += 1
                    for member in (a, b):
                        pairs[member.place.target] += 1
                        reserved[member.place.target] += 1 + member.allowance
    return batch


def sample(groups: Groups, seed: int) -> list[Pair]:
    """Return random pairs that have no trait in common, each host in at most one. They show what the traits miss."""
    members = list(groups.members.values())
    pairs: list[Pair] = []
    random.Random(seed).shuffle(members)
    size = min(max(round(_SAMPLE_SHARE * len(members)), _MIN_SAMPLE), _MAX_SAMPLE)
    for a, b in zip(members[::2], members[1::2], strict=False):
        alike = any(a.trait(name) == b.trait(name) is not None for name in ("key", "certificate", "network"))
        if not alike and len(pairs) < size:
            pairs.append(Pair(a, b, "sample", (a.allowance, b.allowance)))
    return [
        p
        for p in pairs
        if p.a.can_be_tested and p.b.can_be_tested and not groups.was_tested(p.a.place.target, p.b.place.target)
    ]
