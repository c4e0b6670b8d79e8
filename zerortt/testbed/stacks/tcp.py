"""Stacks over TCP: plain, and TLS with and without Fast Open, carrying HTTP or DNS."""

import time

from OpenSSL import SSL

from zerortt.clients.stream import Download, Layer, Plaintext, TcpRequest, tcp_socket
from zerortt.testbed.content import NAME, path_of
from zerortt.testbed.services import GROUPS, Servers, Service
from zerortt.testbed.stacks.base import Stopwatch
from zerortt.testbed.stacks.lookups import QUESTION, expect_address
from zerortt.testbed.stacks.openssl import LIBRARY, OpenSsl, client_context
from zerortt.wire.exchange import DnsStream, Http2, Request
from zerortt.wire.tls.client13 import Client13, Resumption, Session13, build_hello
from zerortt.wire.tls.groups import group_name, new_share


class Tcp:
    implementation = "Linux"

    def __init__(self, service: Service, servers: Servers, *, tfo: bool = False) -> None:
        self._service = service
        self._peer = servers[service.kind].peer
        self._tfo = tfo

    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        kinds = {"dot": DnsStream, "doh": Http2}
        kind = self._service.kind
        exchange = kinds[kind](QUESTION) if kind in kinds else Download(Request(NAME, "", "GET", path_of(sizes[0])))
        layer, is_early = self._open(exchange.opening)
        request = TcpRequest(layer, exchange, is_early, lambda: not is_early or self._was_declined(layer), watch.mark)
        with tcp_socket(self._peer[0], watch.timeout_s) as sock:
            watch.expect("data in the SYN", request.run(sock, self._peer, fast_open=self._tfo), self._tfo)
        if isinstance(exchange, Download):
            watch.bodies[sizes[0]] = exchange.body
        else:
            expect_address(watch, exchange.answers[0].body if exchange.answers else b"")
        self._check(layer, watch)

    def _open(self, request: bytes) -> tuple[Layer, bool]:
        """Return a new layer, and whether its first output holds the request."""
        return Plaintext(request), True

    def _was_declined(self, layer: Layer) -> bool:
        return False

    def _check(self, layer: Layer, watch: Stopwatch) -> None:
        """Check the mode, and keep what the next visit needs."""


class LibraryTls(Tcp):
    implementation = LIBRARY

    def __init__(self, service: Service, servers: Servers, *, tfo: bool = False, resume: bool = False) -> None:
        super().__init__(service, servers, tfo=tfo)
        self._context, self._resume = client_context(service), resume
        self._session: SSL.Session | None = None
        self._master: bytes | None = None

    def _open(self, request: bytes) -> tuple[Layer, bool]:
        return OpenSsl(SSL.Connection(self._context), self._session if self._resume else None), False

    def _check(self, layer: Layer, watch: Stopwatch) -> None:
        assert isinstance(layer, OpenSsl)
        watch.expect("resumption", (master := layer.tls.master_key()) == self._master, self._resume)
        self._session, self._master = layer.tls.get_session(), master
        if not self._resume:
            layer.note_group(watch)


class OwnTls13(Tcp):
    """A client on our own TLS 1.3, since no library for Python can send early data or pin the group."""

    implementation = "zerortt"

    def __init__(
        self,
        service: Service,
        servers: Servers,
        *,
        tfo: bool = False,
        resume: bool = False,
        early: bool = False,
    ) -> None:
        super().__init__(service, servers, tfo=tfo)
        self._resume, self._early = resume, early
        self._ticket: tuple[bytes, Session13, float] | None = None

    def _open(self, request: bytes) -> tuple[Layer, bool]:
        share, offer = new_share(GROUPS[self._service.exchange]), None
        if self._resume and self._ticket:
            ticket, session, received_at = self._ticket
            offer = Resumption(ticket, session, round(1000 * (time.time() - received_at)), request)
        is_early = self._early and offer is not None
        alpn = {"dot": "dot", "doh": "h2"}.get(self._service.kind, "http/1.1")
        return Client13(build_hello(NAME, [alpn], share, early_data=is_early), share, offer), is_early

    def _was_declined(self, layer: Layer) -> bool:
        return isinstance(layer, Client13) and not layer.early_data_accepted

    def _check(self, layer: Layer, watch: Stopwatch) -> None:
        assert isinstance(layer, Client13)
        watch.expect("resumption", layer.resumed, self._resume)
        watch.expect("early data", layer.early_data_accepted, self._early)
        watch.expect("HelloRetryRequest", layer.retried, False)
        watch.group = group_name(layer.group).lower()
        for ticket, session in layer.tickets:
            self._ticket = ticket.ticket, session, time.time()
