"""The record of rounds missed because their time had passed, by which they are reopened if the date was wrong."""

from collections.abc import Sequence

from zerortt.model import Status
from zerortt.store.reader import StoreReader
from zerortt.store.schedule import DueTarget
from zerortt.store.writer import StoreWriter


def note(store: StoreWriter, run: int, lapsed: Sequence[DueTarget], now: float) -> None:
    """Record that the targets missed their rounds. Each keeps only its latest unbroken series of missed rounds."""
    goes_on = "lapsed_until = :round - 1"
    store.execute_many(
        f"UPDATE hosts SET lapsed_round = iif({goes_on}, lapsed_round, :round), lapsed_until = :round,"
        f" lapsed_due = iif({goes_on}, lapsed_due, :due), lapsed_at = :now WHERE run = :run AND target = :target",
        ({"round": each.round, "due": each.at, "now": now, "run": run, "target": each.target.id} for each in lapsed),
    )


def first_after(store: StoreReader, run: int, moment: float) -> float | None:
    """Return the first time after `moment` at which a round was recorded as missed."""
    [(first,)] = store.fetch("SELECT min(lapsed_at) FROM hosts WHERE run = ? AND lapsed_at > ?", run, moment)
    return None if first is None else float(first)


def latest_work(store: StoreReader, run: int, before: float) -> float:
    """Return when the latest round before that time had its last step, or 0."""
    [(moment,)] = store.fetch("SELECT max(finished) FROM rounds WHERE run = ? AND finished < ?", run, before)
    return float(moment or 0)


def undo(store: StoreWriter, run: int, since: float) -> None:
    """Reopen the rounds that were recorded as missed from that time on."""
    undone, keys = "hosts.run = :run AND lapsed_at >= :time", [{"run": run, "time": since}]
    its_round = "rounds.round BETWEEN lapsed_round AND lapsed_until"
    forget = "lapsed_round = NULL, lapsed_until = NULL, lapsed_due = NULL, lapsed_at = NULL"
    with store.writing():
        for statement in (
            f"UPDATE rounds SET missed = missed - (SELECT count(*) FROM hosts WHERE {undone} AND {its_round}),"
            f" status = 'open' WHERE run = :run AND round >= (SELECT min(lapsed_round) FROM hosts WHERE {undone})",
            "DELETE FROM rounds WHERE run = :run AND NOT done AND missed <= 0",
            f"UPDATE hosts SET done = 0, round = lapsed_round, due = lapsed_due, {forget} WHERE {undone}",
        ):
            store.execute_many(statement, keys)


def retract_work(store: StoreWriter, run: int, since: float) -> tuple[list[int], set[int]]:
    """Mark the rounds with work from that time on as untrustworthy, and make null the ages that they measured.

    Return those rounds, and the targets whose conclusions may rest on them. `attempts` keeps what the servers answered.
    """
    worked, later = "run = ?1 AND finished >= ?2 AND wrong_date IS NULL", "run = ?1 AND time >= ?2"
    with store.writing():
        numbers = store.fetch_column(f"SELECT round FROM rounds WHERE {worked}", run, since)
        targets = set(store.fetch_column(f"SELECT target FROM presentations WHERE {later}", run, since))
        for statement in (
            f"UPDATE rounds SET trustworthy = 0, wrong_date = nullif(started >= ?2, 0) WHERE {worked}",
            "UPDATE presentations SET age_s = NULL, accepted = NULL, ended_together = NULL,"
            f" status = '{Status.LOCAL_ERROR}', detail = 'the date was wrong' WHERE {later} AND role != 'fresh'",
        ):
            store.fetch(statement, run, since)
    return numbers, targets


def wrongly_dated(store: StoreReader, run: int) -> set[int]:
    """Return the rounds that ran wholly under a wrong date."""
    return set(store.fetch_column("SELECT round FROM rounds WHERE run = ? AND wrong_date", run))
