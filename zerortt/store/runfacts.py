"""What a run sent, and how far its hosts came: the counts behind the report's funnel and method."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from zerortt.model import Status
from zerortt.store.probetables import PENDING
from zerortt.store.reader import StoreReader


@dataclass(frozen=True, slots=True)
class Traffic:
    """The sum of a run's `attempts`. `pending` counts the steps whose connections are not logged."""

    connections: int
    pending: int
    presentations: int
    with_early_data: int
    addresses: int
    first: float | None
    last: float | None
    sources: tuple[str, ...]
    vantages: tuple[str, ...]


def traffic(store: StoreReader, run: int) -> Traffic:
    query = (
        "SELECT total(verb != ?2), total(verb = ?2), total(verb = 'present'),"
        " total(verb = 'present' AND mechanism LIKE '%-0rtt'), count(DISTINCT address), min(time), max(time),"
        " json_group_array(DISTINCT source), json_group_array(DISTINCT vantage) FROM attempts WHERE run = ?1"
    )
    [(*counts, first, last, sources, vantages)] = store.fetch(query, run, PENDING)
    connections, pending, presentations, with_early_data, addresses = map(int, counts)
    sources, vantages = (tuple(sorted(filter(None, json.loads(found)))) for found in (sources, vantages))
    return Traffic(connections, pending, presentations, with_early_data, addresses, first, last, sources, vantages)


def is_awaited(store: StoreReader, run: int, number: int) -> bool:
    """Whether a target has yet to finish that round."""
    return bool(store.fetch("SELECT 1 FROM hosts WHERE run = ? AND NOT done AND round <= ? LIMIT 1", run, number))


def stored_hosts(store: StoreReader, run: int) -> tuple[int, int]:
    """Count the entries of the list that the run holds, and the distinct hosts among them."""
    query = (
        "SELECT total(entries), count(*) FROM (SELECT count(DISTINCT coalesce(address, '')) AS entries FROM hosts"
        " WHERE run = ? AND listed_target IS NULL GROUP BY host, port)"
    )
    [(entries, hosts)] = store.fetch(query, run)
    return int(entries), hosts


class Stage(IntEnum):
    """How far a probe came at a host."""

    TRIED = 1
    CONTACTABLE = 2
    VERDICT = 3


class Progress(NamedTuple):
    """A probe's last stage, and the status that ended it there, which is empty after a verdict."""

    stage: Stage
    status: str


def hosts_by_progress(
    store: StoreReader, run: int, number: int, verdicts: Mapping[str, str | None]
) -> list[tuple[list[Progress], int]]:
    """Count a round's hosts by how far each probe came. Of a host's targets, the one that came furthest counts.

    `verdicts` maps each table to the column of its first verdict. Without one, the status `ok` stands for it.
    """
    first, *others = verdicts
    scores = []
    for table, column in verdicts.items():
        has_verdict = f'"{table}"."{column}" NOTNULL' if column else f"\"{table}\".status = '{Status.OK}'"
        is_lost = f"\"{table}\".address IS NULL OR \"{table}\".status = '{Status.BLOCKED}'"
        stage = f"iif({is_lost}, {Stage.TRIED:d}, {Stage.CONTACTABLE:d})"
        scores.append(f"max(iif({has_verdict}, '{Stage.VERDICT:d}', {stage} || \"{table}\".status)) AS s{len(scores)}")
    joins = "".join(f' LEFT JOIN "{table}" USING (run, target, round)' for table in others)
    names = ", ".join(f"s{at}" for at in range(len(scores)))
    query = (
        f'SELECT {names}, count(*) FROM (SELECT {", ".join(scores)} FROM "{first}"{joins}'
        f' WHERE run = ? AND round = ? GROUP BY "{first}".host, "{first}".port) GROUP BY {names}'
    )
    return [
        ([Progress(Stage(int(score[0])), score[1:]) if score else Progress(Stage.TRIED, "") for score in found], hosts)
        for *found, hosts in store.fetch(query, run, number)
    ]
