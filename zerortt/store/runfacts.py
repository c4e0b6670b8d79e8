"""What a run sent, and how far its hosts came: the counts behind the report's funnel and method."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from zerortt.model import Status
from zerortt.store.probetables import PENDING
from zerortt.store.reader import StoreReader
from zerortt.store.tallies import Field, Population, Query


@dataclass(frozen=True, slots=True)
class Traffic:
    """The sum of a run's `attempts`. `pending` counts the steps whose connections are not logged."""

    connections: int
    pending: int
    presentations: int
    with_early_data: int
    network_checks: int
    addresses: int
    first: float | None
    last: float | None
    sources: tuple[str, ...]
    vantages: tuple[str, ...]


def traffic(store: StoreReader, run: int) -> Traffic:
    query = (
        "SELECT total(verb != ?2), total(verb = ?2), total(verb = 'present'),"
        " total(verb = 'present' AND mechanism LIKE '%-0rtt'), total(verb = 'control' AND mechanism = 'tcp'),"
        " count(DISTINCT address), min(time), max(time),"
        " json_group_array(DISTINCT source), json_group_array(DISTINCT vantage) FROM attempts WHERE run = ?1"
    )
    [(*counts, first, last, sources, vantages)] = store.fetch(query, run, PENDING)
    connections, pending, presentations, early, checks, addresses = map(int, counts)
    sources, vantages = (tuple(sorted(filter(None, json.loads(found)))) for found in (sources, vantages))
    return Traffic(connections, pending, presentations, early, checks, addresses, first, last, sources, vantages)


def is_awaited(store: StoreReader, run: int, number: int) -> bool:
    """Whether a target has yet to finish that round."""
    return bool(store.fetch("SELECT 1 FROM hosts WHERE run = ? AND NOT done AND round <= ? LIMIT 1", run, number))


def stored_hosts(store: StoreReader, run: int, family: int | None) -> tuple[int, int, int]:
    """Count the list's entries that the run holds, the distinct hosts among them, and those that have that family."""
    query = (
        "SELECT total(entries), count(*), total(in_family) FROM ("
        "SELECT count(DISTINCT port || ' ' || coalesce(address, '')) AS entries,"
        " max(family = coalesce(?, family)) AS in_family FROM hosts WHERE run = ? AND listed_target ISNULL"
        " GROUP BY host)"
    )
    [(entries, hosts, in_family)] = store.fetch(query, family, run)
    return int(entries), hosts, int(in_family)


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
    store: StoreReader, population: Population, verdicts: Mapping[str, str | None]
) -> list[tuple[list[Progress], int]]:
    """Count hosts by how far each probe came. Of a host's targets, the one that came furthest counts.

    `verdicts` maps each table to the column of its first verdict. Without one, the status `ok` stands for it.
    """
    query, scores = Query(store, population), []
    for table, column in verdicts.items():
        status, address = (query.value(Field(table, name)) for name in ("status", "address"))
        has_verdict = f"{query.value(Field(table, column))} NOTNULL" if column else f"{status} = '{Status.OK}'"
        stage = f"iif({address} ISNULL OR {status} = '{Status.BLOCKED}', {Stage.TRIED:d}, {Stage.CONTACTABLE:d})"
        scores.append(f"coalesce(iif({has_verdict}, '{Stage.VERDICT:d}', {stage} || {status}), '{Stage.TRIED:d}')")
    names = [f"s{at}" for at in range(len(scores))]
    best = query.select([f"max({score}) AS {name}" for score, name in zip(scores, names, strict=True)])
    hosts = f"{best} GROUP BY {query.value(population.field('host'))}"
    rows = store.fetch(f"SELECT {', '.join(names)}, count(*) FROM ({hosts}) GROUP BY {', '.join(names)}")
    return [([Progress(Stage(int(score[0])), score[1:]) for score in found], count) for *found, count in rows]
