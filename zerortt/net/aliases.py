"""The aliases (CNAMEs) that names lately had, kept so that opt-outs can be checked before every connection."""

import time
from collections import OrderedDict

_FRESH_S = 60  # as often as the opt-outs are reread
_REMEMBERED = 50_000


class AliasCache:
    """Holds each name's chain of aliases. A stale chain is kept, for the time when the resolver is down."""

    def __init__(self) -> None:
        self._chains: OrderedDict[str, tuple[tuple[str, ...], float]] = OrderedDict()

    def put(self, name: str, chain: tuple[str, ...]) -> None:
        self._chains[name] = chain, time.monotonic()
        self._chains.move_to_end(name)
        if len(self._chains) > _REMEMBERED:
            self._chains.popitem(last=False)

    def last_known(self, name: str) -> tuple[str, ...] | None:
        return self._chains[name][0] if name in self._chains else None

    def is_fresh(self, name: str) -> bool:
        return name in self._chains and time.monotonic() - self._chains[name][1] < _FRESH_S
