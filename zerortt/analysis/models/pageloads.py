"""Full handshakes in page loads with no, same-host and cross-host resumption (Sy 2019, 5.4)."""

import random
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import pandas as pd
from networkx.utils import UnionFind

from zerortt import trees
from zerortt.trees import Tree

POLICIES = ("none", "same-host", "cross-host")
MAX_PAIRS = 10_000

Groups = list[set[str]]


@dataclass(frozen=True, slots=True)
class Trust:
    """The evidence that hosts trust each other: each one's certificate names, and its session-sharing groups.

    A host of which nothing is known is absent.
    """

    names: Mapping[str, Collection[str]]
    shared: Mapping[str, Collection[Hashable]]


@dataclass(frozen=True, slots=True)
class Costs:
    """The cost of one handshake: the delay that the client sees, and either peer's CPU time."""

    full_ms: float
    resumed_ms: float
    cpu_full_ms: float
    cpu_resumed_ms: float


def hosts_of(tree: Tree) -> list[str]:
    return [node.host for node in tree if node.has_handshake]


def trust_groups(hosts: Sequence[str], trust: Trust, *, certificates: bool, resumption: bool) -> Groups:
    """Group the hosts. Two are joined if one's certificate covers the other, or they resume each other's sessions."""
    links = UnionFind(hosts)
    for pair in _covered(hosts, trust) if certificates else ():
        links.union(*pair)
    first_in: dict[Hashable, str] = {}
    for host in hosts if resumption else ():
        for group in trust.shared.get(host, ()):
            links.union(host, first_in.setdefault(group, host))
    groups = defaultdict(set)
    for host in hosts:
        groups[links[host]].add(host)
    return list(groups.values())


def _covered(hosts: Sequence[str], trust: Trust) -> Iterator[tuple[str, str]]:
    """Yield each host with every host that its certificate covers. A wildcard is one whole label (RFC 9525, 6.3)."""
    answering_to = defaultdict(list)
    for host in hosts:
        answering_to[host].append(host)
        if "." in (parent := host.partition(".")[2]) and not host.rpartition(".")[2].isdigit():
            answering_to[f"*.{parent}"].append(host)
    for host in hosts:
        for name in answering_to.keys() & trust.names.get(host, ()):
            yield from ((host, other) for other in answering_to[name])


def full_handshake_hosts(tree: Tree, groups: Groups) -> set[str]:
    """Return the host of each group that needs the full handshake: the nearest to the root, then the first asked."""
    levels = trees.levels(tree)
    place = {node.host: (levels[at][0], at) for at, node in enumerate(tree) if node.has_handshake}
    return {min(group, key=place.__getitem__) for group in groups}


def groupings(hosts: Sequence[str], trust: Trust) -> dict[str, Groups | None]:
    """Return the trust groups by certificates, by resumption and by both, keyed by the prefix of their columns.

    A grouping is None if no host has that kind of evidence.
    """
    certified, tested = (any(host in evidence for host in hosts) for evidence in (trust.names, trust.shared))
    kinds = {"certificate_": (certified, False), "resumption_": (False, tested), "": (certified, tested)}
    return {
        name: trust_groups(hosts, trust, certificates=one, resumption=other) if one or other else None
        for name, (one, other) in kinds.items()
    }


def page_figures(tree: Tree, trust: Trust) -> dict[str, int | None]:
    hosts, depth = hosts_of(tree), trees.depth(tree)
    found = groupings(hosts, trust)
    full = full_handshake_hosts(tree, union := found[""] or [])
    group_depth = trees.longest_chain(tree, lambda node: node.has_handshake and node.host in full)
    return {
        "hosts": len(hosts),
        "depth": depth,
        "depth_onload": trees.depth_at_onload(tree),
        **{f"{name}groups": len(groups) if groups else None for name, groups in found.items()},
        "group_depth": group_depth if union and depth else None,
        "root_group_size": next((len(group) for group in union if hosts[0] in group), None),
        "hosts_with_certificate": sum(host in trust.names for host in hosts),
        "hosts_tested": sum(host in trust.shared for host in hosts),
        "depth_at_least": trees.depth_at_least(tree),
        "depth_onload_at_least": trees.depth_at_onload_at_least(tree),
    }


def two_sites(pages: Sequence[tuple[Sequence[str], Trust]]) -> pd.DataFrame:
    """Count the full handshakes under each policy for one site and then another, trusting certificates alone.

    Every ordered pair is taken, or a seeded sample where there are too many.
    """
    rng, numbers = random.Random(0), range(len(pages))
    pairs: Iterable[Sequence[int]] = permutations(numbers, 2)
    if len(pages) * (len(pages) - 1) > MAX_PAIRS:
        pairs = (rng.sample(numbers, 2) for _ in range(MAX_PAIRS))
    alone = [len(trust_groups(*page, certificates=True, resumption=False)) for page in pages]
    rows = []
    for one, other in pairs:
        (first, trust), (second, later) = pages[one], pages[other]
        both = list(dict.fromkeys([*first, *second]))
        groups = trust_groups(both, Trust({**later.names, **trust.names}, {}), certificates=True, resumption=False)
        new = sum(group.isdisjoint(first) for group in groups)
        rows.append((one, other, len(first) + len(second), len(both), alone[one] + new))
    return pd.DataFrame(rows, columns=["first", "second", *POLICIES])


def savings(full: Sequence[float], depths: Sequence[float], costs: Costs) -> pd.DataFrame:
    """Return each policy's costs and savings, given its mean full handshakes in all and in a row. The rest resume."""
    frame = pd.DataFrame({"resumption": POLICIES, "full_handshakes": full, "full_in_a_row": depths})
    resumed, resumed_in_a_row = full[0] - frame["full_handshakes"], depths[0] - frame["full_in_a_row"]
    cpu_saved = resumed * (costs.cpu_full_ms - costs.cpu_resumed_ms)
    delay_saved = resumed_in_a_row * (costs.full_ms - costs.resumed_ms)
    cpu_ms, delay_ms = full[0] * costs.cpu_full_ms, depths[0] * costs.full_ms
    return frame.assign(
        cpu_ms=cpu_ms - cpu_saved,
        delay_ms=delay_ms - delay_saved,
        handshakes_saved_pct=100 * resumed / full[0],
        cpu_saved_pct=100 * cpu_saved / cpu_ms,
        delay_saved_pct=100 * delay_saved / delay_ms,
    )
