"""Asking a server which parameters it would choose in TLS 1.2 or older, without finishing a handshake."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from zerortt.wire.buffer import Reader, WireError, uint, uints, vector
from zerortt.wire.tls import messages
from zerortt.wire.tls.codes import DTLS12, TLS10, TLS12, Content, Extension, Message
from zerortt.wire.tls.groups import Group
from zerortt.wire.tls.records import TlsPeer, pull_alert, push_record
from zerortt.wire.tls.signatures import SCHEMES
from zerortt.wire.tls.suites12 import EVERY_SUITE, FINITE_FIELD, NAMES

_DEFLATE, _HELLO_VERIFY_REQUEST, _DTLS_HEADER_BYTES = 1, 3, 13


@dataclass(slots=True)
class Choice:
    version: int
    suite: int
    compresses: bool
    extensions: frozenset[int]
    dh_bits: int | None = None


def _hello_body(name: str | None, version: int, suites: Sequence[int], methods: bytes, cookie: bytes = b"") -> bytes:
    extensions = messages.server_name_extension(name) | messages.OLDER_EXTENSIONS
    extensions[Extension.SUPPORTED_GROUPS] = vector(uints((Group.X25519, Group.P256, Group.P384, Group.P521), 2), 2)
    if version >= TLS12:
        extensions[Extension.SIGNATURE_ALGORITHMS] = vector(uints(SCHEMES, 2), 2)
    head = uint(version, 2) + os.urandom(32) + b"\0" + cookie + vector(uints(tuple(suites), 2), 2) + vector(methods, 1)
    if 256 <= (size := 4 + len(head + messages.push_extensions(extensions))) < 512:  # RFC 7685
        extensions[Extension.PADDING] = bytes(max(508 - size, 0))
    return head + messages.push_extensions(extensions)


class Offer12(TlsPeer):
    """A client that only sends a hello. It is `established` once the server's first flight is complete."""

    def __init__(
        self, name: str | None, suites: Sequence[int], version: int = TLS12, *, compress: bool = False
    ) -> None:
        super().__init__()
        self.choice: Choice | None = None
        self._suites = suites
        body = _hello_body(name, version, suites, bytes([_DEFLATE, 0] if compress else [0]))
        self._output += push_record(Content.HANDSHAKE, messages.push_message(Message.CLIENT_HELLO, body), TLS10)

    def receive(self, data: bytes) -> None:
        for record in self._records.feed(data):
            if record.kind == Content.ALERT:
                self.peer_closed |= pull_alert(record.body)
            for message in self._messages.feed(record.body) if record.kind == Content.HANDSHAKE else ():
                self._on_message(message)

    def close(self) -> None:
        self._cancel_handshake(self.choice.version if self.choice else TLS10)

    def _on_message(self, message: bytes) -> None:
        if not self.choice:
            hello = messages.pull_server_hello(message, may_compress=True)
            if hello.suite not in self._suites:
                name = NAMES.get(hello.suite, f"{hello.suite:#06x}")
                raise WireError(f"the server chose cipher suite {name}, which was not offered")
            self.choice = Choice(hello.legacy_version, hello.suite, hello.compresses, frozenset(hello.extensions))
        elif message[0] == Message.SERVER_KEY_EXCHANGE and self.choice.suite in FINITE_FIELD:
            self.choice.dh_bits = int.from_bytes(Reader(message[4:]).vector(2)).bit_length()
        self.established |= message[0] == Message.SERVER_HELLO_DONE


def push_dtls_hello(name: str | None) -> bytes:
    body = _hello_body(name, DTLS12, EVERY_SUITE, b"\0", cookie=b"\0")
    message = uint(Message.CLIENT_HELLO, 1) + uint(len(body), 3) + bytes(5) + vector(body, 3)
    return uint(Content.HANDSHAKE, 1) + uint(DTLS12, 2) + bytes(8) + vector(message, 2)


def asks_for_cookie(datagram: bytes) -> bool:
    """Return whether the answer to a first DTLS hello is a HelloVerifyRequest rather than a ServerHello."""
    record = Reader(datagram)
    if record.take(_DTLS_HEADER_BYTES)[:2] != bytes([Content.HANDSHAKE, DTLS12 >> 8]):
        raise WireError("not a DTLS handshake")
    if (kind := record.uint(1)) not in (_HELLO_VERIFY_REQUEST, Message.SERVER_HELLO):
        raise WireError("not the beginning of a DTLS handshake")
    return kind == _HELLO_VERIFY_REQUEST
