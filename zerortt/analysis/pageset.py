"""A run's page loads as the simulations take them: a domain tree for each site, and which of its hosts share trust."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

import pandas as pd

from zerortt.analysis.models import pageloads
from zerortt.analysis.models.pageloads import Trust
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store import summaries
from zerortt.store.imported import Page, PageHost
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run
from zerortt.trees import Attribution, Node, Tree, depth
from zerortt.units import counted


@dataclass(frozen=True, slots=True)
class Site:
    page: Page
    tree: Tree
    trust: Trust


@dataclass(frozen=True, slots=True)
class PageSet:
    """One good load of each site. `figures` has a row for each, and `exclusions` says which loads were left out.

    `evidence` are the runs that probed the pages' hosts for certificates and shared sessions.
    """

    sites: list[Site]
    figures: pd.DataFrame
    exclusions: str
    evidence: tuple[Run, ...]


def page_set(reader: FrameReader, run: Run) -> PageSet:
    store, loads = reader.store, defaultdict(list)
    left_out = dict.fromkeys(("failed", "had a warm cache", "used no TLS", "repeated a site"), 0)
    for page in store.records(Page, run.run):
        reasons = (page.status != "ok", page.repeat_view, not page.hosts, page.site in loads)
        if any(reasons):
            left_out[list(left_out)[reasons.index(True)]] += 1
        if not any(reasons[:-1]):
            loads[page.site].append(page)
    rows = groupby(store.records(PageHost, run.run), lambda row: row.page)
    trees = {number: [_node(row) for row in found] for number, found in rows}

    def lacks(page: Page) -> tuple[bool, bool]:
        return depth(trees[page.page]) is None, not any(node.names for node in trees[page.page])

    evidence = _evidence(store, run)
    certified = {host: names for each in evidence for host, names in summaries.certificate_names(store, each).items()}
    tested = [summaries.tls_groups(store, each.run) for each in reversed(evidence)]
    sites = []
    for page in (min(found, key=lacks) for found in loads.values()):
        tree, hosts = trees[page.page], pageloads.hosts_of(trees[page.page])
        names = {host: certified[host] for host in hosts if host in certified}
        names |= {node.host: frozenset(node.names) for node in tree if node.names and node.has_handshake}
        shared = next((each for each in tested if each.keys() >= set(hosts)), {})
        sites.append(Site(page, tree, Trust(names, {host: shared[host] for host in hosts if shared.get(host)})))
    figures = pd.DataFrame([pageloads.page_figures(site.tree, site.trust) for site in sites], dtype="Int64")
    figures.insert(0, "site", [site.page.site for site in sites])
    gone = ", ".join(f"{count:,} that {words}" for words, count in left_out.items() if count)
    exclusions = f"{counted(len(sites), 'site')}, from {counted(len(sites) + sum(left_out.values()), 'page load')}"
    exclusions += f"; left out are {gone}" if gone else ""
    if not sites:
        raise NoData(exclusions)
    return PageSet(sites, figures, f"{exclusions}.", evidence)


def _node(row: PageHost) -> Node:
    known = (row.start_ms, row.before_onload, row.certificate_names)
    return Node(row.host, row.port, row.tls, row.answered, row.parent_node, Attribution(row.cause), *known)


def _evidence(store: StoreReader, pages: Run) -> tuple[Run, ...]:
    """Return the complete runs that probed these pages' hosts."""
    theirs = (run for run in store.runs() if run.options.get("from_run") in (str(pages.run), pages.name or ""))
    is_import = "hosts" not in pages.tables
    return tuple(
        run
        for run in theirs
        if run.complete and (run.options.get("within_pages") or (is_import and run.study == "scan"))
    )


def host_rows(site: Site) -> pd.DataFrame:
    """Return a page's TLS hosts with their trust groups by certificate, by resumption and by both, numbered from 1."""
    hosts = pageloads.hosts_of(site.tree)
    nodes = [node for node in site.tree if node.has_handshake]
    parents = [None if node.parent is None else site.tree[node.parent].host for node in nodes]
    frame = pd.DataFrame({"site": site.page.site, "host": hosts, "parent": pd.array(parents, "string")})
    frame["cause"] = [node.cause.value for node in nodes]
    groupings = pageloads.groupings(hosts, site.trust)
    for name, groups in groupings.items():
        numbers = {host: n for n, group in enumerate(groups or [], 1) for host in group}
        frame[f"{name}group"] = pd.array([numbers.get(host) for host in hosts], "Int64")
    full = pageloads.full_handshake_hosts(site.tree, union) if (union := groupings[""]) else None
    return frame.assign(pays=pd.array([None if full is None else host in full for host in hosts], "boolean"))
