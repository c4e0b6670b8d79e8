"""A TLS 1.3 server for the lab. It supports early data, which pyOpenSSL does not."""

import hmac
import os
from dataclasses import dataclass, field
from typing import Protocol

from zerortt.wire.buffer import Reader, WireError, uint, vector
from zerortt.wire.tls import messages
from zerortt.wire.tls.channel13 import Channel13
from zerortt.wire.tls.client13 import Session13
from zerortt.wire.tls.codes import TLS13, AlertCode, Content, Extension, Message
from zerortt.wire.tls.groups import Group, answer_share
from zerortt.wire.tls.keys13 import SUITES, BadRecord, Protection
from zerortt.wire.tls.messages import ClientHello, Extensions, NewSessionTicket, ServerHello
from zerortt.wire.tls.records import MAX_PLAINTEXT, Record
from zerortt.wire.tls.signatures import SigningKey, push_certificate_verify

_AGE_TOLERANCE_S = 5  # early data needs a plausible ticket age (RFC 8446, 8.3)


@dataclass(frozen=True, slots=True)
class TicketState:
    """The session state that a ticket stands for."""

    session: Session13
    name: str
    alpn: str
    issued_at: float


class TicketPolicy(Protocol):
    """Decides what goes into a ticket, and which tickets the server honours."""

    def issue(self, state: TicketState) -> bytes: ...

    def redeem(self, ticket: bytes, name: str, now: float) -> TicketState | None: ...


@dataclass(frozen=True, slots=True)
class ServerConfig:
    """A server's settings. Each of `leaf_extensions` is sent with the certificate if the client offers it."""

    chain: tuple[bytes, ...]
    key: SigningKey
    tickets: TicketPolicy
    alpn: tuple[str, ...] = ("http/1.1",)
    suites: tuple[int, ...] = tuple(SUITES)
    groups: tuple[int, ...] = tuple(Group)
    hint_s: int = 7200
    max_early_data: int = 0
    accept_early_data: bool = True
    record_bytes: int = MAX_PLAINTEXT
    leaf_extensions: Extensions = field(default_factory=dict)


class Server13(Channel13):
    def __init__(self, config: ServerConfig, now: float) -> None:
        super().__init__(Server13._on_client_hello, config.record_bytes)
        self.name = ""
        self.alpn = ""
        self.offered: Extensions = {}
        self.resumed = False
        self.early_data_accepted = False
        self._config = config
        self._now = now
        self._group = 0
        self._retry_cookie = b""
        self._skip_early_data = False
        self._next_keys: list[Protection] = []
        self._secret = b""
        self._issued = 0

    def send_ticket(self, now: float, extensions: Extensions) -> None:
        nonce, age_add = uint(self._issued, 2), int.from_bytes(os.urandom(4))
        self._issued += 1
        psk = self.suite.expand(self._secret, b"resumption", nonce)
        session, config = Session13(self.suite.code, self._group, age_add, psk), self._config
        blob = config.tickets.issue(TicketState(session, self.name, self.alpn, now))
        ticket = NewSessionTicket(config.hint_s, blob, age_add, nonce, config.max_early_data, extensions)
        self._write(Content.HANDSHAKE, messages.push_ticket13(ticket))

    def _on_record(self, record: Record) -> None:
        """Handle a record, skipping early data that was declined (RFC 8446, 4.2.10)."""
        skippable = self._skip_early_data and record.kind == Content.APPLICATION_DATA
        if skippable and self._reading is None:
            return
        try:
            super()._on_record(record)
        except BadRecord:
            if not skippable:
                raise

    def _refuse(self, code: AlertCode) -> WireError:
        self.close(code)
        return WireError(f"refused the hello with {code.name.lower()}")

    def _on_client_hello(self, message: bytes) -> None:
        hello = messages.pull_client_hello(message)
        share = self._negotiate(hello)
        before = self._transcript
        self._transcript += message
        self._skip_early_data = Extension.EARLY_DATA in hello.extensions
        if hello.extensions.get(Extension.COOKIE, b"") != self._retry_cookie:
            raise self._refuse(AlertCode.ILLEGAL_PARAMETER)
        if share is None:
            self._send_hello_retry(hello)
            return
        psk = self._redeem(hello, before + message)
        early_secret = self.suite.early_secret(psk)
        if self.early_data_accepted:
            self._next_keys.append(self._keys(early_secret, b"c e traffic"))
        public, entropy = answer_share(self._group, share)
        choices: dict[int, bytes] = {Extension.KEY_SHARE: messages.push_key_share(self._group, public)}
        if psk:
            choices[Extension.PRE_SHARED_KEY] = b"\0\0"
        self._send_hello(hello, os.urandom(32), choices)
        self._send_flight(self.suite.next_secret(early_secret, entropy))

    def _negotiate(self, hello: ClientHello) -> bytes | None:
        """Choose the parameters, and return the client's share for the chosen group if it sent one."""
        config, offered = self._config, hello.extensions
        self.offered = offered
        if TLS13 not in Reader(offered.get(Extension.SUPPORTED_VERSIONS, b"\0")).block(1).uints(2):
            raise self._refuse(AlertCode.PROTOCOL_VERSION)
        groups = Reader(offered.get(Extension.SUPPORTED_GROUPS, b"\0\0")).block(2).uints(2)
        shares = messages.pull_key_shares(Reader(offered.get(Extension.KEY_SHARE, b"\0\0")).block(2))
        suite = next((code for code in config.suites if code in hello.suites), None)
        group = next((code for code in (*shares, *groups) if code in config.groups), None)
        if suite is None or group is None:
            raise self._refuse(AlertCode.HANDSHAKE_FAILURE)
        protocols = messages.pull_alpn(offered.get(Extension.ALPN))
        self.alpn = next((protocol for protocol in config.alpn if protocol in protocols), "")
        if protocols and not self.alpn:
            raise self._refuse(AlertCode.NO_APPLICATION_PROTOCOL)
        if Extension.SERVER_NAME in offered:
            self.name = messages.pull_server_name(offered[Extension.SERVER_NAME])
        self.suite, self._group = SUITES[suite], group
        return shares.get(group)

    def _send_hello_retry(self, hello: ClientHello) -> None:
        if self._retry_cookie:
            raise self._refuse(AlertCode.ILLEGAL_PARAMETER)
        self._restart_transcript()
        self._retry_cookie = vector(os.urandom(16), 2)
        requested: Extensions = {Extension.KEY_SHARE: uint(self._group, 2), Extension.COOKIE: self._retry_cookie}
        self._send_hello(hello, messages.RETRY_RANDOM, requested)

    def _redeem(self, hello: ClientHello, transcript: bytes) -> bytes | None:
        if Extension.PRE_SHARED_KEY not in hello.extensions:
            return None
        reader = Reader(hello.extensions[Extension.PRE_SHARED_KEY])
        identities, binders = reader.block(2), reader.vector(2)
        ticket, hidden_age_ms = identities.vector(2), identities.uint(4)
        known = self._config.tickets.redeem(ticket, self.name, self._now)
        if known is None or SUITES[known.session.suite].hash != self.suite.hash:
            return None
        expected = self.suite.binder(known.session.psk, transcript[: -len(binders) - 2])
        if not hmac.compare_digest(Reader(binders).vector(1), expected):
            raise self._refuse(AlertCode.DECRYPT_ERROR)
        claimed_age_s = (hidden_age_ms - known.session.age_add) % 2**32 / 1000
        self.resumed = True
        self.early_data_accepted = (
            Extension.EARLY_DATA in hello.extensions
            and self._config.max_early_data > 0
            and self._config.accept_early_data
            and (known.session.suite, known.alpn) == (self.suite.code, self.alpn)
            and abs(self._now - known.issued_at - claimed_age_s) < _AGE_TOLERANCE_S
        )
        return known.session.psk

    def _send_hello(self, hello: ClientHello, random: bytes, extensions: Extensions) -> None:
        extensions = {**extensions, Extension.SUPPORTED_VERSIONS: uint(TLS13, 2)}
        answer = ServerHello(random, hello.session_id, self.suite.code, extensions)
        self._send_handshake(messages.push_server_hello(answer))
        is_first = random == messages.RETRY_RANDOM or not self._retry_cookie
        if hello.session_id and is_first:
            self._send_change_cipher_spec()

    def _send_flight(self, secret: bytes) -> None:
        self._next_keys.append(self._keys(secret, b"c hs traffic"))
        self._writing = self._keys(secret, b"s hs traffic")
        extensions: dict[int, bytes] = {Extension.ALPN: messages.push_alpn([self.alpn])} if self.alpn else {}
        if self.early_data_accepted:
            extensions[Extension.EARLY_DATA] = b""
            self._skip_early_data = False
        body = messages.push_extensions(extensions)
        self._send_handshake(messages.push_message(Message.ENCRYPTED_EXTENSIONS, body))
        if not self.resumed:
            wanted = {kind: value for kind, value in self._config.leaf_extensions.items() if kind in self.offered}
            self._send_handshake(messages.push_certificate13(self._config.chain, of_leaf=wanted))
            self._send_handshake(push_certificate_verify(self._config.key, self.suite.digest(self._transcript)))
        self._send_finished()
        self._secret = self.suite.next_secret(secret)
        self._next_keys.append(self._keys(self._secret, b"c ap traffic"))
        self._writing = self._keys(self._secret, b"s ap traffic")
        self._read_with(self._next_keys.pop(0))
        self._data_allowed = self.early_data_accepted
        self._expect = Server13._on_end_of_early_data if self.early_data_accepted else Server13._on_finished

    def _on_end_of_early_data(self, message: bytes) -> None:
        messages.pull_message(message, Message.END_OF_EARLY_DATA).end()
        self._transcript += message
        self._read_with(self._next_keys.pop(0))
        self._data_allowed = False
        self._expect = Server13._on_finished

    def _on_finished(self, message: bytes) -> None:
        self._check_finished(message)
        self._read_with(self._next_keys.pop(0))
        self._secret = self.suite.derive(self._secret, b"res master", self._transcript)
        self._skip_early_data = False
        self.established = self._data_allowed = True
        self._expect = Server13._on_key_update
