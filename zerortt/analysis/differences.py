"""The verdicts that differ between two sides, found by reading both in the order of their hosts."""

import heapq
import json
import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import groupby, zip_longest
from typing import NamedTuple

from zerortt.analysis.sides import Side, caveats, sides_named
from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Column, Kind
from zerortt.store.snapshots import Seen, Verdicts, boolean_columns, snapshot, verdicts_of
from zerortt.units import counted

_log = logging.getLogger(__name__)


class Change(StrEnum):
    GAINED = "gained"
    LOST = "lost"
    UNKNOWN = "unknown"
    ENTERED = "entered"
    LEFT = "left"


class Difference(NamedTuple):
    """A verdict that differs. For a target that entered or left the list, only `host` and `change` are set."""

    host: str
    table: str | None
    column: str | None
    before: bool | None
    after: bool | None
    change: str


COLUMNS = tuple(
    Column(name, Kind.BOOL if name in ("before", "after") else Kind.TEXT, "") for name in Difference._fields
)

_Pair = tuple[Seen | None, Seen | None]


class Comparison:
    """Compares two sides. Once it has been read, it says how many targets were `compared` and `unvisited`.

    `targets` counts for each kind of change the targets that have one.
    """

    def __init__(self, store: StoreReader, before: Side, after: Side, verdicts: Sequence[Verdicts]) -> None:
        self.before, self.after = before, after
        self.compared = self.unvisited = 0
        self.targets = Counter[str]()
        self._store, self._verdicts = store, verdicts
        self._all_addresses = [bool(side.run.options.get("all_addresses")) for side in (before, after)]

    def read(self, side: Side) -> Iterator[Seen]:
        by_address = any(self._all_addresses)
        return snapshot(self._store, side.run, side.round, self._verdicts, vantage=side.vantage, by_address=by_address)

    def __iter__(self) -> Iterator[Difference]:
        return self.between(self.read(self.before), self.read(self.after))

    def between(self, before: Iterable[Seen], after: Iterable[Seen]) -> Iterator[Difference]:
        """Yield the differences between what `read` gives for each side, in the order of the hosts' names."""
        merged = heapq.merge(
            ((s.listener, 0, n, s) for n, s in enumerate(before)), ((s.listener, 1, n, s) for n, s in enumerate(after))
        )
        for _, group in groupby(merged, lambda item: item[0]):
            sides: tuple[list[Seen], list[Seen]] = [], []
            for _, side, _, seen in group:
                sides[side].append(seen)
            has_several = len(sides[0]) > 1 or len(sides[1]) > 1
            pairs = self._pair_addresses(*sides) if has_several else zip_longest(*sides)
            for old, new in pairs:
                if (old and not old.packed) or (new and not new.packed):
                    self.unvisited += 1
                    continue
                self.compared += bool(old and new)
                if not (old and new and old.packed == new.packed):
                    found = list(self._differences(_label(old, new, with_address=has_several), old, new))
                    self.targets.update({each.change for each in found})
                    yield from found

    def _differences(self, host: str, old: Seen | None, new: Seen | None) -> Iterator[Difference]:
        if not (old and new):
            yield Difference(host, None, None, None, None, (Change.LEFT if old else Change.ENTERED).value)
            return
        for verdicts, one, other in zip(self._verdicts, old.packed or (), new.packed or (), strict=True):
            then, now = (verdicts.unpack(one), verdicts.unpack(other)) if one != other else ({}, {})
            for name, was in then.items():
                if (value := now.get(name, was)) != was:
                    change = Change.UNKNOWN if None in (was, value) else Change.GAINED if value else Change.LOST
                    yield Difference(host, verdicts.table.name, name, was, value, change.value)

    def _pair_addresses(self, before: list[Seen], after: list[Seen]) -> list[_Pair]:
        """Pair the targets of a name that has several: by address, and then those whose address has changed."""
        old, new = ({seen.address: seen for seen in side} for side in (before, after))
        pairs: list[_Pair] = [(old.pop(address), new.pop(address)) for address in list(old) if address in new]
        gone, come = list(old.values()), list(new.values())
        if unvisited := next((seen for seen in (*before, *after) if not seen.packed), None):
            return pairs + [(unvisited, None)] * max(len(gone), len(come))
        if any(self._all_addresses) and not pairs:  # A name that did not resolve has not left the list.
            if list(old) == [None]:
                return [(gone[0], seen) for seen in come] or [(gone[0], None)]
            if list(new) == [None]:
                return [(seen, come[0]) for seen in gone] or [(None, come[0])]
        # Which address took the place of which matters only if their verdicts differ.
        if all(len({seen.packed for seen in side}) == 1 for side in (gone, come)):
            pairs += zip_longest(gone, come)
        else:
            pairs += [*((seen, None) for seen in gone), *((None, seen) for seen in come)]
        if before and after and len(set(self._all_addresses)) > 1:  # One side did not look for further addresses.
            return [pair for pair in pairs if all(pair)]
        return pairs


def _label(old: Seen | None, new: Seen | None, *, with_address: bool) -> str:
    """Return a target's name as the table of a scan has it."""
    both = [seen for seen in (old, new) if seen]
    host, port, family = both[0].listener
    label = host if port == 443 else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if with_address and (addresses := dict.fromkeys(seen.address for seen in both if seen.address)):
        return f"{label} ({' -> '.join(addresses)})"
    return f"{label} (IPv6)" if family == 6 and ":" not in host else label


def compare(store: StoreReader, first: str | int, second: str | int | None, only: Sequence[str] = ()) -> Comparison:
    """Return the comparison that a user has asked for, and warn where its sides do not compare.

    `only` names tables and `TABLE.COLUMN`s.
    """
    before, after = sides_named(store, first, second)
    one, other = ({each.table.name: each for each in verdicts_of(store, side.run)} for side in (before, after))
    if not (common := [each for name, each in one.items() if name in other]):
        raise InputError(f"{before} has {', '.join(one)} and {after} has {', '.join(other)}: no table is in both")
    verdicts = _chosen(common, only) if only else common
    for side, own in ((before, one), (after, other)):
        if not only and (alone := [name for name in own if not (name in one and name in other)]):
            _log.warning("not compared: only %s has %s", side, ", ".join(alone))
    for caveat in caveats(before, after):
        _log.warning("%s", caveat)
    return Comparison(store, before, after, verdicts)


def _chosen(common: Sequence[Verdicts], only: Sequence[str]) -> list[Verdicts]:
    known = {each.table.name: each for each in common}
    columns: dict[str, tuple[str, ...]] = {}
    for word in only:
        table, dot, column = word.partition(".")
        if table not in known:
            raise InputError(f"--only {word!r}: the tables that both sides have are {', '.join(known)}")
        if dot and column not in (possible := boolean_columns(known[table].table)):
            raise InputError(f"--only {word!r}: the verdicts of {table} are {', '.join(possible)}")
        columns[table] = (*columns.get(table, ()), *((column,) if dot else known[table].columns))
    return [Verdicts(known[table].table, tuple(dict.fromkeys(names))) for table, names in columns.items()]


def changes_named(words: Sequence[str]) -> set[str]:
    """Return the kinds of change that `--change` names, by default all."""
    known = [each.value for each in Change]
    if unknown := [word for word in words if word not in known]:
        raise InputError(f"--change {unknown[0]!r}: choose from {', '.join(known)}")
    return set(words or known)


def in_order(comparison: Comparison, changes: set[str]) -> Iterator[Difference]:
    """Yield the differences of those kinds: what was gained or lost, and then the rest, which waits in a file."""
    with tempfile.TemporaryFile("w+", encoding="ascii") as rest:
        for each in (each for each in comparison if each.change in changes):
            if each.change in (Change.GAINED, Change.LOST):
                yield each
            else:
                rest.write(json.dumps(each) + "\n")
        rest.seek(0)
        yield from (Difference(*json.loads(line)) for line in rest)
    if comparison.unvisited:
        message = "not compared: %s that one side has not reached, missed, or may not have listed"
        _log.warning(message, counted(comparison.unvisited, "target"))
