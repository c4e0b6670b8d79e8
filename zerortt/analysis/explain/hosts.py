"""Choosing the runs and the round to explain, and putting a host's explanation together."""

import difflib
import heapq
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

from zerortt.analysis.explain.command import repetition
from zerortt.analysis.explain.connections import connection_lines
from zerortt.analysis.explain.document import Explanation, Line, Section
from zerortt.analysis.explain.tables import row_lines
from zerortt.analysis.explain.verdicts import TESTS, ProbeResult, verdict_lines
from zerortt.analysis.explain.words import endpoint, listed
from zerortt.errors import InputError
from zerortt.model import Status
from zerortt.readers.names import BadValue, parse_host
from zerortt.store import hostrecords, summaries
from zerortt.store.hostrecords import HostRecord, Listing, Stored
from zerortt.store.probetables import WITH_OPERATOR_EVIDENCE
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Table
from zerortt.store.tables import ATTEMPTS, Run
from zerortt.units import format_time

_NOT_EXPLAINED = ("hosts", "attempts", "tickets", "tfo_controls", "traits")
_OBSERVATIONS = ("churn", "presentations")  # what a study's conclusions are drawn from
_MOST_RUNS_NAMED = 10


@dataclass(frozen=True, slots=True)
class _Scope:
    """The part of a run that is explained. Without `has_connections`, a study shows only its conclusions."""

    run: Run
    tables: list[Table]
    rounds: Sequence[int]
    has_connections: bool
    heading: Section

    def records(self, store: StoreReader, listing: Listing | None = None) -> Iterator[HostRecord]:
        tables = [*self.tables, *[ATTEMPTS] * self.has_connections]
        return hostrecords.records(store, self.run.run, tables, self.rounds, listing)


def explain_host(store: StoreReader, text: str, choice: int | str | None, round: int | None) -> Explanation:
    """Explain a host in the chosen run, or else in the latest run that has a result for it in each table.

    A scan is explained in `round`, by default the host's latest. Without a chosen run, `round` takes the latest scan.
    """
    try:
        host = parse_host(text)
    except BadValue as error:
        raise InputError(f"{text!r} is {error}: give a name or an address, with or without a port") from None
    chosen = None if choice is None else store.run_named(choice).run
    listings = hostrecords.listings(store, host.name, host.port, chosen)
    if not listings:
        raise InputError(_not_listed(store, host.name, host.port, chosen))
    runs = [run for run in reversed(store.runs()) if run.run in listings]
    if round is not None:
        runs = [run for run in runs if run.study == "scan"][:1] or runs[:1]
        if not 1 <= round <= (furthest := listings[runs[0].run].round):
            raise InputError(f"--round {round}: in run {runs[0].run}, {host.name} has rounds 1 to {furthest}")
    parts, covered = list[tuple[_Scope, HostRecord]](), set[str]()
    for run in runs:
        if covered >= {table.name for table in _tables_of(store, run, in_full=False)} and parts:
            continue
        scope = _scope_of_host(store, run, listings[run.run], round, in_full=chosen is not None or round is not None)
        for record in scope.records(store, listings[run.run]):
            parts.append((scope, record))
            covered.update(name for rows in record.targets.values() for name in rows)
    others = [run.run for run in runs if all(scope.run is not run for scope, _ in parts)]
    return _explanation(host.name, parts, others)


def explain_all(store: StoreReader, runs: Sequence[Run]) -> Iterator[Explanation]:
    """Yield the explanation of each host of the runs, sorted by name. A scan is explained in the report's round."""

    def records_of(run: Run) -> Iterator[tuple[str, _Scope, HostRecord]]:
        scope = _scope(store, run, [summaries.reported_round(store, run) or 1], in_full=False)
        return ((record.host, scope, record) for record in scope.records(store))

    latest_first = sorted({run.run: run for run in runs if "hosts" in run.tables}.items(), reverse=True)
    merged = heapq.merge(*(records_of(run) for _, run in latest_first), key=itemgetter(0))
    for host, parts in groupby(merged, itemgetter(0)):
        yield _explanation(host, [(scope, record) for _, scope, record in parts], [])


def _not_listed(store: StoreReader, name: str, port: int | None, run: int | None) -> str:
    wanted = endpoint(name, port) if port else name
    lack = f"{f'run {run}' if run else store.path} has no host {wanted}"
    if run and (elsewhere := hostrecords.listings(store, name, port, None)):
        return f"{lack}: it is in {_runs_named(sorted(elsewhere, reverse=True))}"
    if port and hostrecords.listings(store, name, None, run):
        return f"{lack}: it has that name at another port, so leave the port out"
    near = difflib.get_close_matches(name, hostrecords.names_like(store, name, run), n=5)
    hints = [f"the nearest are {', '.join(near)}"] * bool(near)
    if parse_host(name).is_address:
        hints.append(f"zerortt export attempts --address {name} shows the names that led there")
    return f"{lack}: {'; '.join(hints) or 'no listed name is like it'}"


def _runs_named(numbers: Sequence[int]) -> str:
    more = [f"{len(numbers) - _MOST_RUNS_NAMED} more"] * (len(numbers) > _MOST_RUNS_NAMED)
    return f"run{'s' * (len(numbers) > 1)} {listed([*map(str, numbers[:_MOST_RUNS_NAMED]), *more])}"


def _tables_of(store: StoreReader, run: Run, *, in_full: bool) -> list[Table]:
    hidden, known = (*_NOT_EXPLAINED, *_OBSERVATIONS * (not in_full)), store.tables
    tables = (known[name] for name in run.tables if name in known and name not in hidden)
    return [table for table in tables if table.placed or table.name == "pages"]


def _scope_of_host(store: StoreReader, run: Run, listing: Listing, round: int | None, *, in_full: bool) -> _Scope:
    if round is None and run.study == "scan":
        tables = _tables_of(store, run, in_full=in_full)
        round = max((hostrecords.latest_round(store, run.run, listing, table) or 1 for table in tables), default=1)
    return _scope(store, run, [round] if round else range(1, listing.round + 1), in_full=in_full)


def _scope(store: StoreReader, run: Run, rounds: Sequence[int], *, in_full: bool) -> _Scope:
    is_scan = run.study == "scan"
    title = f"Run {run.run}{f' ({run.name})' * bool(run.name)}: {run.study}, begun {format_time(run.started)[:10]}"
    if run.rounds > 1 and len(rounds) == 1 and (is_scan or in_full):
        title += f", round {rounds[0]}"
    notes = ["It ran in the lab, not on the Internet."] * bool(run.lab)
    notes += ["The run is not complete."] * (not run.complete and not (is_scan and run.campaign))
    notes += [f"Do not trust it: {doubt}." for doubt in run.doubts]
    distrusted = [str(each) for each in store.untrustworthy_rounds(run.run) if each in rounds or not is_scan]
    notes += [f"Do not trust round {listed(distrusted)}: its controls failed, or its date was wrong."] * bool(
        distrusted
    )
    notes += [f"zerortt explain --run {run.run} also shows its connections."] * (not is_scan and not in_full)
    heading = Section("run", title, [Line("", "", note) for note in notes], run.run)
    return _Scope(run, _tables_of(store, run, in_full=in_full), rounds, is_scan or in_full, heading)


def _explanation(host: str, parts: Sequence[tuple[_Scope, HostRecord]], other_runs: Sequence[int]) -> Explanation:
    """Put the runs' sections together, scans first. Each test is repeated as the latest scan made it.

    No test is repeated from a run before one that was forbidden a contact, since the host may have opted out.
    """
    forbidden_in = max((scope.run.run for scope, record in parts if _was_forbidden(record)), default=0)
    sections: list[Section] = []
    tests: dict[str, list[ProbeResult]] = {}
    for scope, record in sorted(parts, key=lambda part: part[0].run.study != "scan"):
        sections.append(scope.heading)
        results: list[ProbeResult] = []
        for number, rows in record.targets.items():
            # A name's further addresses differ from round to round.
            if len(rows) > 1 or not rows["hosts"][0]["listed_target"]:
                sections += _target_sections(scope, number, rows, results)
        earlier = {result.table for found in tests.values() for result in found}
        if scope.run.run >= forbidden_in:
            tests[scope.heading.title] = [result for result in results if result.table not in earlier]
    if other_runs:
        note = f"The host is also in {_runs_named(other_runs)}. Choose one with --run."
        sections.append(Section("run", "Other runs", [Line("", "", note)]))
    signs, command = repetition([result for found in tests.values() for result in found])
    return Explanation(host, [*sections, *signs], command)


def _was_forbidden(record: HostRecord) -> bool:
    rows = (row for tables in record.targets.values() for found in tables.values() for row in found)
    return any(row.get("status") == Status.BLOCKED for row in rows)


def _target_sections(
    scope: _Scope, number: int, rows: dict[str, list[Stored]], results: list[ProbeResult]
) -> Iterator[Section]:
    """Yield the sections about one target, and add its probes' results to `results`."""
    [target], run = rows["hosts"], scope.run
    attempts = sorted(rows.get("attempts", ()), key=itemgetter("time"))
    found = [(table, row) for table in scope.tables for row in rows.get(table.name, ())]
    met = next((row for _, row in found if row.get("address")), None)
    title = f"{endpoint(target['host'], target['port'])} over IPv{target['family']}"
    notes = [*_addresses(scope, target, met, attempts)] if found else [_why_no_result(scope, target)]
    chains = (row["aliases"] for table, row in found if table.name in WITH_OPERATOR_EVIDENCE)
    if aliases := json.loads(next(filter(None, chains), "[]")):
        notes.append(f"The name is an alias of {', which is one of '.join(aliases)}.")
    yield Section("target", title, [Line("", "", note) for note in notes], run.run, number)
    lines: list[Line] = []
    for table, row in found:
        if table.name in TESTS:
            results.append(result := ProbeResult(table.name, row, run, attempts))
            lines += verdict_lines(result)
        else:
            lines += row_lines(table, row, attempts)
    if lines:
        yield Section("verdicts", "Verdicts" if run.study == "scan" else "Conclusions", lines, run.run, number)
    if attempts:
        numbered = list(connection_lines(attempts, met["address"] if met else None, target["port"]))
        yield Section("connections", "Connections", numbered, run.run, number)


def _addresses(scope: _Scope, target: Stored, met: Stored | None, attempts: Sequence[Stored]) -> Iterator[str]:
    """Yield the sentences on where the target was met."""
    if not met:
        yield f"It has rank {target['rank']:,}."
        return
    if scope.run.study != "scan":
        origin = "It was met at"
    elif target["listed_target"]:
        origin = "These verdicts are about a further address of the name,"
    else:
        origin = "These verdicts are about the listed address," if target["address"] else "These verdicts are about"
    name = f", under the name {met['name']}" * (met["name"] not in (None, target["host"]))
    vantage = f", as seen from {met['vantage']}" * bool(met["vantage"])
    yield f"It has rank {target['rank']:,}. {origin} {met['address']}{name}{vantage}."
    # Name servers are not the host's addresses.
    own = (each for each in attempts if each["port"] == target["port"] and each["mechanism"] != "dns")
    if others := [address for address in dict.fromkeys(each["address"] for each in own) if address != met["address"]]:
        yield f"Connections also went to {listed(others)}."


def _why_no_result(scope: _Scope, target: Stored) -> str:
    is_awaited = not target["done"] and (scope.run.study != "scan" or target["round"] <= scope.rounds[-1])
    if is_awaited:
        return "It has no result yet: the run has not finished with it."
    return "It has no result: the round was missed, or the host was not on the list at that time."
