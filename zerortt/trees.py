"""Domain trees: which host caused the first request to which, and the longest chain of handshakes in one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum


class Attribution(StrEnum):
    """What showed that one host caused a request to another.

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
    """A host, once for TLS and once for plain HTTP. `parent` is an earlier node's index; the root's is None.

    `names` are those of its certificate, where known.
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


def levels(tree: Tree, pays: Callable[[int], bool]) -> list[tuple[int, int]]:
    """For each node, the least and the most paying nodes on its path from the root.

    They differ below a node of unknown cause, which may hang under any that came before it.
    """
    found: list[tuple[int, int]] = []
    deepest = 0
    for at, node in enumerate(tree):
        low, high = found[node.parent] if node.parent is not None else (found[0][0], deepest) if at else (0, 0)
        found.append((low + pays(at), high + pays(at)))
        deepest = max(deepest, found[-1][1])
    return found


def chain_bounds(tree: Tree, pays: Callable[[int], bool]) -> tuple[int, int]:
    found = levels(tree, pays)
    return max((low for low, _ in found), default=0), max((high for _, high in found), default=0)


def longest_chain(tree: Tree, pays: Callable[[int], bool]) -> int | None:
    """None unless it is the same wherever the nodes of unknown cause hang."""
    unknown = any(node.cause == Attribution.UNKNOWN and pays(at) for at, node in enumerate(tree))
    # In a recording that names no cause at all, a stray request may as well be the browser's own.
    if unknown and all(node.cause in (Attribution.ROOT, Attribution.REDIRECT, Attribution.UNKNOWN) for node in tree):
        return None
    low, high = chain_bounds(tree, pays)
    return low if low == high else None


def depth(tree: Tree) -> int | None:
    """Sy's: the TLS hosts on the longest of the routes from the root, which counts as one."""
    return longest_chain(tree, lambda at: tree[at].has_handshake)


def depth_at_onload(tree: Tree) -> int | None:
    """TurboTLS's: the same among the requests that began before the load event."""
    if any(node.before_onload is None for node in tree):
        return None
    return longest_chain(tree, lambda at: tree[at].has_handshake and bool(tree[at].before_onload))
