"""The limits per address and per network that all of one user's processes on a machine share.

Each connection is booked in a file of fixed size in shared memory, in the bucket of its network. Two bookings for one
address, or for one network, lie at least the shorter of their two gaps apart. So runs together keep to the highest of
their rates, and a slow run does not hold a fast one back.

A booking blocks only the gap around it and is never released, so a process that dies leaves nothing to clean up. Times
are `time.monotonic`, which all processes share and which setting the wall clock does not move.
"""

import fcntl
import logging
import os
import pwd
import secrets
import stat
import struct
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_log = logging.getLogger(__name__)

# Fixed, because the environment differs between cron, systemd and a shell. PrivateTmp leaves /dev/shm alone.
_FOLDERS = ("/dev/shm", "/tmp")
_NAMES_PER_FOLDER = 8
_LOOK_EVERY_S, _STUCK_S = 1, 0.25
_ROUNDING_S = 1e-6

_COUNT, _BOOKING = struct.Struct("=I"), struct.Struct("=3I4d")
_BUCKETS, _BUCKET_BYTES = 1024, 8192
_PER_BUCKET = (_BUCKET_BYTES - _COUNT.size) // _BOOKING.size
_NO_OWNER = 0


class _Booking(NamedTuple):
    """A reserved start time. `network` and `address` are hashes. A booking that was delayed here has no `owner`."""

    network: int
    address: int
    owner: int
    made: float
    moment: float
    address_gap_s: float
    network_gap_s: float


class SharedLimits:
    """One pacer's access to the bookings. Pacers share limits if their `kind` and network namespace are the same."""

    def __init__(self, kind: str) -> None:
        self._seed = zlib.crc32(f"{kind} {_network_namespace()}".encode())
        self._owner = 1 + secrets.randbelow(2**32 - 1)
        with _file.mutex:
            _file.refresh(time.monotonic())

    def book(
        self, network: bytes, address: str, address_gap_s: float, network_gap_s: float, delay: Callable[[float], float]
    ) -> float | None:
        """Reserve the earliest free start time and return it, or None if the caller must try again shortly.

        `delay` maps a time to the earliest time from then on that the caller's overall rate allows.
        """
        network_key, address_key = zlib.crc32(network, self._seed), zlib.crc32(address.encode(), self._seed)
        bucket = network_key % _BUCKETS
        with _file.mutex:
            _file.refresh(time.monotonic())
            try:
                if (lock := _file.lock(bucket)) is None:
                    return None
                try:
                    bookings, now = _file.read(bucket), time.monotonic()
                    new = _Booking(network_key, address_key, self._owner, now, now, address_gap_s, network_gap_s)
                    if (placed := _with_booking(bookings, new, delay)) is None:
                        return None
                    _file.write(bucket, placed)
                    return placed[-1].moment
                finally:
                    _file.unlock(lock)
            except OSError as error:
                _file.warn_once(error)
                return delay(time.monotonic())


def _with_booking(bookings: list[_Booking], new: _Booking, delay: Callable[[float], float]) -> list[_Booking] | None:
    """Return the unexpired bookings followed by `new` at its first free time, or None if the bucket is full."""
    now = new.made
    # A booking made in the future is from before a reboot.
    live = [b for b in bookings if b.made <= now < b.moment + max(b.address_gap_s, b.network_gap_s)]
    near = [b for b in live if b.network == new.network]
    if (moment := delay(now)) == now and all(b.owner == new.owner for b in near):
        # No other run uses this network, and the caller's own pacer has spaced its connections.
        live = [b for b in live if b.address != new.address]
    else:
        blocked = sorted((b.moment - (gap_s := _gap_s(b, new)), b.moment + gap_s) for b in near)
        for start, end in blocked:
            if start + _ROUNDING_S < moment < end:
                moment = delay(end)
        if moment > now:
            new = new._replace(owner=_NO_OWNER, moment=moment)
    if len(live) >= _PER_BUCKET:
        if (oldest := min(live, key=lambda b: b.moment)).moment > now:
            return None
        live.remove(oldest)
    return [*live, new]


def _gap_s(one: _Booking, other: _Booking) -> float:
    """Return the minimum gap between two bookings in one network."""
    if one.address == other.address:
        return min(one.address_gap_s, other.address_gap_s)
    return min(one.network_gap_s, other.network_gap_s)


class _File:
    """The file of bookings. File locks belong to the whole process, so threads take `mutex` first."""

    def __init__(self) -> None:
        self.mutex = threading.Lock()
        self._descriptor = -1
        self._look_at = 0.0
        self._warned = False
        # By bucket: how many of its locks were given up on, and since when the next one has been held.
        self._stuck: dict[int, tuple[int, float | None]] = {}

    def refresh(self, now: float) -> None:
        """Switch to the file that a new process would open, since a cleaner of temporary files may remove ours."""
        if now < self._look_at:
            return
        self._look_at = now + _LOOK_EVERY_S
        for path in _paths():
            with suppress(OSError):
                if self._adopt(path):
                    return

    def _adopt(self, path: Path) -> bool:
        """Open the file at `path` if it is private to the user, and return whether it is. Other files are untouched."""
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
        if not _is_private(found := path.lstat()):
            return False
        if self._descriptor >= 0 and os.path.samestat(found, os.fstat(self._descriptor)):
            return True
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        if is_private := _is_private(os.fstat(descriptor)):
            descriptor, self._descriptor = self._descriptor, descriptor
        if descriptor >= 0:
            os.close(descriptor)
        return is_private

    def lock(self, bucket: int) -> int | None:
        """Lock a bucket without waiting. Return the lock, or None if another process holds it.

        A lock is held for microseconds. If one stays held, its process was stopped, and the others move on to a spare
        lock.
        """
        if self._descriptor < 0:
            raise OSError(f"no file can be made in {', '.join(_FOLDERS)} or the home folder")
        given_up, since = self._stuck.pop(bucket, (0, None))
        for level in range(given_up + 1):
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, lock := level * _BUCKETS + bucket)
            except (BlockingIOError, PermissionError):
                continue
            if level:
                self._stuck[bucket] = level, None
            return lock
        now = time.monotonic()
        is_stuck = since is not None and now - since > _STUCK_S
        self._stuck[bucket] = (given_up + 1, None) if is_stuck else (given_up, since or now)
        return None

    def unlock(self, lock: int) -> None:
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, lock)

    def read(self, bucket: int) -> list[_Booking]:
        data = os.pread(self._descriptor, _BUCKET_BYTES, bucket * _BUCKET_BYTES).ljust(_BUCKET_BYTES, b"\0")
        end = _COUNT.size + min(_COUNT.unpack_from(data)[0], _PER_BUCKET) * _BOOKING.size
        return list(map(_Booking._make, _BOOKING.iter_unpack(data[_COUNT.size : end])))

    def write(self, bucket: int, bookings: list[_Booking]) -> None:
        data = _COUNT.pack(len(bookings)) + b"".join([_BOOKING.pack(*booking) for booking in bookings])
        os.pwrite(self._descriptor, data, bucket * _BUCKET_BYTES)

    def warn_once(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            _log.warning("this run keeps its own limits, but cannot share them with your other runs: %s", error)


def _paths() -> Iterator[Path]:
    """Yield the file's possible paths. There are several, because another user may have taken a name first."""
    user = os.geteuid()
    for folder in _FOLDERS:
        yield from (Path(folder, f"zerortt-limits-{user}-{number}") for number in range(_NAMES_PER_FOLDER))
    with suppress(KeyError):
        yield Path(pwd.getpwuid(user).pw_dir, f".zerortt-limits-{os.uname().nodename}")


def _is_private(file: os.stat_result) -> bool:
    """Return whether a file is the user's alone. A second hard link could be another user's, to any file of ours."""
    return stat.S_ISREG(file.st_mode) and file.st_uid == os.geteuid() and file.st_nlink == 1 and not file.st_mode & 0o77


def _network_namespace() -> int:
    """Return the ID of the network namespace, or 0 on a system without namespaces."""
    try:
        return Path("/proc/thread-self/ns/net").stat().st_ino
    except OSError:
        return 0


_file = _File()
os.register_at_fork(after_in_child=lambda: setattr(_file, "mutex", threading.Lock()))
