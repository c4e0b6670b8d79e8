"""The credentials in the clear part of a TLS handshake."""

from collections.abc import Iterator

from zerortt.wire.buffer import Reader, WireError
from zerortt.wire.passive.observed import Seen, SeenCredential, SeenHello
from zerortt.wire.tls import messages
from zerortt.wire.tls.codes import Content, Extension, Message
from zerortt.wire.tls.records import MessageReader, RecordReader


def in_client_hello(message: bytes, psk: str = "tls13-psk") -> Iterator[Seen]:
    """Yield the hello and the credentials that it presents. `psk` is the mechanism's name for TLS 1.3 tickets."""
    hello = messages.pull_client_hello(message)
    extensions, name = hello.extensions, hello.extensions.get(Extension.SERVER_NAME)
    yield SeenHello(messages.pull_server_name(name) if name else None, hello.random, hello.session_id)
    # Beside a ticket, the ID is the client's own invention (RFC 5077, 3.4).
    if ticket := extensions.get(Extension.SESSION_TICKET):
        yield SeenCredential("tls12-ticket", ticket)
    elif hello.session_id:
        yield SeenCredential("tls12-id", hello.session_id)
    identities = Reader(extensions.get(Extension.PRE_SHARED_KEY, b"\0\0")).block(2)
    while identities:
        yield SeenCredential(psk, identities.vector(2))
        identities.uint(4)


class TlsSide:
    """Reads one direction of a TLS connection. `over` is true once nothing more is readable."""

    def __init__(self) -> None:
        self.over = False
        self._records, self._messages = RecordReader(), MessageReader()

    def feed(self, data: bytes) -> list[Seen]:
        seen: list[Seen] = []
        try:
            for record in () if self.over else self._records.feed(data):
                if record.kind != Content.HANDSHAKE:
                    self.over |= record.kind != Content.ALERT
                for message in () if self.over or record.kind == Content.ALERT else self._messages.feed(record.body):
                    seen += self._read(message)
        except WireError:
            self.over = True
        return seen

    def _read(self, message: bytes) -> Iterator[Seen]:
        if message[0] == Message.CLIENT_HELLO:
            self.over = True  # A second hello has no ticket that the first lacks.
            yield from in_client_hello(message)
        elif message[0] == Message.SERVER_HELLO:
            hello = messages.pull_server_hello(message, may_compress=True)
            # TLS 1.3 only echoes the client's ID.
            self.over = hello.legacy_version >> 8 != 3 or Extension.SUPPORTED_VERSIONS in hello.extensions
            if hello.session_id and not self.over:
                yield SeenCredential("tls12-id", hello.session_id, issued=True)
        elif message[0] == Message.NEW_SESSION_TICKET and (ticket := messages.pull_ticket12(message)):
            yield SeenCredential("tls12-ticket", ticket.ticket, issued=True)
