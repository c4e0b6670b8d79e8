"""The page loads of a run as the simulations take them: one tree for each site, with what is known of trust."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

import pandas as pd

from zerortt.analysis.models import pageloads
from zerortt.analysis.models.pageloads import Trust
from zerortt.analysis.results import Reading
from zerortt.store.imported import Page, PageHost
from zerortt.store.reader import StoreReader
from zerortt.store.tables import TABLES, Run
from zerortt.trees import Cause, Node, Tree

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


def page_set(reading: Reading, run: Run) -> PageSet:
    store, loads = reading.store, defaultdict(list)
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

    probed, evidence = _probed(store, run)
    sites = []
    for page in (min(found, key=lacks) for found in loads.values()):
        tree, hosts = trees[page.page], pageloads.hosts_of(trees[page.page])
        names = {host: probed.names[host] for host in hosts if host in probed.names}
        names |= {node.host: frozenset(node.names) for node in tree if node.names and node.shakes_hands}
        sites.append(Site(page, tree, Trust(names, {h: probed.shared[h] for h in hosts if h in probed.shared})))
    figures = pd.DataFrame([pageloads.page_figures(site.tree, site.trust) for site in sites], dtype="Int64")
    figures.insert(0, "site", [site.page.site for site in sites])
    gone = ", ".join(f"{count:,} that {words}" for words, count in left_out.items() if count)
    exclusions = f"{len(sites):,} sites, from {len(sites) + sum(left_out.values()):,} page loads"
    return PageSet(sites, figures, f"{exclusions}; left out are {gone}." if gone else f"{exclusions}.", evidence)


def _node(row: PageHost) -> Node:
    known = (row.start_ms, row.before_onload, row.certificate_names)
    return Node(row.host, row.port, row.tls, row.answered, row.parent_node, Cause(row.cause), *known)


def _probed(store: StoreReader, pages: Run) -> tuple[Trust, tuple[Run, ...]]:
    """From the latest complete `sharing --within-pages` of these pages, and the latest such scan of their hosts."""
    theirs = [
        run
        for run in store.runs()
        if run.complete and run.options.get("from_run") in (str(pages.run), pages.name or "")
    ]
    scans = [run for run in theirs if run.study == "scan" and "hosts" not in pages.tables][-1:]
    sharings = [run for run in theirs if run.options.get("within_pages")][-1:]
    names, shared, evidence = dict[str, frozenset[str]](), defaultdict(set), (*scans, *sharings)
    [column] = TABLES["certificates"].select("names")
    for run in evidence:
        for table in (table for table in ("quic", "tls12", "tls13", "traits") if table in run.tables):
            query = f"SELECT host, names FROM {table} JOIN certificates ON certificate = fingerprint WHERE run = ?"
            names |= {host: frozenset(column.decode(found)) for host, found in store.fetch(query, run.run)}
    query = (
        f'SELECT host, mechanism, "group" FROM groups WHERE run = ? AND "group" AND mechanism IN ({_TLS_MECHANISMS})'
    )
    for host, mechanism, group in (row for run in sharings for row in store.fetch(query, run.run)):
        shared[host].add((mechanism, group))
    return Trust(names, shared), evidence


def host_rows(site: Site) -> pd.DataFrame:
    """Each TLS host of a page with its three groups, numbered within the page."""
    hosts = pageloads.hosts_of(site.tree)
    nodes = [node for node in site.tree if node.shakes_hands]
    parents = [None if node.parent is None else site.tree[node.parent].host for node in nodes]
    frame = pd.DataFrame({"site": site.page.site, "host": hosts, "parent": pd.array(parents, "string")})
    frame["cause"] = [node.cause.value for node in nodes]
    groupings = pageloads.groupings(hosts, site.trust)
    for name, groups in groupings.items():
        numbers = {host: n for n, group in enumerate(groups or [], 1) for host in group}
        frame[f"{name}group"] = pd.array([numbers.get(host) for host in hosts], "Int64")
    paying = pageloads.payers(site.tree, union) if (union := groupings[""]) else None
    return frame.assign(pays=pd.array([None if paying is None else host in paying for host in hosts], "boolean"))
