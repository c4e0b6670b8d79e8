"""The page loads of a run as the simulations take them: one tree for each site, with what is known of trust."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import pandas as pd

from zerortt.analysis.models import pageloads
from zerortt.analysis.models.pageloads import Trust
from zerortt.analysis.results import FrameReader
from zerortt.store.imported import Page, PageHost
from zerortt.store.reader import StoreReader
from zerortt.store.tables import TABLES, Run
from zerortt.trees import Attribution, Node, Tree
from zerortt.units import counted

_TLS_MECHANISMS = "'tls12-id', 'tls12-ticket', 'tls13-psk', 'quic-psk'"


@dataclass(frozen=True, slots=True)
class Site:
    page: Page
    tree: Tree
    trust: Trust


@dataclass(frozen=True, slots=True)
class PageSet:
    """`figures` has a row for each of `sites`. `evidence` are the runs that probed their hosts."""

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
        return page.depth is None, not any(node.names for node in trees[page.page])

    evidence = _evidence(store, run)
    certified, tested = _certificates(store, evidence), [_shared(store, each) for each in reversed(evidence)]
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
    return PageSet(sites, figures, f"{exclusions}; left out are {gone}." if gone else f"{exclusions}.", evidence)


def _node(row: PageHost) -> Node:
    known = (row.start_ms, row.before_onload, row.certificate_names)
    return Node(row.host, row.port, row.tls, row.answered, row.parent_node, Attribution(row.cause), *known)


def _evidence(store: StoreReader, pages: Run) -> tuple[Run, ...]:
    """The complete runs that probed these pages' hosts."""
    theirs = (run for run in store.runs() if run.options.get("from_run") in (str(pages.run), pages.name or ""))
    is_import = "hosts" not in pages.tables
    return tuple(
        run
        for run in theirs
        if run.complete and (run.options.get("within_pages") or (is_import and run.study == "scan"))
    )


def _certificates(store: StoreReader, runs: Sequence[Run]) -> dict[str, frozenset[str]]:
    [column], names = TABLES["certificates"].select("names"), dict[str, frozenset[str]]()
    for run in runs:
        for table in (table for table in ("quic", "tls12", "tls13", "traits") if table in run.tables):
            query = f"SELECT host, names FROM {table} JOIN certificates ON certificate = fingerprint WHERE run = ?"
            names |= {host: frozenset(column.decode(found)) for host, found in store.fetch(query, run.run)}
    return names


def _shared(store: StoreReader, run: Run) -> dict[str, set[tuple[str, int]]]:
    """The groups of every host whose TLS sessions the run set out to test."""
    shared: dict[str, set[tuple[str, int]]] = {}
    query = f'SELECT host, mechanism, "group" FROM groups WHERE run = ? AND mechanism IN ({_TLS_MECHANISMS})'
    for host, mechanism, group in store.fetch(query, run.run):
        shared.setdefault(host, set()).update([(mechanism, group)] if group else [])
    return shared


def host_rows(site: Site) -> pd.DataFrame:
    """Each TLS host of a page with its three groups, numbered within the page."""
    hosts = pageloads.hosts_of(site.tree)
    nodes = [node for node in site.tree if node.has_handshake]
    parents = [None if node.parent is None else site.tree[node.parent].host for node in nodes]
    frame = pd.DataFrame({"site": site.page.site, "host": hosts, "parent": pd.array(parents, "string")})
    frame["cause"] = [node.cause.value for node in nodes]
    groupings = pageloads.groupings(hosts, site.trust)
    for name, groups in groupings.items():
        numbers = {host: n for n, group in enumerate(groups or [], 1) for host in group}
        frame[f"{name}group"] = pd.array([numbers.get(host) for host in hosts], "Int64")
    paying = pageloads.payers(site.tree, union) if (union := groupings[""]) else None
    return frame.assign(pays=pd.array([None if paying is None else host in paying for host in hosts], "boolean"))
