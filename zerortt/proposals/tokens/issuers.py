"""The keys with which third parties issue a server's tokens."""

import os
import struct
import time
from dataclasses import dataclass, field

from zerortt.lab.tokens import TokenCipher

LIFETIME_S = 60

_PURPOSE = b"X"


@dataclass(frozen=True, slots=True)
class IssuerKey:
    """One issuer's key. Each token begins with `label`, which tells the server which key to try."""

    label: bytes = field(default_factory=lambda: os.urandom(4))
    key: bytes = field(default_factory=lambda: os.urandom(16), repr=False)

    def issue(self, address: str) -> bytes:
        return self.label + TokenCipher(self.key).seal(_PURPOSE, struct.pack("!d", time.time() + LIFETIME_S), address)

    def verifies(self, token: bytes, address: str) -> bool:
        content = token.startswith(self.label) and TokenCipher(self.key).open(
            _PURPOSE, token[len(self.label) :], address
        )
        return bool(
            content and len(content) == 8 and 0 < struct.unpack("!d", content)[0] - time.time() <= 2 * LIFETIME_S
        )
