"""Keeping a run's schedule and ages right when the system's date jumps between two ticks.

While the machine stays up, the time since boot shows the jump, and the run keeps its own clock. After a reboot there is
only the date, which the run uses provisionally: if the date is soon corrected, what the run missed and measured by it
is undone.
"""

import logging
import math
import time
from contextlib import closing
from dataclasses import replace

from zerortt.engine.study import AnyStudy, RunState
from zerortt.net import runclock
from zerortt.store import lapses
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Time
from zerortt.store.studytables import Clock
from zerortt.store.tables import Run
from zerortt.store.vault import Vault
from zerortt.units import format_duration

_log = logging.getLogger(__name__)
_NOISE_S, _JUMP_S = 1, 60
_PROVISIONAL_S = 6 * 3600
_KEEP_CREDENTIALS_S = 7 * 86400


def reopened(store: StoreReader, run: Run) -> Run:
    """Return the run, marked as unfinished if it was a wrong date that ended it."""
    is_open = not run.parts and _wrong_since(store, run, runclock.by_wall_clock()) is not None
    return replace(run, complete=False, finished=None, doubts=()) if is_open else run


def set_clock(state: RunState, study: AnyStudy) -> list[str]:
    """Choose the clock for this tick, undo what a wrong date did, and return the doubts that remain."""
    store, run, wall = state.store, state.run, runclock.by_wall_clock()
    stored, doubts = next(iter(store.records(Clock, run.run)), None), []
    chosen, unproven_since = wall, stored.unproven_since if stored else None
    with store.writing():
        if (wrong_since := _wrong_since(store, run, wall)) is not None:
            doubts, unproven_since = _undo(state, study, wrong_since), Time(time.time())
        elif not stored or not wall.is_of_same_boot(_offset_of(stored)):
            latest = lapses.latest_work(store, run.run, math.inf)
            unproven_since = Time(max(time.time(), latest + 0.001)) if latest else None
        elif not _is_provisional(stored):
            chosen = _follow_or_keep(state, study, _offset_of(stored), wall)
        store.delete("clocks", run=run.run)
        store.add([Clock(run=run.run, boot=chosen.boot, offset_s=chosen.offset_s, unproven_since=unproven_since)])
    runclock.use(chosen)
    return doubts


def drop_credentials(store: StoreReader, run: Run) -> None:
    """Overwrite a finished run's credentials. After a reboot and missed rounds, wait a week: the date may be wrong."""
    stored = next(iter(store.records(Clock, run.run)), None)
    if not (stored and stored.unproven_since and lapses.first_after(store, run.run, time.time() - _KEEP_CREDENTIALS_S)):
        with closing(Vault(store.path, run.run)) as vault:
            vault.empty()


def _follow_or_keep(
    state: RunState, study: AnyStudy, earlier: runclock.Offset, wall: runclock.Offset
) -> runclock.Offset:
    jump_s = wall.offset_s - earlier.offset_s
    if abs(jump_s) <= study.harmless_jump_s:
        if abs(jump_s) > _NOISE_S:
            state.vault.shift_issue_times(jump_s)
        return wall
    if abs(jump_s) > _JUMP_S:
        way = f"{format_duration(abs(jump_s))} {'ahead' if jump_s > 0 else 'back'}"
        _log.warning("the date has jumped %s, so run %d goes by the time since boot", way, state.run.run)
    return earlier


def _wrong_since(store: StoreReader, run: Run, wall: runclock.Offset) -> float | None:
    """Return since when, by its own clock, the run has used a date that today's contradicts. None if it has not."""
    stored = next(iter(store.records(Clock, run.run)), None)
    if not stored or stored.unproven_since is None:
        return None
    since, now = stored.unproven_since, time.time()
    lapsed_at = lapses.first_after(store, run.run, now + _JUMP_S)
    # Rounds were missed in what is still the future. A date before the work that preceded them is itself wrong.
    if (
        lapsed_at
        and lapsed_at <= since + _PROVISIONAL_S
        and now > lapses.latest_work(store, run.run, lapsed_at) - _JUMP_S
    ):
        return min(since, lapsed_at)
    has_jumped = wall.is_of_same_boot(_offset_of(stored)) and abs(wall.offset_s - stored.offset_s) > _JUMP_S
    return since if has_jumped and _is_provisional(stored) else None


def _undo(state: RunState, study: AnyStudy, since: float) -> list[str]:
    _log.warning("the date was wrong at an earlier tick, so what that missed and measured is undone")
    rounds, targets = lapses.retract_work(state.store, state.run.run, since)
    lapses.undo(state.store, state.run.run, since)
    state.vault.drop_issued_since(since)
    study.conclude_again(state, targets)
    return [f"round {number} ran under a wrong date, so its times and ages are left out" for number in rounds]


def _is_provisional(clock: Clock) -> bool:
    """Whether an offset that was taken from the date during this boot is still provisional."""
    return clock.unproven_since is not None and _offset_of(clock).now() < clock.unproven_since + _PROVISIONAL_S


def _offset_of(clock: Clock) -> runclock.Offset:
    return runclock.Offset(clock.boot, clock.offset_s)
