"""File locks that keep two processes from doing the same work. The kernel lifts a lock when its holder dies."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from zerortt.errors import InputError


class Busy(InputError):
    """Another process holds the lock."""


def _path(db: Path, what: str) -> Path:
    return Path(f"{db.resolve()}-{hashlib.sha256(what.encode()).hexdigest()[:12]}.lock")


@contextmanager
def claim(db: Path, what: str) -> Iterator[None]:
    """Hold the lock on the work named `what` in a database, or raise `Busy`."""
    path, tries = _path(db, what), 0
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if (tries := tries + 1) > 3:  # `is_claimed` holds it only for an instant
                    raise Busy(f"{what} is still going in another process: wait for it, or stop it") from None
                time.sleep(0.02)
                continue
            if os.fstat(file.fileno()).st_nlink:  # else its last holder has removed it meanwhile
                os.utime(file.fileno())  # A killed process may have left the file.
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def is_claimed(db: Path, what: str) -> bool:
    try:
        with _path(db, what).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def claimed_since(db: Path, what: str) -> float | None:
    """Return when the process that holds a lock took it, or None if none does."""
    with suppress(OSError):
        return _path(db, what).stat().st_mtime if is_claimed(db, what) else None
    return None
