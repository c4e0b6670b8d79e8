"""One site's domain tree."""

from collections import defaultdict

import pandas as pd
from matplotlib.axes import Axes

from zerortt import trees
from zerortt.analysis.artifacts.base import Content
from zerortt.analysis.figures import COLOURS
from zerortt.analysis.pageset import Site, host_rows, page_set
from zerortt.analysis.results import FrameReader
from zerortt.errors import InputError
from zerortt.store.tables import Run
from zerortt.trees import Attribution, Tree

_MOST_DRAWN, _FITS_WELL, _LABEL_CHARS = 50, range(4, 26), 38
_MARKS = {
    "Full handshake": ("o", COLOURS[0]),
    "Could resume across hosts": ("o", "white"),
    "Plain HTTP": ("s", "#d0d0d0"),
    "No answer": ("x", "black"),
}


def _chosen(sites: list[Site], wanted: str | None) -> Site:
    if not wanted:
        return min(sites, key=lambda site: (trees.depth(site.tree) is None, len(site.tree) not in _FITS_WELL))
    for name in (wanted.lower(), f"www.{wanted.lower()}"):
        if found := next((site for site in sites if site.page.site == name), None):
            return found
    raise InputError(f"--site {wanted}: there is no good load of it; zerortt export pages lists the sites")


def _outline(tree: Tree) -> list[tuple[int, int]]:
    """Return each node to draw and its indent, parents first. Nodes of unknown cause go under the root.

    A large tree keeps its longest route and its earliest hosts.
    """
    levels = trees.levels(tree)
    kept, step = {0}, max(range(len(tree)), key=lambda at: levels[at][0])
    while step:
        kept.add(step)
        step = tree[step].parent or 0
    kept.update([at for at in range(len(tree)) if at not in kept][: max(_MOST_DRAWN - len(kept), 0)])
    children, lines, pending = defaultdict(list), [], [(0, 0)]
    for at in sorted(kept - {0}):
        children[tree[at].parent or 0].append(at)
    while pending:
        lines.append(line := pending.pop())
        pending += [(child, line[1] + 1) for child in reversed(children[line[0]])]
    return lines[:_MOST_DRAWN]


def domain_tree(reader: FrameReader, run: Run) -> Content:
    pages = reader.derived(page_set, run)
    site = _chosen(pages.sites, reader.options.site)
    hosts, lines, page = host_rows(site).drop(columns="site"), _outline(site.tree), site.page
    depth = trees.depth(site.tree) or f"unknown, at least {trees.depth_at_least(site.tree)}"
    more = f"; {len(site.tree) - _MOST_DRAWN:,} are not drawn" if len(site.tree) > _MOST_DRAWN else ""

    def draw(axes: Axes) -> None:
        _draw(axes, site.tree, lines, hosts.set_index("host"))
        axes.set_xlabel(f"{page.hosts} TLS hosts, depth {depth}{more}")

    notes = (
        f"The load of {page.site}; --site chooses another. A line runs from the host that caused the first request, "
        "and is dotted where the recording does not say. Hosts with the same number in brackets are one trust group."
    )
    height = 1.1 + 0.14 * max(len(lines), 4)
    return Content(hosts.head(_MOST_DRAWN), draw, notes, hosts, pages.evidence, height, selection="the first")


def _draw(axes: Axes, tree: Tree, lines: list[tuple[int, int]], hosts: pd.DataFrame) -> None:
    places = {at: (indent, row) for row, (at, indent) in enumerate(lines)}
    spots, sizes = defaultdict(list), hosts["group"].value_counts()
    for at, (x, y) in places.items():
        node, kind = tree[at], "Plain HTTP" if tree[at].answered else "No answer"
        label = node.host if len(node.host) <= _LABEL_CHARS else f"…{node.host[-_LABEL_CHARS:]}"
        if node.has_handshake:
            group, pays = hosts["group"][node.host], hosts["pays"][node.host]
            kind = "Full handshake" if pd.isna(pays) or pays else "Could resume across hosts"
            label += "" if pd.isna(group) or sizes[group] == 1 else f"  [{group}]"
        if at:
            left, top = places[node.parent or 0]
            dash = ":" if node.cause == Attribution.UNKNOWN else "-"
            axes.plot([left, left, x], [top, y, y], dash, color="#777777", linewidth=0.6)
        axes.text(x + 0.45, y, label, va="center", fontsize=6.3, clip_on=True)
        spots[kind].append((x, y))
    for kind, (marker, fill) in _MARKS.items():
        if spots[kind]:
            xs, ys = zip(*spots[kind], strict=True)
            axes.plot(xs, ys, marker, color="black", markerfacecolor=fill, markeredgewidth=0.6, label=kind, zorder=3)
    deepest = max(x for x, _ in places.values())
    axes.set(xlim=(-0.5, max(14, 2.6 * deepest)), ylim=(max(len(lines), 4) - 0.4, -0.6), xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
