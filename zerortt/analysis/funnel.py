"""A scan's funnel: how many hosts of the list gave a verdict, and what became of the others."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from zerortt.analysis.origin import is_finished, list_of
from zerortt.analysis.results import FrameReader
from zerortt.analysis.shares import population_of
from zerortt.model import Status
from zerortt.plugins import BUILT_IN_PROBES
from zerortt.store import runfacts, summaries
from zerortt.store.runfacts import Stage
from zerortt.store.studytables import Round
from zerortt.store.tables import Run
from zerortt.store.tallies import Population

# Where a host fails in several ways, the first of these tables gives the cause.
PROTOCOLS = {"tls13": "TLS 1.3", "tls12": "TLS 1.2", "tfo": "TFO", "quic": "HTTP/3"}
_CAUSES: Mapping[str, str] = {
    Status.OK: "left open without a failure",
    Status.NXDOMAIN: "no such name",
    Status.NO_ADDRESS: "no address",
    Status.DNS_ERROR: "lookup failed",
    Status.BLOCKED: "opted out or special-purpose address",
    Status.REFUSED: "port closed",
    Status.UNREACHABLE: "unreachable",
    Status.TIMEOUT: "timed out",
    Status.RESET: "connection reset",
    Status.REJECTED: "rejected by the server",
    Status.PROTOCOL_ERROR: "broke the protocol",
    Status.LOCAL_ERROR: "a fault on our side",
}
_REPEATED, _IPV6 = "a further port or address of a listed host", "listed for IPv6 only"


@dataclass(frozen=True, slots=True)
class Step:
    """The hosts that came this far. With those `lost`, by cause, they are the hosts of the step that it `follows`."""

    name: str
    hosts: int
    follows: str | None
    lost: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Funnel:
    """The `steps` from the list to a verdict of any probe. Each of `by_protocol` is that last step for one probe."""

    steps: tuple[Step, ...]
    by_protocol: tuple[Step, ...]

    def frame(self) -> pd.DataFrame:
        """Return a row for the hosts that reached each step, and one for each cause of loss."""
        rows = [
            (step.name, step.follows, cause, hosts)
            for step in (*self.steps, *self.by_protocol)
            for cause, hosts in ((None, step.hosts), *step.lost.items())
        ]
        return pd.DataFrame(rows, columns=["step", "follows", "lost_because", "hosts"])


def probe_tables(reader: FrameReader, run: Run) -> list[str]:
    return [name for name in run.tables if name in BUILT_IN_PROBES or reader.store.table(name).is_plugin]


def funnel_of(reader: FrameReader, run: Run) -> Funnel:
    """Follow the hosts that the headline counts. A scan without any of `PROTOCOLS` is judged by its first probe."""
    number = summaries.reported_round(reader.store, run)
    protocols = [table for table in PROTOCOLS if table in run.tables]
    verdicts: Mapping[str, str | None] = dict.fromkeys(protocols, "supported") or {probe_tables(reader, run)[0]: None}
    population = population_of(reader.store, run, next(iter(verdicts)))
    counts = runfacts.hosts_by_progress(reader.store, population, verdicts)
    lost = {stage: Counter[str]() for stage in Stage}
    lost_by_table = {table: Counter[str]() for table in verdicts}
    for progress, hosts in counts:
        furthest = max(progress, key=lambda each: each.stage)
        lost[furthest.stage][_cause(furthest.status)] += hosts
        for table, own in zip(verdicts, progress, strict=True):
            if furthest.stage > Stage.TRIED and own.stage < Stage.VERDICT:
                lost_by_table[table][_cause(own.status)] += hosts
    tried = sum(hosts for _, hosts in counts)
    listed = Step("On the list", max(list_of(reader, run, number).listed, tried), None, {})
    begun = _after(listed, "Tried", Counter(dict(_never_tried(reader, population, listed.hosts, tried))))
    contactable = _after(begun, "Had an address to contact", lost[Stage.TRIED])
    last = "Gave a verdict" if protocols else f"Answered the probe {next(iter(verdicts))}"
    each = (_after(contactable, f"Gave a verdict on {PROTOCOLS[table]}", lost_by_table[table]) for table in protocols)
    steps = (listed, begun, contactable, _after(contactable, last, lost[Stage.CONTACTABLE]))
    return Funnel(steps, tuple(each) if len(protocols) > 1 else ())


def _cause(status: str) -> str:
    return _CAUSES.get(status, status or "not probed")


def _after(before: Step, name: str, lost: Counter[str]) -> Step:
    causes = dict(sorted((+lost).items(), key=lambda item: (-item[1], item[0])))
    return Step(name, before.hosts - sum(causes.values()), before.name, causes)


def _never_tried(reader: FrameReader, population: Population, listed: int, tried: int) -> Iterator[tuple[str, int]]:
    """Yield why the list's other hosts have no row in the round. The counts add up to their number."""
    run, number = population.run, summaries.reported_round(reader.store, population.run)
    left = max(min(run.options.get("sample") or listed, listed), tried)
    yield "not in the sample", listed - left
    absent = "in other shards" if run.shards else "withheld or listed twice"
    if any(each.round == (number or 1) and each.missed for each in reader.store.records(Round, run.run)):
        unvisited = "missed the round" + " or not tried yet" * runfacts.is_awaited(reader.store, run.run, number or 1)
    else:
        unvisited = "withheld" if is_finished(reader, run, number) else "not tried yet"
    stored = runfacts.stored_hosts(reader.store, run.run, population.family)
    if reader.lists_of(run):  # The table `hosts` then has those of every list, so the causes cannot be told apart.
        possible = {absent: run.shards, _REPEATED: stored[0] > stored[1], _IPV6: stored[1] > stored[2]}
        causes = [cause for cause, holds in possible.items() if holds]
        yield " or ".join(causes if causes and unvisited == "withheld" else [*causes, unvisited]), left - tried
        return
    entries, hosts, in_family = (min(max(count, tried), left) for count in stored)
    yield absent, left - entries
    yield _REPEATED, entries - hosts
    yield _IPV6, hosts - in_family
    yield unvisited, in_family - tried
