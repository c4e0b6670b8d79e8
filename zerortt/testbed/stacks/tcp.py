"""Stacks over TCP: plain, and TLS with and without Fast Open, carrying HTTP or DNS."""

import time
from dataclasses import dataclass
from functools import cached_property

from OpenSSL import SSL

from zerortt.clients.https import Ticket
from zerortt.clients.stream import Download, Layer, Plaintext, TcpRequest, tcp_socket
from zerortt.testbed.content import NAME, path_of
from zerortt.testbed.services import GROUPS
from zerortt.testbed.stacks.base import Client, Stopwatch
from zerortt.testbed.stacks.lookups import QUESTION, expect_address
from zerortt.testbed.stacks.openssl import LIBRARY, OpenSsl, client_context
from zerortt.wire.exchange import DnsStream, Http2, Request
from zerortt.wire.tls.client13 import Client13, build_hello
from zerortt.wire.tls.groups import group_name, new_share


@dataclass
class Tcp(Client):
    """A client without TLS. Its subclasses add a TLS layer, to which `resume` and `early` apply."""

    implementation = "Linux"
    tfo: bool = False
    resume: bool = False
    early: bool = False

    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        kinds = {"dot": DnsStream, "doh": Http2}
        kind = self.service.kind
        exchange = kinds[kind](QUESTION) if kind in kinds else Download(Request(NAME, "", "GET", path_of(sizes[0])))
        layer, is_early = self._open(exchange.opening)
        request = TcpRequest(layer, exchange, is_early, lambda: not is_early or self._was_declined(layer), watch.mark)
        with tcp_socket(self.server.peer[0], watch.timeout_s) as sock:
            watch.expect("data in the SYN", request.run(sock, self.server.peer, fast_open=self.tfo), self.tfo)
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
    _session: SSL.Session | None = None
    _master: bytes | None = None

    @cached_property
    def _context(self) -> SSL.Context:
        return client_context(self.service)

    def _open(self, request: bytes) -> tuple[Layer, bool]:
        return OpenSsl(SSL.Connection(self._context), self._session if self.resume else None), False

    def _check(self, layer: Layer, watch: Stopwatch) -> None:
        assert isinstance(layer, OpenSsl)
        watch.expect("resumption", (master := layer.tls.master_key()) == self._master, self.resume)
        self._session, self._master = layer.tls.get_session(), master
        if not self.resume:
            layer.note_group(watch)


class OwnTls13(Tcp):
    """A client on our own TLS 1.3, since no library for Python can send early data or pin the group."""

    implementation = "zerortt"
    _ticket: Ticket | None = None

    def _open(self, request: bytes) -> tuple[Layer, bool]:
        share = new_share(GROUPS[self.service.exchange])
        offer = self._ticket.offer(request) if self.resume and self._ticket else None
        is_early = self.early and offer is not None
        return Client13(build_hello(NAME, [self.service.alpn], share, early_data=is_early), share, offer), is_early

    def _was_declined(self, layer: Layer) -> bool:
        return isinstance(layer, Client13) and not layer.early_data_accepted

    def _check(self, layer: Layer, watch: Stopwatch) -> None:
        assert isinstance(layer, Client13)
        watch.expect("resumption", layer.resumed, self.resume)
        watch.expect("early data", layer.early_data_accepted, self.early)
        watch.expect("HelloRetryRequest", layer.retried, False)
        watch.group = group_name(layer.group).lower()
        for issued in layer.tickets:
            self._ticket = Ticket(*issued, time.time())
