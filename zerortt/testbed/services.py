"""What a stack needs of the far end, and what it is told about the server that it got."""

from dataclasses import dataclass
from typing import Literal

from zerortt.testbed.content import NAME, SECOND_NAME
from zerortt.testbed.devices import SERVER
from zerortt.wire.tls.groups import Group

ZONE = f"$TTL 60\n@ SOA ns root 1 60 60 60 60\n@ NS ns\n{NAME}. A {SERVER}\n{SECOND_NAME}. A {SERVER}\n"
GROUPS = {"x25519": Group.X25519, "p-256": Group.P256, "x25519mlkem768": Group.X25519MLKEM768}

Kind = Literal[
    "http",
    "tls12",
    "tls13",
    "dtls12",
    "quic",
    "quic-retry",
    "udp",
    "dot",
    "doh",
    "doq+h3",
    "own-tls13",
    "fop",
    "cross-name",
    "asgi",
    "turbotls-server",
    "quic-group",
    "quic-neighbour",
    "quic-member",
    "quic-load",
    "resolver",
    "quicsocks",
    "quicsocks-local",
    "turbotls-client",
]

HALFWAY_KINDS: tuple[Kind, ...] = ("resolver", "quicsocks")
LOCAL_KINDS: tuple[Kind, ...] = ("quicsocks-local", "turbotls-client")


@dataclass(frozen=True, slots=True)
class Service:
    """For `bulk`, TLS must come from a library. `rtt_ms` is that of the link to come.

    Servers derive the keys that they share from the `secret`.
    """

    kind: Kind
    key: str
    exchange: str
    bulk: bool
    rtt_ms: float
    secret: bytes

    @property
    def cipher(self) -> str:
        """For TLS 1.2 and DTLS."""
        return f"{'DHE' if self.exchange == 'dhe' else 'ECDHE'}-{self.key.upper()}-AES128-GCM-SHA256"


@dataclass(frozen=True, slots=True)
class RunningServer:
    """`roots` is the PEM that its certificate leads to."""

    address: str
    port: int
    pid: int
    implementation: str
    roots: bytes = b""

    @property
    def peer(self) -> tuple[str, int]:
        return self.address, self.port
