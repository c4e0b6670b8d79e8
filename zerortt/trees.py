"""Domain trees: which host caused the first request to which, and the longest chain of handshakes in one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter


class Attribution(StrEnum):
    """The evidence that one host caused a request to another.

    `REFERER` includes the Origin header. Both name the document, never its script.
    """

    ROOT = "root"
    REDIRECT = "redirect"
    INITIATOR = "initiator"
    ASYNC_STACK = "async_stack"
    REFERER = "referer"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Node:
    """A host in a page load; one that was asked both with and without TLS has two nodes.

    `parent` is an earlier node's index, or None for the root. `names` are those of its certificate, where known.
    """

    host: str
    port: int
    tls: bool
    answered: bool
    parent: int | None
    cause: Attribution
    start_ms: float | None = None
    before_onload: bool | None = None
    names: tuple[str, ...] | None = None

    @property
    def has_handshake(self) -> bool:
        return self.tls and self.answered


Tree = Sequence[Node]

_has_handshake = attrgetter("has_handshake")


def levels(tree: Tree, counts: Callable[[Node], bool] = _has_handshake) -> list[tuple[int, int]]:
    """Return, for each node, the least and the most nodes that `counts` accepts on its path from the root.

    The two differ below a node of unknown cause, whose parent may be any earlier node. So may that of a node that only
    a Referer has placed, since any script that was loaded by then may have asked for it.
    """
    found: list[tuple[int, int]] = []
    deepest = 0
    for at, node in enumerate(tree):
        low, high = found[node.parent] if node.parent is not None else (found[0][0], deepest) if at else (0, 0)
        high = deepest if node.cause == Attribution.REFERER else high
        found.append((low + counts(node), high + counts(node)))
        deepest = max(deepest, found[-1][1])
    return found


def chain_bounds(tree: Tree, counts: Callable[[Node], bool] = _has_handshake) -> tuple[int, int]:
    found = levels(tree, counts)
    return max((low for low, _ in found), default=0), max((high for _, high in found), default=0)


def longest_chain(tree: Tree, counts: Callable[[Node], bool] = _has_handshake) -> int | None:
    """Return the most counted nodes on any path, or None if that depends on a parent that is not known."""
    unknown = any(node.cause == Attribution.UNKNOWN and counts(node) for node in tree)
    # In a recording that names no cause at all, a stray request may as well be the browser's own.
    if unknown and all(node.cause in (Attribution.ROOT, Attribution.REDIRECT, Attribution.UNKNOWN) for node in tree):
        return None
    low, high = chain_bounds(tree, counts)
    return low if low == high else None


def depth(tree: Tree) -> int | None:
    """Return the depth as Sy defines it: the most TLS hosts on a route from the root, the root included."""
    return longest_chain(tree)


def depth_at_least(tree: Tree) -> int:
    return chain_bounds(tree)[0]


def depth_at_onload(tree: Tree) -> int | None:
    """Return the depth as the TurboTLS study defines it: among the requests that began before the load event."""
    return longest_chain(tree, _before_onload) if _has_onload(tree) else None


def depth_at_onload_at_least(tree: Tree) -> int | None:
    return chain_bounds(tree, _before_onload)[0] if _has_onload(tree) else None


def _has_onload(tree: Tree) -> bool:
    return all(node.before_onload is not None for node in tree)


def _before_onload(node: Node) -> bool:
    return node.has_handshake and bool(node.before_onload)
