"""Telling a refusal from a server pool's miss.

Fresh credentials are presented until the hit rate is known well enough. A host that honours eight in a row is
believed at its first miss. Any other needs as many misses in a row as Fisher's exact test asks for at 5%.
Whatever the true hit rate, chance then passes for a refusal in less than 5% of cases.
"""

from dataclasses import dataclass
from math import comb

ENOUGH_HITS = 8
MAX_PRESENTATIONS = 40
MAX_MISSES = 40

_CHANCE = 0.05


@dataclass(frozen=True, slots=True)
class HitRate:
    hits: int = 0
    presentations: int = 0

    @property
    def settled(self) -> bool:
        return self.hits >= ENOUGH_HITS or self.presentations >= MAX_PRESENTATIONS

    @property
    def misses_for_refusal(self) -> int | None:
        """None if it would take more presentations than a host should be asked for."""
        if self.hits == self.presentations >= ENOUGH_HITS:
            return 1
        n, missed = self.presentations, self.presentations - self.hits
        enough = (m for m in range(1, MAX_MISSES + 1) if comb(missed + m, m) <= _CHANCE * comb(n + m, m))
        return next(enough, None)

    def after(self, hit: bool) -> "HitRate":
        return HitRate(self.hits + hit, self.presentations + 1)
