"""Rounds that targets missed because their time had passed, kept so that a wrong date can be undone."""

import json
from collections.abc import Sequence

from zerortt.store.agenda import Appointment
from zerortt.store.reader import StoreReader
from zerortt.store.writer import StoreWriter

_FORGET = "lapsed_round = NULL, lapsed_due = NULL, lapsed_at = NULL"


def note(store: StoreWriter, run: int, lapsed: Sequence[Appointment], kept: Sequence[int], now: float) -> None:
    """Only a target's latest lapses count: one that has `kept` a round cannot go back behind it."""
    store.execute_many(
        "UPDATE hosts SET lapsed_round = coalesce(lapsed_round, ?), lapsed_due = coalesce(lapsed_due, ?), lapsed_at = ?"
        " WHERE run = ? AND target = ?",
        ((each.round, each.due, now, run, each.target.id) for each in lapsed),
    )
    if kept and latest(store, run):
        targets = "target IN (SELECT value FROM json_each(?))"
        store.fetch(
            f"UPDATE hosts SET {_FORGET} WHERE run = ? AND {targets} AND +lapsed_at NOTNULL", run, json.dumps(kept)
        )


def latest(store: StoreReader, run: int) -> float | None:
    """What the clock said at the latest lapse that can still be undone."""
    [(moment,)] = store.fetch("SELECT max(lapsed_at) FROM hosts WHERE run = ? AND lapsed_at NOTNULL", run)
    return None if moment is None else float(moment)


def undo(store: StoreWriter, run: int, later_than: float) -> None:
    """Put targets back to where they stood before the lapses that were noted after that time."""
    undone, keys = "hosts.run = :run AND lapsed_at > :time", [{"run": run, "time": later_than}]
    its_round = "rounds.round BETWEEN lapsed_round AND hosts.round - 1 + hosts.done"
    with store.writing():
        for statement in (
            f"UPDATE rounds SET missed = missed - (SELECT count(*) FROM hosts WHERE {undone} AND {its_round}),"
            f" status = 'open' WHERE run = :run AND round >= (SELECT min(lapsed_round) FROM hosts WHERE {undone})",
            "DELETE FROM rounds WHERE run = :run AND NOT done AND missed <= 0",
            f"UPDATE hosts SET done = 0, round = lapsed_round, due = lapsed_due, {_FORGET} WHERE {undone}",
            "UPDATE runs SET complete = 0, finished = NULL, doubts = '[]' WHERE run = :run",
        ):
            store.execute_many(statement, keys)


def distrust_early_rounds(store: StoreWriter, run: int, later_than: float) -> list[int]:
    """Mark the rounds that were kept after that time, and after a gap, as they are under a date that is ahead."""
    after_gap = "round > (SELECT min(round) FROM rounds WHERE run = ?1 AND missed)"
    early = f"run = ?1 AND started > ?2 AND trustworthy IS NOT 0 AND {after_gap}"
    with store.writing():
        numbers = [number for (number,) in store.fetch(f"SELECT round FROM rounds WHERE {early}", run, later_than)]
        store.fetch(f"UPDATE rounds SET trustworthy = 0 WHERE {early}", run, later_than)
    return numbers
