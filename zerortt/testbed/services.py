"""What a stack needs of the far end, and what it is told about the server that it got."""

import base64
from dataclasses import dataclass
from math import factorial
from typing import Literal

from zerortt.wire.tls.groups import Group

GROUPS = {"x25519": Group.X25519, "p-256": Group.P256, "x25519mlkem768": Group.X25519MLKEM768}

Kind = Literal["http", "tls12", "tls13", "dtls12", "quic", "quic-retry", "udp", "dot", "doh", "doq+h3"]


@dataclass(frozen=True, slots=True)
class Service:
    """For `bulk`, TLS must come from a library. `rtt_ms` is that of the link to come."""

    kind: Kind
    key: str
    exchange: str
    bulk: bool
    rtt_ms: float

    @property
    def cipher(self) -> str:
        """For TLS 1.2 and DTLS."""
        return f"{'DHE' if self.exchange == 'dhe' else 'ECDHE'}-{self.key.upper()}-AES128-GCM-SHA256"


@dataclass(frozen=True, slots=True)
class Post:
    port: int
    pid: int
    implementation: str


def ffdhe2048() -> bytes:
    """As PEM, from its formula (RFC 7919, A.1)."""
    e = sum((1 << 2048) // factorial(n) for n in range(400)) >> 2048 - 1918
    prime = 2**2048 - 2**1984 + (e + 560316) * 2**64 - 1
    der = b"\x30\x82\x01\x08\x02\x82\x01\x01" + prime.to_bytes(257) + b"\x02\x01\x02"
    return b"-----BEGIN DH PARAMETERS-----\n" + base64.encodebytes(der) + b"-----END DH PARAMETERS-----\n"
