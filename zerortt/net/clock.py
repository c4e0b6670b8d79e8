"""The clock for deadlines. It stops while this process is overloaded or suspended.

Our own stalls therefore never use up a host's time to answer. Reported durations use `time.monotonic` instead.
"""

import asyncio
import math
import threading
import time
from collections import deque

_BEAT_S, _GRACE_S = 0.025, 0.025
_OVERLOADED_S, _STARTS_PER_BEAT = 0.05, 100


class _Heartbeat(threading.local):
    def __init__(self) -> None:
        self.lost_s = 0.0
        self.late_after = math.inf
        self.starts = _STARTS_PER_BEAT
        self.waiting: deque[asyncio.Future[None]] = deque()


_heartbeat = _Heartbeat()


def now() -> float:
    return min(time.monotonic(), _heartbeat.late_after) - _heartbeat.lost_s


def lost_s() -> float:
    """Return how many seconds the clock has been stopped in total."""
    return time.monotonic() - now()


def start_heartbeat() -> None:
    """Start a periodic timer on the running loop. A late beat stops the clock and throttles `capacity`."""
    moment = time.monotonic()
    late_s = max(moment - _heartbeat.late_after, 0)
    _heartbeat.lost_s += late_s
    _heartbeat.late_after = moment + _BEAT_S + _GRACE_S
    # Even when overloaded, allow one start per beat, or another program's load could stop the scan for good.
    _heartbeat.starts = _STARTS_PER_BEAT if late_s < _OVERLOADED_S else 1
    while _heartbeat.starts and _heartbeat.waiting:
        if not (waiter := _heartbeat.waiting.popleft()).done():
            waiter.set_result(None)
            _heartbeat.starts -= 1
    asyncio.get_running_loop().call_later(_BEAT_S, start_heartbeat)


async def capacity() -> None:
    """Wait until the loop has time for more work."""
    if _heartbeat.starts and not _heartbeat.waiting:
        _heartbeat.starts -= 1
    else:
        _heartbeat.waiting.append(waiter := asyncio.get_running_loop().create_future())
        await waiter
