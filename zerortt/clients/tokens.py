"""A QUIC client's store of address tokens, and its policy for presenting them."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

_MAX_KEPT = 1000


@dataclass(frozen=True, slots=True)
class TokenPolicy:
    """A client's limits on address tokens.

    Without `prolong`, a new token expires with the one presented on its connection. With `per_site` or `per_source`, a
    token is presented only under the site, or from the address, that received it.
    """

    lifetime_s: float = math.inf
    prolong: bool = True
    per_site: bool = False
    per_source: bool = False


PRIVATE = TokenPolicy(600, prolong=False, per_site=True, per_source=True)  # Sy 2019, 6.5.2


@dataclass(frozen=True, slots=True)
class Token:
    """An address token for the names that it `serves`. The lowest `rank` is presented first, the newest among equals.

    `expires_at` is the issuer's limit. `chain_ends_at` is the client's, which later tokens may inherit.
    """

    value: bytes
    serves: Callable[[str], bool]
    site: str
    source: str
    expires_at: float = math.inf
    rank: int = 0
    chain_ends_at: float = math.inf


class TokenStore:
    """A client's address tokens. Each is presented once, as RFC 9000, 8.1.3 advises."""

    def __init__(self, policy: TokenPolicy) -> None:
        self._policy = policy
        self._tokens: deque[Token] = deque(maxlen=_MAX_KEPT)

    def keep(self, token: Token, presented: Token | None = None) -> None:
        inherited = presented.chain_ends_at if presented and not self._policy.prolong else math.inf
        self._tokens.appendleft(replace(token, chain_ends_at=min(inherited, time.time() + self._policy.lifetime_s)))

    def take(self, name: str, site: str, source: str) -> Token | None:
        policy = self._policy
        fitting = [
            token
            for token in self._tokens
            if time.time() < min(token.expires_at, token.chain_ends_at)
            and (token.site == site or not policy.per_site)
            and (token.source == source or not policy.per_source)
            and token.serves(name)
        ]
        if best := min(fitting, key=lambda token: token.rank, default=None):
            self._tokens.remove(best)
        return best
