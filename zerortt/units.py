"""Durations, times, sizes and counts as people write and read them."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import groupby

from zerortt.errors import InputError

_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0, "w": 604800.0}
_EPOCH = datetime.fromtimestamp(0, UTC).replace(tzinfo=None)  # so that it is written without an offset
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*(ms|min|[smhdw])\s*"


def parse_duration(text: str | float) -> float:
    """Return the seconds in a text such as `90`, `45m` or `1h30m`."""
    spelled = str(text).strip().lower()
    if re.fullmatch(f"(?:{_PART})+", spelled):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, spelled))
    try:
        seconds = float(spelled)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{text!r} is not a duration: write it like 30s, 5m, 2h or 7d")
    return seconds


def format_duration(seconds: float) -> str:
    """Format a duration in its largest fitting unit, to one decimal."""
    for unit in ("d", "h", "min"):
        if seconds >= _SECONDS[unit]:
            return f"{round(seconds / _SECONDS[unit], 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def format_size(size: float) -> str:
    """Format a number of bytes in its largest fitting decimal unit, to one decimal."""
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{size / 1e3:.1f} kB"


def format_time(epoch_s: float) -> str:
    """Format a time as ISO 8601 in UTC, to the millisecond."""
    whole_s, microseconds = divmod(round(epoch_s * 10**6), 10**6)
    return f"{_format_second(whole_s)}.{microseconds // 1000:03}Z"


@lru_cache(maxsize=4096)  # A scan stores many rows in each second.
def _format_second(epoch_s: int) -> str:
    return (_EPOCH + timedelta(0, epoch_s)).isoformat()


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as in `1 target` and `1,000 targets`."""
    return f"{count:,} {noun}" + "s" * (count != 1)


def rounds_in_words(numbers: Sequence[int]) -> str:
    """Format ascending round numbers, as in `round 2` and `rounds 2, 3, 7 to 30`."""
    series = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    words = (f"{each[0]} to {each[-1]}" if each[2:] else ", ".join(map(str, each)) for each in series)
    return f"round{'s' * (len(numbers) > 1)} {', '.join(words)}"
