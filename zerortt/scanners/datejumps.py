"""Carrying a run over a jump of the system's date between two ticks.

While the machine stays up, the time since boot shows the jump, and the run keeps its own clock. After a reboot a date
that is ahead looks like a long pause, so what it makes a run miss is undone once an earlier date returns.
"""

import logging
import time
from contextlib import closing
from dataclasses import replace

from zerortt.net import runclock
from zerortt.scanners.options import StudyOptions
from zerortt.scanners.study import Desk, Study
from zerortt.store import lapses
from zerortt.store.reader import StoreReader
from zerortt.store.studytables import Clock
from zerortt.store.tables import Run
from zerortt.store.vault import Vault
from zerortt.units import format_duration

_log = logging.getLogger(__name__)
_NOISE_S, _JUMP_S = 1, 60
_KEEP_CREDENTIALS_S = 7 * 86400


def reopened(store: StoreReader, run: Run) -> Run:
    """The run as unfinished, if a date that was ahead has ended it."""
    return replace(run, complete=False, finished=None, doubts=()) if _date_was_ahead(store, run) else run


def set_clock(desk: Desk, study: Study[StudyOptions]) -> list[str]:
    """Choose the clock for this tick, and undo what a date that was ahead did. Gives the doubts that remain."""
    store, number, wall = desk.store, desk.run.run, runclock.by_wall_clock()
    earlier = next((runclock.Setting(row.boot, row.offset_s) for row in store.records(Clock, number)), wall)
    jump_s, chosen = wall.offset_s - earlier.offset_s if wall.is_of_same_boot(earlier) else 0, wall
    early_rounds = []
    if _date_was_ahead(store, desk.run):
        _log.warning("the date was ahead at an earlier tick, so the rounds that it missed are open again")
        lapses.undo(store, number, time.time() + _JUMP_S)
    elif abs(jump_s) > study.harmless_jump_s:
        chosen = earlier
        if abs(jump_s) > _JUMP_S:
            way = f"{format_duration(abs(jump_s))} {'ahead' if jump_s > 0 else 'back'}"
            _log.warning("the date has jumped %s, so run %d goes by the time since boot", way, number)
    else:
        early_rounds = lapses.distrust_early_rounds(store, number, time.time() + _JUMP_S)
        if abs(jump_s) > _NOISE_S:
            desk.vault.shift_issue_times(jump_s)
    runclock.use(chosen)
    with store.writing():
        store.replace("clocks", number, None, ())
        store.add([Clock(run=number, boot=chosen.boot, offset_s=chosen.offset_s)])
    return [f"round {each} ran while the date was ahead, so its times and ages are wrong" for each in early_rounds]


def drop_credentials(store: StoreReader, run: Run) -> None:
    """Overwrite those of a run that is over. If it missed its last rounds, wait a week: the date may be wrong."""
    if (lapsed_at := lapses.latest(store, run.run)) is None or time.time() > lapsed_at + _KEEP_CREDENTIALS_S:
        with closing(Vault(store.path, run.run)) as vault:
            vault.empty()


def _date_was_ahead(store: StoreReader, run: Run) -> bool:
    return not run.parts and (lapses.latest(store, run.run) or 0) > time.time() + _JUMP_S
