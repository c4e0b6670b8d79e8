"""What a report opens with: a scan's headline shares, funnel and changes, and the method of each run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from zerortt.analysis import sides, tabular
from zerortt.analysis.changes import change_counts
from zerortt.analysis.funnel import PROTOCOLS, Funnel, funnel_of, probe_tables
from zerortt.analysis.method import dates_of, has_method, in_words, method_of
from zerortt.analysis.origin import describe_origin, finished_rounds, is_finished, is_internet, list_names, list_of
from zerortt.analysis.results import FrameReader
from zerortt.analysis.shares import headline
from zerortt.store import summaries
from zerortt.store.studytables import Round
from zerortt.store.tables import Run

OVERVIEW = "overview"
_MOST_COMPARED = 300_000  # targets times rounds, so that a long campaign's report takes no longer with each round
_FILES = ("headline.csv", "funnel.csv", "changes.csv", "method.txt")


@dataclass(frozen=True, eq=False)
class ScanSummary:
    """A scan's reported round. `facts` say what was scanned, and `warnings` why its numbers may mislead.

    `round_before` is the one that the last round of `changes` is compared with.
    """

    run: Run
    lists: str
    origin: str
    origin_of_rounds: str
    place: str | None
    facts: tuple[str, ...]
    warnings: tuple[str, ...]
    headline: pd.DataFrame
    funnel: Funnel
    changes: pd.DataFrame
    round_before: int | None


@dataclass(frozen=True, eq=False)
class Overview:
    """The report's main `scan`, if any, and the `runs` behind its results. `origins` and `methods` are by run."""

    scan: ScanSummary | None
    runs: tuple[Run, ...]
    origins: Mapping[int, str]
    methods: Mapping[int, str]

    @property
    def searched(self) -> list[Run]:
        """The runs whose hosts the host search finds."""
        return [run for run in self.runs if "hosts" in run.tables]


def overview_of(reader: FrameReader, shown: Sequence[Run]) -> Overview:
    """Summarise the main scan, and describe it and the `shown` runs. If there are none, the last run stands in."""
    scan = _main_scan(reader)
    runs = {run.run: run for run in (*filter(None, [scan]), *sorted(shown, key=lambda run: run.run))}
    if not runs:
        chosen = (reader.run_of(table) for run in reversed(reader.store.runs()) for table in run.tables)
        runs = {run.run: run for run in [next(filter(None, chosen), None)] if run}
    return Overview(
        _summary(reader, scan) if scan else None,
        tuple(runs.values()),
        {number: describe_origin(reader, run) for number, run in runs.items()},
        {number: method_of(reader, run) for number, run in runs.items() if has_method(run)},
    )


def _main_scan(reader: FrameReader) -> Run | None:
    """Return the latest of the scans that the figures show. One of TFO, TLS or QUIC goes before any other."""
    scans = [run for run in reader.store.runs() if run.study == "scan"]
    for tables in (PROTOCOLS, {table for run in scans for table in probe_tables(reader, run)}):
        if found := [run for run in map(reader.run_of, tables) if run and run.study == "scan"]:
            return max(found, key=lambda run: (run.complete, run.run))
    return None


def _summary(reader: FrameReader, run: Run) -> ScanSummary:
    store, options = reader.store, reader.options
    number = summaries.reported_round(store, run)
    place = "Lab servers" if run.lab else None if reader.derived(is_internet, run) else "No public address"
    changes = change_counts(store, run, max(1, _MOST_COMPARED // max(run.targets, 1)))
    last = max(changes["round"], default=0)
    compared = (side.record for side in sides.finished_rounds(store, run) if side.record)
    return ScanSummary(
        run,
        list_names(list_of(reader, run, number)),
        describe_origin(reader, run),
        describe_origin(reader, run, of_all_rounds=True),
        place and f"{place}, not the Internet",
        tuple(filter(None, _facts(reader, run, number))),
        tuple(filter(None, _warnings(reader, run, number))),
        headline(store, run, options.prefixes, options.operators),
        funnel_of(reader, run),
        changes,
        max((each.round for each in compared if each.round < last and each.trustworthy is not False), default=None),
    )


def _facts(reader: FrameReader, run: Run, number: int | None) -> list[str | None]:
    shown = next((each for each in reader.store.records(Round, run.run) if each.round == (number or 1)), None)
    began = (shown and shown.started) or run.started
    vantage = next(iter(summaries.first_vantage(reader.store, run.run, probe_tables(reader, run)[0])), None)
    list_id = list_of(reader, run, number).list_id
    return [
        list_id and f"Tranco list {list_id}",
        run.shards,
        "IPv4 only, though both families were scanned" if run.options.get("ip") == "both" else None,
        dates_of(began, (shown and shown.finished) or began),
        f"from {vantage.partition('/')[0]}" if vantage and len(run.parts) < 2 else None,
        f"run {run.run}" + (f" ({run.name})" if run.name else ""),
        f"round {number:,} of {run.rounds:,}" if number else None,
        f"probes {in_words(probe_tables(reader, run), None)}",
    ]


def _warnings(reader: FrameReader, run: Run, number: int | None) -> list[str | None]:
    what = f"Round {number}" if number else "This scan"
    found = [
        None
        if is_finished(reader, run, number)
        else f"INCOMPLETE: {what} has not reached every target. The shares are of those that it has.",
        *(f"UNTRUSTWORTHY: {doubt}" for doubt in run.doubts),
    ]
    if (number or 1) in reader.store.untrustworthy_rounds(run.run):
        found.append(f"UNTRUSTWORTHY: {what} ran while its control hosts failed, or under a wrong date.")
    later = [each for each in reader.store.runs() if each.study == "scan" and each.run > run.run and not each.complete]
    if later and not reader.is_of_one_run:
        state = "has finished rounds" if reader.derived(finished_rounds, later[-1]) else "is not over"
        found.append(f"A later scan {state}. To see it: zerortt report --run {later[-1].run}")
    return found


def write_overview(overview: Overview, folder: Path) -> None:
    """Write the headline, the funnel, the changes and the methods to files, and delete those of an earlier report."""
    shares, funnel, changes, method = paths = [folder / name for name in _FILES]
    for path in paths:
        path.unlink(missing_ok=True)
    if scan := overview.scan:
        tabular.write_csv(scan.funnel.frame(), scan.origin, funnel)
        if not scan.headline.empty:
            tabular.write_csv(scan.headline, scan.origin, shares)
        if not scan.changes.empty:
            tabular.write_csv(scan.changes, scan.origin_of_rounds, changes)
    if overview.methods:
        method.write_text("\n".join(f"Run {run}\n\n{text}\n" for run, text in overview.methods.items()), "utf-8")
