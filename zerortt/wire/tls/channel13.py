"""The base of the TLS 1.3 client and server: records, keys, the transcript and closing.

A subclass sets `_expect` to the method that handles the next handshake message. It is unbound, so that no cycle keeps a
finished connection in memory.
"""

import hmac
from collections.abc import Callable
from typing import Any

from zerortt.wire.buffer import WireError, uint, vector
from zerortt.wire.tls.codes import TLS12, AlertCode, Content, Message
from zerortt.wire.tls.keys13 import SUITES, Protection
from zerortt.wire.tls.messages import pull_message, push_message
from zerortt.wire.tls.records import MAX_PLAINTEXT, Record, TlsPeer, fragments, pull_alert, push_alert, push_record


class Channel13(TlsPeer):
    def __init__(self, expect: Callable[[Any, bytes], None], record_bytes: int = MAX_PLAINTEXT) -> None:
        super().__init__()
        self.suite = SUITES[0x1301]
        self._expect = expect
        self._record_bytes = record_bytes
        self._reading: Protection | None = None
        self._writing: Protection | None = None
        self._data_allowed = False
        self._closed = False
        self._transcript = b""

    def receive(self, data: bytes) -> None:
        for record in self._records.feed(data):
            if not self.peer_closed:
                self._on_record(record)

    def send(self, data: bytes) -> None:
        if not self._closed:
            self._write(Content.APPLICATION_DATA, data)

    def close(self, code: AlertCode = AlertCode.CLOSE_NOTIFY) -> None:
        self._write(Content.ALERT, push_alert(code))
        self._closed = True

    def _on_record(self, record: Record) -> None:
        kind, body = record.kind, record.body
        if kind == Content.CHANGE_CIPHER_SPEC:
            return  # only there for middleboxes (RFC 8446, D.4)
        if self._reading and kind == Content.APPLICATION_DATA:
            kind, body = self._reading.open(record)
        elif self._reading and kind != Content.ALERT:
            raise WireError("a cleartext record after the keys changed")
        if kind == Content.ALERT:
            self.peer_closed = pull_alert(body)
        elif kind == Content.HANDSHAKE:
            for message in self._messages.feed(body):
                self._expect(self, message)
        elif kind == Content.APPLICATION_DATA and self._data_allowed:
            self._data += body
        else:
            raise WireError(f"an unexpected record of type {kind}")

    def _write(self, kind: Content, data: bytes, version: int = TLS12) -> None:
        for part in fragments(data, self._record_bytes):
            self._output += self._writing.seal(kind, part) if self._writing else push_record(kind, part, version)

    def _send_handshake(self, message: bytes, version: int = TLS12) -> None:
        self._transcript += message
        self._write(Content.HANDSHAKE, message, version)

    def _send_change_cipher_spec(self) -> None:
        self._output += push_record(Content.CHANGE_CIPHER_SPEC, b"\x01")

    def _send_finished(self) -> None:
        assert self._writing
        proof = self.suite.finished(self._writing.secret, self._transcript)
        self._send_handshake(push_message(Message.FINISHED, proof))

    def _check_finished(self, message: bytes) -> None:
        assert self._reading
        proof = pull_message(message, Message.FINISHED).rest()
        if not hmac.compare_digest(proof, self.suite.finished(self._reading.secret, self._transcript)):
            raise WireError("the peer's Finished does not verify")
        self._transcript += message

    def _keys(self, secret: bytes, label: bytes) -> Protection:
        return Protection(self.suite, self.suite.derive(secret, label, self._transcript))

    def _read_with(self, keys: Protection) -> None:
        if self._messages.pending:  # RFC 8446, 5.1
            raise WireError("a handshake message spans a key change")
        self._reading = keys

    def _restart_transcript(self) -> None:
        """Replace the first hello by its hash, after a HelloRetryRequest (RFC 8446, 4.4.1)."""
        self._transcript = uint(Message.MESSAGE_HASH, 1) + vector(self.suite.digest(self._transcript), 3)

    def _on_key_update(self, message: bytes) -> None:
        assert self._reading
        assert self._writing
        wants_ours = pull_message(message, Message.KEY_UPDATE).uint(1)
        self._read_with(self._reading.updated())
        if wants_ours:
            self._write(Content.HANDSHAKE, push_message(Message.KEY_UPDATE, b"\0"))
            self._writing = self._writing.updated()
