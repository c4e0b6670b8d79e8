"""A set for detecting replays."""

import time
from collections import OrderedDict


class ExpiringSet:
    """A set that forgets each item after `lifetime_s`, or the oldest early when it has more than `limit`."""

    def __init__(self, lifetime_s: float, limit: int = 1_000_000) -> None:
        self._lifetime_s, self._limit = lifetime_s, limit
        self._until: OrderedDict[bytes, float] = OrderedDict()

    def add(self, item: bytes) -> bool:
        """Add an item, and return whether it is new."""
        if item in self:
            return False
        self._until[item] = time.monotonic() + self._lifetime_s
        if len(self._until) > self._limit:
            self._until.popitem(last=False)
        return True

    def discard(self, item: bytes) -> None:
        self._until.pop(item, None)

    def __contains__(self, item: bytes) -> bool:
        return len(self) > 0 and item in self._until

    def __len__(self) -> int:
        while self._until and next(iter(self._until.values())) < time.monotonic():
            self._until.popitem(last=False)
        return len(self._until)
