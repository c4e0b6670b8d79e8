"""The clock of deadlines. It stands still while this process is too busy or not running at all.

A host's time to answer is then never used up by our own stalls. Durations that are reported use `time.monotonic`.
"""

import asyncio
import math
import threading
import time
from collections import deque

_BEAT_S, _GRACE_S = 0.025, 0.025
_CALM_S, _STARTS_PER_BEAT = 0.05, 100


class _Pulse(threading.local):
    def __init__(self) -> None:
        self.lost_s = 0.0
        self.late_after = math.inf
        self.starts = _STARTS_PER_BEAT
        self.waiting: deque[asyncio.Future[None]] = deque()


_pulse = _Pulse()


def now() -> float:
    return min(time.monotonic(), _pulse.late_after) - _pulse.lost_s


def lost_s() -> float:
    return time.monotonic() - now()


def start_beating() -> None:
    """On the running loop, for as long as it runs."""
    moment = time.monotonic()
    late_s = max(moment - _pulse.late_after, 0)
    _pulse.lost_s += late_s
    _pulse.late_after = moment + _BEAT_S + _GRACE_S
    # One start per beat even so, or a machine that is busy with something else would stop us for good.
    _pulse.starts = _STARTS_PER_BEAT if late_s < _CALM_S else 1
    while _pulse.starts and _pulse.waiting:
        if not (waiter := _pulse.waiting.popleft()).done():
            waiter.set_result(None)
            _pulse.starts -= 1
    asyncio.get_running_loop().call_later(_BEAT_S, start_beating)


async def capacity() -> None:
    """Wait until the loop has time for more work."""
    if _pulse.starts and not _pulse.waiting:
        _pulse.starts -= 1
    else:
        _pulse.waiting.append(waiter := asyncio.get_running_loop().create_future())
        await waiter
