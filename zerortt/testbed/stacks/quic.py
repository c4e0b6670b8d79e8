"""Stacks over QUIC, carrying HTTP/3 or DNS."""

import select
import socket
import ssl
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import aioquic
from aioquic import tls
from aioquic.h3.connection import ErrorCode, H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration

from zerortt.testbed.content import NAME, path_of
from zerortt.testbed.devices import SERVER, enlarge_buffer
from zerortt.testbed.services import GROUPS, Kind, Post, Service
from zerortt.testbed.stacks.base import Stopwatch
from zerortt.testbed.stacks.lookups import QUESTION, expect_address
from zerortt.wire.buffer import WireError, vector
from zerortt.wire.exchange import Request, field_section
from zerortt.wire.quic.adapter import ObservedClient
from zerortt.wire.quic.packets import RETRY_SOURCE_ID, pull_parameters
from zerortt.wire.tls.groups import group_name

_WINDOW_BYTES = 6 * 2**20  # Linux's largest for TCP
_DATAGRAMS_AT_ONCE = 16


@dataclass(slots=True)
class Wallet:
    """The latest that the server issued."""

    ticket: tls.SessionTicket | None = None
    token: bytes = b""


class Quic:
    implementation = f"aioquic {aioquic.__version__}"

    def __init__(
        self,
        service: Service,
        posts: Mapping[Kind, Post],
        *,
        alpn: str = "h3",
        token: bool = False,
        early: bool = False,
    ) -> None:
        self.wallet = Wallet()
        self._service, self._port = service, posts[service.kind].port
        self._alpn, self._token, self._early = alpn, token, early

    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        wallet = self.wallet
        configuration = QuicConfiguration(
            alpn_protocols=[self._alpn],
            server_name=NAME,
            verify_mode=ssl.CERT_NONE,
            cipher_suites=[tls.CipherSuite.AES_128_GCM_SHA256],
            token=wallet.token if self._token else b"",
            session_ticket=wallet.ticket if self._early else None,
            idle_timeout=watch.patience_s,
            max_data=_WINDOW_BYTES,
            max_stream_data=_WINDOW_BYTES,
        )
        quic = ObservedClient(
            [GROUPS[self._service.exchange]],
            configuration=configuration,
            session_ticket_handler=lambda ticket: setattr(wallet, "ticket", ticket),
            token_handler=lambda token: setattr(wallet, "token", token),
        )
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            enlarge_buffer(sock)
            sock.connect((SERVER, self._port))
            watch.note_port(sock)
            session = _Session(sock, quic, watch, self._alpn)
            session.fetch(sizes[:1], early=quic.offers_early_data)
            session.fetch(sizes[1:], early=False)
            watch.mark("done")
            if self._early or self._token:
                session.run(lambda: quic.confirmed)  # A fresh ticket and token come with that.
            session.close()
        self._judge(session, watch)

    def _judge(self, session: "_Session", watch: Stopwatch) -> None:
        assert session.handshake
        parameters = dict(session.quic.tls.received_extensions or ())[tls.ExtensionType.QUIC_TRANSPORT_PARAMETERS]
        must_retry = self._service.kind == "quic-retry" and not self._token
        watch.expect("Retry", RETRY_SOURCE_ID in pull_parameters(parameters), must_retry)
        watch.expect("resumption", session.handshake.session_resumed, self._early)
        watch.expect("early data", session.handshake.early_data_accepted, self._early)
        watch.group = group_name(session.quic.group).lower()
        for stream, size in session.asked.items():
            if self._alpn == "h3":
                watch.bodies[size] = b"".join(session.parts[stream])
            else:
                expect_address(watch, b"".join(session.parts[stream])[2:])


class _Session:
    def __init__(self, sock: socket.socket, quic: ObservedClient, watch: Stopwatch, alpn: str) -> None:
        self.quic = quic
        self.handshake: events.HandshakeCompleted | None = None
        self.asked: dict[int, int] = {}
        self.parts: dict[int, list[bytes]] = defaultdict(list)
        self._socket, self._watch, self._open = sock, watch, set[int]()
        quic.connect((SERVER, 0), time.monotonic())
        self._http = H3Connection(quic) if alpn == "h3" else None

    def fetch(self, sizes: Sequence[int], *, early: bool) -> None:
        if not early:
            self.run(lambda: self.handshake is not None)
        for size in sizes:
            self.asked[stream := self.quic.get_next_available_stream_id()] = size
            self._open.add(stream)
            if self._http:
                self._http.send_headers(stream, field_section(Request(NAME, "zerortt", "GET", path_of(size))), True)
            else:
                self.quic.send_stream_data(stream, vector(QUESTION.message, 2), end_stream=True)
        self._watch.mark("request")
        self.run(lambda: not self._open)

    def run(self, over: Callable[[], bool]) -> None:
        while not over():
            self._flush()
            if (timer := self.quic.get_timer()) is None or self.quic.ending:
                raise WireError(f"QUIC: {self.quic.ending.reason_phrase if self.quic.ending else 'closed'}")
            if not select.select([self._socket], [], [], max(timer - time.monotonic(), 0))[0]:
                self.quic.handle_timer(time.monotonic())
            with suppress(BlockingIOError):
                for _ in range(_DATAGRAMS_AT_ONCE):
                    self.quic.receive_datagram(
                        self._socket.recv(2048, socket.MSG_DONTWAIT), (SERVER, 0), time.monotonic()
                    )
            while event := self.quic.next_event():
                self._on_event(event)

    def close(self) -> None:
        self._flush()
        self.quic.close(ErrorCode.H3_NO_ERROR if self._http else 0)
        self._flush()

    def _flush(self) -> None:
        for datagram, _ in self.quic.datagrams_to_send(time.monotonic()):
            self._socket.send(datagram)

    def _on_event(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.HandshakeCompleted):
            self.handshake = event
            self._watch.mark("connect")
        elif self._http:
            for part in self._http.handle_event(event):
                if isinstance(part, HeadersReceived | DataReceived):
                    self._on_part(
                        part.stream_id, part.data if isinstance(part, DataReceived) else b"", part.stream_ended
                    )
        elif isinstance(event, events.StreamDataReceived):
            self._on_part(event.stream_id, event.data, event.end_stream)

    def _on_part(self, stream: int, data: bytes, last: bool) -> None:
        self._watch.mark("first_byte")
        self.parts[stream].append(data)
        if last:
            self._open.discard(stream)
