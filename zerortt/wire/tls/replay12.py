"""Resuming a TLS 1.0 to 1.2 session by ID or by ticket (RFC 5246, 7.3; RFC 5077, 3.1).

The handshake decides: `established` once the server's Finished proves that it knows the master secret,
`declined` once it starts a full handshake instead. An echoed ID or a new ticket proves nothing.
"""

import hmac
import os
from dataclasses import dataclass, field, replace

from zerortt.wire.buffer import Reader, WireError, uint, vector
from zerortt.wire.tls import messages
from zerortt.wire.tls.codes import TLS10, AlertCode, Content, Extension, Message
from zerortt.wire.tls.keys12 import Keys, Parameters
from zerortt.wire.tls.messages import NewSessionTicket, ServerHello
from zerortt.wire.tls.records import (
    MessageReader,
    Record,
    RecordReader,
    fragments,
    pull_alert,
    push_alert,
    push_record,
)


@dataclass(frozen=True, slots=True)
class Session12:
    """`hello` is the first ClientHello: servers refuse a resumption that changes its parameters."""

    version: int
    suite: int
    cipher: str
    hello: bytes = field(repr=False)
    master: bytes = field(repr=False)

    def pack(self) -> bytes:
        head = uint(self.version, 2) + uint(self.suite, 2) + vector(self.cipher.encode(), 1)
        return head + vector(self.hello, 2) + self.master

    @classmethod
    def unpack(cls, data: bytes) -> "Session12":
        reader = Reader(data)
        return cls(reader.uint(2), reader.uint(2), reader.vector(1).decode(), reader.vector(2), reader.rest())


class Replay12:
    def __init__(self, session: Session12, name: str | None, token: bytes, *, by_ticket: bool) -> None:
        self.established = False
        self.declined = False
        self.peer_closed = False
        self.ticket: NewSessionTicket | None = None
        self._session = session
        self._records = RecordReader()
        self._messages = MessageReader()
        self._server_hello: ServerHello | None = None
        self._parameters = Parameters(session.version, session.cipher)
        self._keys: tuple[Keys, Keys] | None = None

        first = messages.pull_client_hello(session.hello)
        extensions: dict[int, bytes] = {Extension.SERVER_NAME: messages.push_server_name(name)} if name else {}
        extensions |= {kind: value for kind, value in first.extensions.items() if kind != Extension.SERVER_NAME}
        if by_ticket:
            extensions[Extension.SESSION_TICKET] = token
        else:
            extensions.pop(Extension.SESSION_TICKET, None)
        # A random ID beside a ticket keeps the server's session cache from answering for it.
        session_id = os.urandom(32) if by_ticket else token
        self._random = os.urandom(32)
        hello = messages.padded(replace(first, random=self._random, session_id=session_id, extensions=extensions))
        self._transcript = messages.push_client_hello(hello)
        self._output = b"".join(push_record(Content.HANDSHAKE, p, TLS10) for p in fragments(self._transcript))

    def take_output(self) -> bytes:
        output, self._output = self._output, b""
        return output

    def receive(self, data: bytes) -> None:
        for record in self._records.feed(data):
            if not (self.declined or self.peer_closed):
                self._on_record(record)

    def close(self) -> None:
        if self.established and self._keys:
            self._output += self._keys[0].seal(Content.ALERT, push_alert(AlertCode.CLOSE_NOTIFY))
            return
        version = self._server_hello.version if self._server_hello else self._session.version
        for code in (AlertCode.USER_CANCELED, AlertCode.CLOSE_NOTIFY):  # RFC 5246, 7.2.2
            self._output += push_record(Content.ALERT, push_alert(code), version)

    def _on_record(self, record: Record) -> None:
        body = self._keys[1].open(record) if self._keys else record.body
        if record.kind == Content.ALERT:
            self.peer_closed = pull_alert(body)
        elif self.established:
            return
        elif record.kind == Content.CHANGE_CIPHER_SPEC:
            self._on_change_cipher_spec()
        elif record.kind == Content.HANDSHAKE:
            for message in self._messages.feed(body):
                if not (self.declined or self.established):
                    self._on_message(message)
        else:
            raise WireError("application data inside the handshake")

    def _on_message(self, message: bytes) -> None:
        if self._server_hello is None:
            self._server_hello = messages.pull_server_hello(message)
        elif self._keys:
            self._on_finished(message, self._keys[0])
        elif message[0] == Message.NEW_SESSION_TICKET:
            self.ticket = messages.pull_ticket12(message)
        else:
            messages.pull_message(message, Message.CERTIFICATE)
            self.declined = True
        self._transcript += message

    def _on_change_cipher_spec(self) -> None:
        hello, session = self._server_hello, self._session
        if hello is None or self._keys:
            raise WireError("an unexpected ChangeCipherSpec")
        if (hello.version, hello.suite) != (session.version, session.suite):
            raise WireError("the server resumed with another version or cipher suite")
        if Extension.ENCRYPT_THEN_MAC in hello.extensions:
            self._parameters = replace(self._parameters, encrypt_then_mac=True)
        self._keys = self._parameters.keys(session.master, self._random, hello.random)

    def _on_finished(self, message: bytes, ours: Keys) -> None:
        master, proof = self._session.master, messages.pull_message(message, Message.FINISHED).rest()
        expected = self._parameters.finished(master, b"server finished", self._transcript)
        if not hmac.compare_digest(proof, expected):
            raise WireError("the server's Finished does not verify")
        answer = self._parameters.finished(master, b"client finished", self._transcript + message)
        self._output += push_record(Content.CHANGE_CIPHER_SPEC, b"\x01", self._session.version)
        self._output += ours.seal(Content.HANDSHAKE, messages.push_message(Message.FINISHED, answer))
        self.established = True
