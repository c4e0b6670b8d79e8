"""TurboTLS framing. Each datagram, and the TCP stream, begins with a session ID and a sequence number."""

import os

from zerortt.wire.buffer import Reader, WireError, uint
from zerortt.wire.tls.codes import Content, Message

HEADER_BYTES, PAYLOAD_BYTES = 16, 1200
MAX_DATAGRAMS, MAX_HELLO_BYTES = 64, 2**14
AMPLIFICATION = 3  # as in QUIC
LINGER_S = 10  # how long a server waits for a session's TCP connection

_ID_BYTES = 12
_MIN_PAYLOAD = -(-(HEADER_BYTES + PAYLOAD_BYTES) // AMPLIFICATION) - HEADER_BYTES


def new_id() -> bytes:
    """Return a session ID that never begins like TLS, so that one port can serve both."""
    while (session := os.urandom(_ID_BYTES))[0] == Content.HANDSHAKE:
        pass
    return session


def push_header(session: bytes, number: int) -> bytes:
    return session + uint(number, 4)


def pull_header(data: bytes) -> tuple[bytes, int, bytes]:
    """Return the session ID, the sequence number and the payload."""
    reader = Reader(data)
    return reader.take(_ID_BYTES), reader.uint(4), reader.rest()


def requests(session: bytes, hello: bytes, count: int) -> list[bytes]:
    """Split a hello into at least `count` datagrams, padded so that each allows a full-size answer."""
    parts = [hello[at : at + PAYLOAD_BYTES] for at in range(0, len(hello), PAYLOAD_BYTES)]
    parts += [b""] * (count - len(parts))
    return [push_header(session, number) + part.ljust(_MIN_PAYLOAD, b"\0") for number, part in enumerate(parts, 1)]


def hello_in(stream: bytes) -> bytes | None:
    """Return the records of the ClientHello that opens a stream, or None while they are incomplete."""
    at, message = 0, b""
    while len(message) < 4 + int.from_bytes(message[1:4]) or len(message) < 4:
        if stream[at : at + 1] not in (b"", bytes([Content.HANDSHAKE])):
            raise WireError("not a TLS handshake")
        end = at + 5 + int.from_bytes(stream[at + 3 : at + 5])
        if end > MAX_HELLO_BYTES:
            raise WireError("a hello that is too long")
        if end > len(stream):
            return None
        at, message = end, message + stream[at + 5 : end]
    if message[0] != Message.CLIENT_HELLO:
        raise WireError("not a ClientHello")
    return stream[:at]


class Reassembly:
    """Puts datagrams in order. They are numbered from 1, and `last` is the last one taken."""

    def __init__(self) -> None:
        self.last = 0
        self._early: dict[int, bytes] = {}

    def add(self, number: int, payload: bytes) -> bool:
        """Store a datagram, and return whether it is new and within the limits."""
        if not self.last < number <= MAX_DATAGRAMS or number in self._early or len(payload) > PAYLOAD_BYTES:
            return False
        self._early[number] = payload
        return True

    def take(self) -> bytes:
        data = b""
        while self.last + 1 in self._early:
            self.last += 1
            data += self._early.pop(self.last)
        return data
