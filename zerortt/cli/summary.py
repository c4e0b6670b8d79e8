"""The closing lines of a run: its statuses, its rounds, and what it left open."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from zerortt.cli.output import say
from zerortt.plugins import BUILT_IN_PROBES
from zerortt.store import runstats
from zerortt.store.groups import group_counts
from zerortt.store.progress import tables_of_visits
from zerortt.store.reader import StoreReader
from zerortt.store.studytables import Round
from zerortt.store.tables import Run
from zerortt.units import counted, format_duration, format_time, rounds_in_words

_COUNTED = (*BUILT_IN_PROBES, "churn", "lifetimes", "keys", "groups", "pages", "navigations")


def print_summary(store: StoreReader, run: Run, of_tick: Sequence[int] | None = None) -> None:
    """Print the summary of a run, or of the rounds that a campaign's tick worked on or found missed."""
    sys.stdout.flush()
    rounds = [each for each in store.records(Round, run.run) if of_tick is None or each.round in of_tick]
    skipped = f", {counted(run.skipped_lines, 'line')} of the list skipped" if run.skipped_lines else ""
    next_due = runstats.next_later_round(store, run.run)
    when = f" in {format_duration(run.finished - run.started)}" if run.finished else ", not over yet"
    next_time = f", next due {format_time(next_due)}" if next_due else ""
    if of_tick is None or (of_tick and run.rounds == 1):
        head, counts = f"{counted(run.targets, 'target')}{when}", _counts(store, run)
    else:
        worked = [each for each in rounds if each.done]
        head = _of_tick(run, worked) + ("; the campaign is over" if run.complete else "")
        counts = _counts(store, run, [each.round for each in worked], concluded=run.complete and bool(of_tick))
    say(f"run {run.run}: {head}{next_time}{skipped}; stored in {store.path}")
    for line in (*counts, *_rounds(rounds), *(_sharing(store, run) if run.study == "sharing" and rounds else ())):
        say(f"  {line}")


def _of_tick(run: Run, worked: Sequence[Round]) -> str:
    if not worked:
        return "this tick visited no target"
    visits = counted(sum(each.done for each in worked), "visit" if worked[1:] else "target")
    so_far = " so far" * any(each.status == "open" for each in worked)
    return f"{rounds_in_words([each.round for each in worked])} of {run.rounds}, {visits}{so_far}"


def _counts(
    store: StoreReader, run: Run, rounds: Sequence[int] | None = None, *, concluded: bool = True
) -> Iterator[str]:
    """Yield each table's statuses. With `rounds`, a table that is drawn from all rounds waits until `concluded`."""
    of_visits = [] if rounds is None else [table.name for table in tables_of_visits(store, run)]
    for name in run.tables:
        if name in of_visits:
            label, counts = name, store.status_counts(name, run.run, rounds) if rounds else {}
        elif concluded and (name in _COUNTED or store.table(name).is_plugin):
            label, counts = name + ", from all rounds" * (rounds is not None), store.status_counts(name, run.run)
        else:
            continue
        if counts:
            yield f"{label}: " + ", ".join(f"{count:,} {status}" for status, count in counts.items())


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


def _rounds(rounds: Sequence[Round]) -> Iterator[str]:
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
