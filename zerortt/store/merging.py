"""Joining databases. The shards of one study become one run, and every other run stays one of its own."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Table
from zerortt.store.studytables import Round, RoundList
from zerortt.store.tables import Run
from zerortt.store.writer import StoreWriter

_log = logging.getLogger(__name__)
_APART_S = 86400


def merge(sources: Sequence[Path], db: Path, may_differ: Sequence[str]) -> list[Run]:
    """Copy the runs of `sources` into `db`, all or none, and return the runs that changed.

    Runs that were merged before are skipped. Shards of one study have equal options, except for those in `may_differ`.
    """
    with ExitStack() as stack:
        readers = [stack.enter_context(StoreReader(source)) for source in sources]
        if same := next((source for source in sources if db.exists() and db.samefile(source)), None):
            raise InputError(f"{same} is the database to merge into: leave it out, or choose another --db")
        store, changed = stack.enter_context(StoreWriter(db)), dict[int, Run]()
        with store.writing():
            for reader in readers:
                numbers: dict[str, str] = {}
                for run in reader.runs():
                    if earlier := run.options.get("from_run"):
                        run = replace(run, options={**run.options, "from_run": numbers.get(earlier, earlier)})
                    merged, is_new = _merge_run(reader, run, store, may_differ)
                    numbers[str(run.run)] = str(merged.run)
                    changed |= {merged.run: merged} if is_new else {}
    return list(changed.values())


def _merge_run(reader: StoreReader, run: Run, store: StoreWriter, may_differ: Sequence[str]) -> tuple[Run, bool]:
    parts, present = _parts(reader, run), {each.run: (each, _parts(store, each)) for each in store.runs()}
    if known := next((each for each, own in present.values() if _ids(parts) & _ids(own)), None):
        if set(parts) - set(present[known.run][1]):
            raise InputError(f"run {run.run} of {reader.path} has changed since it was merged: merge into a new --db")
        return known, False
    if not run.complete:
        _log.warning("run %d of %s is incomplete, and is merged as it stands", run.run, reader.path)
    siblings = [
        each
        for each, own in present.values()
        if run.options.get("shard")
        and _is_same_study(each, run, may_differ)
        and len({each.name, run.name} - {None}) < 2
        and not _shards(own) & _shards(parts)
    ]
    if whole := _run_to_join(siblings, run, reader.path):
        whole = replace(whole, parts=present[whole.run][1])
    number = whole.run if whole else max(present, default=0) + 1
    offset = store.fetch_int("SELECT max(target) FROM hosts WHERE run = ?", number)
    rounds = _joined_rounds([*store.records(Round, number), *reader.records(Round, run.run)], number)
    store.delete("rounds", run=number)
    store.add(rounds)
    lists = list(_joined_lists([*store.records(RoundList, number), *reader.records(RoundList, run.run)], number))
    store.delete("lists", run=number)
    store.add(lists)
    copied = {*run.tables, "certificates"} - {"runs", "rounds", "lists"}
    for table in (table for table in reader.stored_tables if table.name in copied):
        if table.is_plugin:
            store.add_table(table)
        store.execute_many(table.insert, _renumbered(reader, table, run.run, number, offset))
    merged = _joined(whole, run, parts) if whole else replace(run, run=number, parts=parts)
    if shard := run.options.get("shard"):
        complete = len(merged.parts) == shard[1] and not any(part.endswith("incomplete") for part in merged.parts)
        merged = replace(merged, complete=complete)
    store.update_run(merged)
    return merged, True


def _run_to_join(fitting: Sequence[Run], shard: Run, source: Path) -> Run | None:
    """Return the run that a shard is to be joined to, if any."""
    near = [run for run in fitting if run.options.get("vantage") == shard.options.get("vantage")]
    if len(fitting := near or fitting) > 1:
        numbers = " and ".join(str(run.run) for run in fitting)
        raise InputError(f"run {shard.run} of {source} fits runs {numbers}: merge one study's shards at a time")
    if fitting and not (fitting[0].complete or fitting[0].parts):
        raise InputError(f"run {fitting[0].run} is not over, and could not go on once joined: merge into a new --db")
    if fitting and abs(fitting[0].started - shard.started) > _APART_S:
        _log.warning("run %d of %s is joined to shards that began more than a day apart from it", shard.run, source)
    return fitting[0] if fitting else None


def _parts(store: StoreReader, run: Run) -> tuple[str, ...]:
    """Return a line for each original run in `run`: "ID SHARD STEPS STATE", as `runs.parts` stores it."""
    identity = hashlib.sha256(json.dumps([run.study, run.started, run.list_sha256.hex()]).encode()).hexdigest()[:16]
    shard = "/".join(map(str, run.options.get("shard") or (1, 1)))
    steps = store.fetch_int("SELECT total(done + missed) FROM rounds WHERE run = ?", run.run)
    return tuple(run.parts) or (f"{identity} {shard} {steps} {'complete' if run.complete else 'incomplete'}",)


def _ids(parts: Sequence[str]) -> set[tuple[str, ...]]:
    return {tuple(part.split()[:2]) for part in parts}


def _shards(parts: Sequence[str]) -> set[str]:
    return {part.split()[1] for part in parts}


def _is_same_study(a: Run, b: Run, may_differ: Sequence[str]) -> bool:
    """Return whether two runs are shards of one study. An option that only one has did not exist when the other ran."""
    keys = (a.options.keys() & b.options.keys()) - {*may_differ, "shard", "name"}

    def study(run: Run) -> object:
        shards = (run.options.get("shard") or (0, 0))[1]
        return run.study, run.list_sha256, run.lab, {key: run.options[key] for key in keys}, shards

    return study(a) == study(b)


def _joined(whole: Run, shard: Run, parts: tuple[str, ...]) -> Run:
    def both(*joined: str | None) -> str:
        return ",".join(dict.fromkeys(word for text in joined for word in (text or "").split(",") if word))

    return replace(
        whole,
        started=min(whole.started, shard.started),
        finished=max(whole.finished, shard.finished) if whole.finished and shard.finished else None,
        tables=tuple(dict.fromkeys((*whole.tables, *shard.tables))),
        targets=whole.targets + shard.targets,
        resolver=both(whole.resolver, shard.resolver),
        source=both(whole.source, shard.source) or None,
        parts=(*whole.parts, *parts),
        notes=(*whole.notes, *shard.notes),
        doubts=(*whole.doubts, *shard.doubts),
    )


def _joined_rounds(rounds: Sequence[Round], run: int) -> Iterator[Round]:
    for number in sorted({each.round for each in rounds}):
        same = [each for each in rounds if each.round == number]
        statuses, verdicts = {each.status for each in same}, {each.trustworthy for each in same} - {None}
        yield Round(
            run=run,
            round=number,
            status="open" if "open" in statuses else statuses.pop() if len(statuses) == 1 else "partial",
            due=min(each.due for each in same),
            started=min((each.started for each in same if each.started), default=None),
            finished=max((each.finished for each in same if each.finished), default=None),
            done=sum(each.done for each in same),
            missed=sum(each.missed for each in same),
            overran=any(each.overran for each in same),
            trustworthy=all(verdicts) if verdicts else None,
            path_checked=all(each.path_checked for each in same) or None,
            wrong_date=any(each.wrong_date for each in same) or None,
        )


def _joined_lists(lists: Sequence[RoundList], run: int) -> Iterator[RoundList]:
    for number in sorted({each.round for each in lists}):
        same = [each for each in lists if each.round == number]
        yield replace(same[0], run=run, targets=sum(each.targets for each in same))


def _renumbered(reader: StoreReader, table: Table, run: int, number: int, offset: int) -> Iterator[Any]:
    """Yield a run's rows under the run number `number`, with target numbers moved behind those of earlier shards.

    A crawl's pages have their targets' numbers, and control hosts keep the number 0.
    """
    moved = ("target",) if table.is_plugin else ("target", "listed_target", "page")
    new = {"run": str(number)} | {key: f"iif({key}, {key} + {offset}, {key})" for key in moved}
    columns = ", ".join(new.get(column.name, f'"{column.name}"') for column in table.columns)
    query = f"SELECT {columns} FROM {table.with_rowid} WHERE {table.of_run} ORDER BY {table.as_stored}"
    return reader.stream(query, {"run": run})
