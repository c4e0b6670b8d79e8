"""The life of a run: creating it from lists, finding it again, and judging it at the end."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zerortt.errors import InputError
from zerortt.model import Entry, Status, Target, family_of
from zerortt.readers.selection import Selection
from zerortt.scanners.context import Context
from zerortt.scanners.options import NetworkOptions, StudyOptions, flag
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Time
from zerortt.store.tables import TABLES, Run
from zerortt.store.writer import StoreWriter
from zerortt.units import format_time
from zerortt.version import __version__

CONTACT_ABOVE = 1000

_log = logging.getLogger(__name__)
_LOCAL_ERROR_SHARE = 0.01


@dataclass(frozen=True, slots=True)
class Result:
    """`doubts` are reasons not to trust the run."""

    run: Run
    doubts: tuple[str, ...] = ()


def select(lists: Sequence[str | Path], options: StudyOptions) -> Selection:
    return Selection(lists, options.port, options.top, options.sample, options.seed)


def targets_of(entries: Iterable[Entry], ip: str) -> Iterator[Target]:
    """An entry with an address has that address's family, whatever `ip` says."""
    families, number = (4, 6) if ip == "both" else (int(ip),), 0
    for entry in entries:
        assert entry.port
        for family in (family_of(entry.address),) if entry.address else families:
            number += 1
            yield Target(number, entry.rank, entry.host, entry.port, family, entry.address)


@contextmanager
def opened(
    db: Path,
    run: Run | None,
    study: str,
    lists: Sequence[str | Path],
    options: StudyOptions,
    context: Context,
    tables: Sequence[str],
) -> Iterator[tuple[StoreWriter, Run]]:
    """The store with the run claimed: the one given, or else a new one."""
    with ExitStack() as stack:
        if run:
            store = stack.enter_context(StoreWriter(db))
        else:
            with select(lists, options) as selection:
                _require_contact(selection, options)
                store = stack.enter_context(StoreWriter(db))
                planned = _describe(study, selection, options, context, tables)
                run = store.create_run(planned, targets_of(selection.shuffled(), options.ip))
        with store.claim(run.run):
            store.update_run(run)
            yield store, run


def to_continue(
    db: Path, study: str, lists: Sequence[str | Path], given: Mapping[str, Any], model: type[StudyOptions]
) -> Run | None:
    """The latest interrupted run that fits, with changed options adopted.

    None means that the lists given never became a run, so the command that was killed may simply be repeated.
    """
    if lists and not db.exists():
        return None
    with StoreReader(db) as store:
        runs = [run for run in store.runs() if run.study == study and given.get("name", run.name) == run.name]
    if lists:
        with select(lists, model.of(given)) as selection:
            fitting = [run for run in runs if run.list_sha256 == selection.sha256]
        if not fitting and (other := next((run for run in runs if not run.complete), None)):
            raise InputError(f"run {other.run} was begun with another list: give --continue without a list")
        runs = fitting
    if not runs:
        if lists:
            return None
        raise InputError(f"{db} has no {study} to continue: check --db and --name")
    run = next((run for run in reversed(runs) if not run.complete), runs[-1])
    if run.complete:
        _log.warning("run %d is already complete: there is nothing to continue", run.run)
        return run
    return _with_changes(run, given, model)


async def pending(store: StoreWriter, run: Run) -> AsyncIterator[Target]:
    after = 0
    while page := await asyncio.to_thread(store.pending, run.run, after, 1000):
        for target in page:
            yield target
        after = page[-1].id


def finish(store: StoreWriter, run: Run, tables: Sequence[str]) -> Result:
    doubts = []
    for table in tables:
        counts = store.status_counts(table, run.run)
        ours, total = counts.get(Status.LOCAL_ERROR, 0), sum(counts.values())
        if ours > _LOCAL_ERROR_SHARE * total:
            cause = store.commonest_detail(table, run.run, Status.LOCAL_ERROR)
            doubts.append(f"{ours} of {total} {table} rows failed on our side, most with: {cause}")
    source = ",".join(sorted(store.distinct(TABLES["attempts"], "source", run.run))) or run.source
    run = replace(run, complete=True, finished=Time(time.time()), source=source, notes=(*run.notes, *doubts))
    store.update_run(run)
    return Result(run, tuple(doubts))


def _require_contact(selection: Selection, options: StudyOptions) -> None:
    if options.contact:
        return
    if any(target.id > CONTACT_ABOVE for target in targets_of(selection, options.ip)):
        raise InputError(
            f"more than {CONTACT_ABOVE:,} targets need --contact URL: a page that says who scans and how to opt out"
        )


def _describe(study: str, selection: Selection, options: StudyOptions, context: Context, tables: Sequence[str]) -> Run:
    return Run(
        name=options.name,
        study=study,
        started=Time(time.time()),
        tables=("hosts", "attempts", *tables),
        version=__version__,
        options=options.model_dump(mode="json"),
        resolver=",".join(
            f"[{s.address}]:{s.port}" if s.family == 6 else f"{s.address}:{s.port}" for s in context.resolvers
        ),
        source=",".join(options.source) or None,
        lists=selection.labels[:20],
        list_sha256=selection.sha256,
        list_id=selection.list_id,
        listed=selection.listed,
        ranking=selection.ranking,
        skipped_lines=selection.skipped,
        seed=options.seed,
        lab=bool(os.environ.get("ZERORTT_LAB")),
    )


def _with_changes(run: Run, given: Mapping[str, Any], model: type[StudyOptions]) -> Run:
    """How the network is used may change in mid-run; what is measured may not. Opt-out files only add up."""
    wanted = model.of({**run.options, **given}).model_dump(mode="json")
    wanted["blocklist"] = list(dict.fromkeys([*run.options["blocklist"], *wanted["blocklist"]]))
    notes = list(run.notes)
    for key in given:
        if wanted[key] == (before := run.options.get(key)):
            continue
        if key not in NetworkOptions.model_fields:
            raise InputError(f"run {run.run} was begun with {flag(key)} {before}: leave the option out to continue it")
        notes.append(f"{format_time(time.time())}: {flag(key)} changed from {before} to {wanted[key]}")
    return replace(run, options=wanted, notes=tuple(notes))
