"""The closing lines of a run: its statuses, its rounds, and what it left open."""

import sys
from collections.abc import Iterator
from pathlib import Path

from zerortt.cli.output import say
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run
from zerortt.units import counted, format_duration, format_time

_COUNTED = (
    "tfo",
    "tls12",
    "tls13",
    "quic",
    "dns",
    "resolver",
    "churn",
    "lifetimes",
    "keys",
    "groups",
    "pages",
    "timing",
    "navigations",
)


def print_summary(store: StoreReader, run: Run) -> None:
    sys.stdout.flush()
    skipped = f", {counted(run.skipped_lines, 'line')} of the list skipped" if run.skipped_lines else ""
    [(next_due,)] = store.fetch("SELECT min(due) FROM hosts WHERE run = ? AND NOT done", run.run)
    when = f" in {format_duration(run.finished - run.started)}" if run.finished else ", not over yet"
    when += f", next due {format_time(next_due)}" if next_due else ""
    say(f"run {run.run}: {counted(run.targets, 'target')}{when}{skipped}; stored in {store.path}")
    for name in (name for name in run.tables if name in _COUNTED):
        if counts := store.status_counts(name, run.run):
            say(f"  {name}: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()))
    for line in (*_rounds(store, run), *(_sharing(store, run) if run.study == "sharing" else ())):
        say(f"  {line}")


def print_atlas_summary(db: Path, run: Run) -> None:
    say(f"run {run.run}: {counted(run.targets, 'probe')}; stored in {db}")
    kinds = {
        "resolver_rtts": "method",
        "server_rtts": "iif(probe_id, 'from probes', 'to resolvers')",
        "atlas_failures": "reason",
        "atlas_measurements": "state",
    }
    with StoreReader(db) as store:
        for table, kind in kinds.items():
            if counts := store.fetch(
                f"SELECT count(*), {kind} FROM {table} WHERE run = ? GROUP BY 2 ORDER BY 1 DESC", run.run
            ):
                say(f"  {table}: " + ", ".join(f"{count:,} {name}" for count, name in counts))
        [(credits,)] = store.fetch(
            "SELECT sum(credits) FROM atlas_measurements WHERE run = ? AND state = 'done'", run.run
        )
    if credits:
        say(f"  credits: at most {credits:,}")
    if not run.options.get("prefixes"):
        say("  same_as is null without --prefixes, which zerortt report also takes")


def _rounds(store: StoreReader, run: Run) -> Iterator[str]:
    marks = {"missed": "status = 'missed'", "missed by some targets": "status = 'partial'"}
    marks |= {"outlasted the interval": "overran", "untrustworthy": "trustworthy = 0"}
    for words, condition in marks.items():
        if numbers := store.fetch(f"SELECT round FROM rounds WHERE run = ? AND {condition} ORDER BY round", run.run):
            yield f"{words}: round {', '.join(str(number) for (number,) in numbers)}"


def _sharing(store: StoreReader, run: Run) -> Iterator[str]:
    query = (
        'SELECT mechanism, count(DISTINCT iif(size > 1, "group", NULL)),'
        " count(DISTINCT iif(size > 1, host, NULL)), count(DISTINCT iif(resolved = 0, host, NULL))"
        " FROM groups WHERE run = ? GROUP BY mechanism"
    )
    for mechanism, groups, sharing, unresolved in store.fetch(query, run.run):
        shared, sampled = store.sampled_pairs(run.run, mechanism)
        sample = f"; {shared} of {sampled:,} sampled other pairs share" if sampled else ""
        found = f"hosts that share: {sharing:,.0f}; their groups: {groups:,}; unresolved: {unresolved:,.0f}"
        yield f"{mechanism}: {found}{sample}"
