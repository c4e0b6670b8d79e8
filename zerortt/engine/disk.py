"""Whether the disk can hold a run."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from zerortt.engine.study import AnyStudy, RunState
from zerortt.errors import InputError
from zerortt.store.room import empty_bytes, room_for
from zerortt.units import format_size

_log = logging.getLogger(__name__)
_CLEARLY = 2  # A list with many dead hosts may store only half of the estimate.


class Shortage(NamedTuple):
    """A disk with less room than a run is expected to need. If that `is_clear`, the run must not start."""

    message: str
    is_clear: bool


def shortage(db: Path, need: float, subject: str = "the run") -> Shortage | None:
    """Compare the bytes that a new run needs with the room for its database."""
    room = room_for(db)
    if room is None or need <= room:
        return None
    remedy = "free some space, put the database on a larger disk, or take fewer hosts or rounds"
    return Shortage(f"{subject} needs {_need_and_room(need, room, db)}: {remedy}", need > _CLEARLY * room)


def require_room(db: Path, need: float, subject: str = "the run") -> None:
    """Refuse what the disk clearly cannot hold, and warn of what it probably cannot."""
    if short := shortage(db, need, subject):
        if short.is_clear:
            raise InputError(short.message)
        _log.warning("%s", short.message)


def warn_if_short(db: Path, need: float, subject: str = "the run") -> None:
    """Say in a dry run what `require_room` would do."""
    if short := shortage(db, need, subject):
        _log.warning("%s%s", short.message, ". It would not start." * short.is_clear)


def joint_need(db: Path, needs: Sequence[int]) -> int:
    """Add up the estimates for new runs in one database, each of which includes creating it."""
    return sum(needs) - (0 if db.exists() else (len(needs) - 1) * empty_bytes())


def warn_if_rest_does_not_fit(state: RunState, study: AnyStudy) -> None:
    """Warn a run that has begun. It is never refused: a round cannot be made up for, and a full disk loses no row."""
    cost, targets, db = study.cost(state.run.targets), state.run.targets, state.store.path
    room = room_for(db)
    if room is None or targets * (cost.stored_bytes + cost.credential_bytes) <= room:
        return
    over, total = state.schedule.progress(study.rounds)
    # The credential file has its full size after the first round.
    listed = total / study.rounds
    need = (total - over) / study.rounds * cost.stored_bytes + max(listed - over, 0) * cost.credential_bytes
    if need > room:
        _log.warning("the rest of the run needs %s: free some space in time", _need_and_room(need, room, db))


def _need_and_room(need: float, room: int, db: Path) -> str:
    return f"about {format_size(need)} of disk, but {db.absolute()} has room for {format_size(room)}"
