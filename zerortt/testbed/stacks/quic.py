"""Stacks over QUIC: HTTP/3, DNS, and page loads."""

import ssl
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace

import aioquic
from aioquic import tls
from aioquic.quic.configuration import QuicConfiguration

from zerortt.clients.quic import Route, Session
from zerortt.testbed.content import NAME, path_of
from zerortt.testbed.devices import enlarge_buffer
from zerortt.testbed.services import GROUPS, Servers, Service
from zerortt.testbed.stacks.base import Client, Stopwatch
from zerortt.testbed.stacks.lookups import QUESTION, expect_address
from zerortt.wire.exchange import Request
from zerortt.wire.quic.adapter import ObservedClient
from zerortt.wire.tls.groups import group_name

_WINDOW_BYTES = 6 * 2**20  # Linux's largest for TCP


@dataclass(slots=True)
class Credentials:
    """The latest ticket and token that the server issued."""

    ticket: tls.SessionTicket | None = None
    token: bytes = b""


@dataclass
class Quic(Client):
    implementation = f"aioquic {aioquic.__version__}"
    alpn: str = "h3"
    token: bool = False
    early: bool = False
    credentials: Credentials = field(default_factory=Credentials)

    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        credentials = self.credentials
        configuration = QuicConfiguration(
            alpn_protocols=[self.alpn],
            server_name=NAME,
            verify_mode=ssl.CERT_NONE,
            cipher_suites=[tls.CipherSuite.AES_128_GCM_SHA256],
            token=credentials.token if self.token else b"",
            session_ticket=credentials.ticket if self.early else None,
            idle_timeout=watch.timeout_s,
            max_data=_WINDOW_BYTES,
            max_stream_data=_WINDOW_BYTES,
        )
        quic = ObservedClient(
            [GROUPS[self.service.exchange]],
            configuration=configuration,
            session_ticket_handler=lambda ticket: setattr(credentials, "ticket", ticket),
            token_handler=lambda token: setattr(credentials, "token", token),
        )
        with closing(Route(self.server.peer)) as route:
            enlarge_buffer(route.socket)
            session, is_web = Session(route, quic, watch.mark), self.alpn == "h3"
            asked = [Request(NAME, "zerortt", "GET", path_of(size)) if is_web else QUESTION for size in sizes]
            streams = session.fetch(asked[:1], early=quic.offers_early_data) + session.fetch(asked[1:])
            watch.mark("done")
            if self.early or self.token:
                session.confirm()
            session.close()
        assert session.handshake
        watch.expect("Retry", session.retried, self.service.kind == "quic-retry" and not self.token)
        watch.expect("resumption", session.handshake.session_resumed, self.early)
        watch.expect("early data", session.handshake.early_data_accepted, self.early)
        watch.group = group_name(quic.group).lower()
        for stream, size in zip(streams, sizes, strict=True):
            if is_web:
                watch.bodies[size] = session.body(stream)
            else:
                expect_address(watch, session.body(stream))


@dataclass
class PageLoad(Client):
    """A client that looks a name up, and then loads a page over HTTP/3.

    With `shared`, the page is requested in 0-RTT under the ticket from the lookup. RFC 8446, 4.2.10 forbids that, as
    the ticket is for another ALPN. Both our ends leave that check out.
    """

    implementation = Quic.implementation
    lookup: Callable[[Service, Servers], Client]
    shared: bool = False

    def __post_init__(self) -> None:
        self._lookup = self.lookup(replace(self.service, kind=next(iter(self.servers))), self.servers)
        self._web = Quic(self.service, self.servers, early=self.shared, token=self.shared)
        if self.shared and isinstance(self._lookup, Quic):
            self._web.credentials = self._lookup.credentials

    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        self._web.credentials.ticket = None
        self._lookup.visit(watch, sizes[:1])
        watch.marks = {"lookup": watch.marks["done"]}
        self._web.visit(watch, sizes)
