"""The clock for ages and schedules. It shows wall-clock time, but does not jump when the system time is set.

Its value is the time since boot, suspend included, plus an offset that is fixed when a run starts or resumes.
"""

import time
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

# macOS has no CLOCK_BOOTTIME, and its CLOCK_MONOTONIC counts sleep.
_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_EARLIEST_BOOT = 10**9  # A boot before 2001 means that one of the two clocks is unset or simulated.


@dataclass(frozen=True, slots=True)
class Offset:
    """The clock's offset from the time since boot. It is valid only during `boot`, which is None if unknown."""

    boot: str | None
    offset_s: float

    def now(self) -> float:
        return time.clock_gettime(_SINCE_BOOT) + self.offset_s

    def is_of_same_boot(self, other: "Offset") -> bool:
        return self.boot is not None and self.boot == other.boot


def by_wall_clock() -> Offset:
    """Return the offset that matches the wall clock now."""
    boot, offset_s = None, time.time() - time.clock_gettime(_SINCE_BOOT)
    with suppress(OSError):
        boot = sha256(Path("/proc/sys/kernel/random/boot_id").read_bytes()).hexdigest()[:16]
    return Offset(boot if offset_s > _EARLIEST_BOOT else None, offset_s)


_AT_IMPORT = by_wall_clock()
_offset = ContextVar("offset", default=_AT_IMPORT)


def now() -> float:
    return _offset.get().now()


def offset() -> Offset:
    return _offset.get()


def use(chosen: Offset) -> None:
    """Set the clock for this thread and the tasks that it starts. An offset from another boot is ignored."""
    current = by_wall_clock()
    _offset.set(chosen if chosen.is_of_same_boot(current) else current)
