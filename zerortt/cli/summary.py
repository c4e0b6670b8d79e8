"""The closing lines of a run: its statuses, its rounds, and what it left open."""

import sys
from collections.abc import Iterator
from pathlib import Path

from zerortt.cli.output import say
from zerortt.plugins import BUILT_IN_PROBES
from zerortt.store import runstats
from zerortt.store.groups import group_counts
from zerortt.store.reader import StoreReader
from zerortt.store.studytables import Round
from zerortt.store.tables import Run
from zerortt.units import counted, format_duration, format_time

_COUNTED = (*BUILT_IN_PROBES, "churn", "lifetimes", "keys", "groups", "pages", "navigations")


def print_summary(store: StoreReader, run: Run) -> None:
    sys.stdout.flush()
    skipped = f", {counted(run.skipped_lines, 'line')} of the list skipped" if run.skipped_lines else ""
    next_due = runstats.next_later_round(store, run.run)
    when = f" in {format_duration(run.finished - run.started)}" if run.finished else ", not over yet"
    when += f", next due {format_time(next_due)}" if next_due else ""
    say(f"run {run.run}: {counted(run.targets, 'target')}{when}{skipped}; stored in {store.path}")
    for name in (name for name in run.tables if name in _COUNTED or store.table(name).is_plugin):
        if counts := store.status_counts(name, run.run):
            say(f"  {name}: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()))
    for line in (*_rounds(store, run), *(_sharing(store, run) if run.study == "sharing" else ())):
        say(f"  {line}")


def print_atlas_summary(db: Path, run: Run) -> None:
    say(f"run {run.run}: {counted(run.targets, 'probe')}; stored in {db}")
    with StoreReader(db) as store:
        for table, counts in runstats.atlas_counts(store, run.run):
            say(f"  {table}: " + ", ".join(f"{count:,} {name}" for count, name in counts))
        credits = runstats.atlas_credits(store, run.run)
    if credits:
        say(f"  credits: at most {credits:,}")
    if not run.options.get("prefixes"):
        say("  same_as is null without --prefixes, which zerortt report also takes")


def _rounds(store: StoreReader, run: Run) -> Iterator[str]:
    rounds = list(store.records(Round, run.run))
    for words, numbers in (
        ("missed", [each.round for each in rounds if each.status == "missed"]),
        ("missed by some targets", [each.round for each in rounds if each.status == "partial"]),
        ("outlasted the interval", [each.round for each in rounds if each.overran]),
        ("untrustworthy", [each.round for each in rounds if each.trustworthy is False]),
    ):
        if numbers:
            yield f"{words}: round {', '.join(map(str, numbers))}"


def _sharing(store: StoreReader, run: Run) -> Iterator[str]:
    for mechanism, groups, sharing, unresolved in group_counts(store, run.run):
        shared, sampled = store.sampled_pairs(run.run, mechanism)
        sample = f"; {shared} of {sampled:,} sampled other pairs share" if sampled else ""
        found = f"hosts that share: {sharing:,.0f}; their groups: {groups:,}; unresolved: {unresolved:,.0f}"
        yield f"{mechanism}: {found}{sample}"
