"""Stacks over TCP: plain, and TLS with and without Fast Open, carrying HTTP or DNS."""

import socket
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

import h11
from OpenSSL import SSL

from zerortt.mechanisms.tls import SansIo
from zerortt.testbed.content import NAME, path_of
from zerortt.testbed.devices import SERVER
from zerortt.testbed.services import GROUPS, Kind, Post, Service
from zerortt.testbed.stacks.base import Stopwatch
from zerortt.testbed.stacks.lookups import QUESTION, expect_address
from zerortt.testbed.stacks.openssl import LIBRARY, OpenSsl, client_context
from zerortt.wire.buffer import WireError
from zerortt.wire.exchange import DnsStream, Exchange, Http2, Request
from zerortt.wire.tls.client13 import Client13, Resumption, Session13, build_hello
from zerortt.wire.tls.groups import group_name, new_share

_OPTIONS_AT, _SYN_DATA = 5, 32  # in tcp_info


class _Layer(SansIo, Protocol):
    def send(self, data: bytes) -> None: ...

    def take_data(self) -> bytes: ...


class _Clear:
    def __init__(self) -> None:
        self.established, self.peer_closed = True, False
        self._output = self._data = b""

    def send(self, data: bytes) -> None:
        self._output += data

    def receive(self, data: bytes) -> None:
        self._data += data

    def take_output(self) -> bytes:
        output, self._output = self._output, b""
        return output

    def take_data(self) -> bytes:
        data, self._data = self._data, b""
        return data

    def close(self) -> None:
        pass


class _Download(Exchange):
    def _ask(self) -> bytes:
        self._http, self._parts = h11.Connection(h11.CLIENT), list[bytes | bytearray]()
        head = h11.Request(method="GET", target=self._request.path, headers=[("Host", NAME), ("Connection", "close")])
        return self._http.send(head) + self._http.send(h11.EndOfMessage())

    def receive(self, data: bytes) -> bytes:
        try:
            self._http.receive_data(data)
            while not self.done and (event := self._http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Data):
                    self._parts.append(event.data)
                self.done = isinstance(event, h11.EndOfMessage)
        except h11.ProtocolError as error:
            raise WireError(str(error)) from error
        return b""

    @property
    def body(self) -> bytes:
        return b"".join(self._parts)


class Tcp:
    implementation = "Linux"

    def __init__(self, service: Service, posts: Mapping[Kind, Post], *, tfo: bool = False) -> None:
        self._service = service
        self._port = posts[service.kind].port
        self._tfo = tfo

    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        kinds = {"dot": DnsStream, "doh": Http2}
        kind = self._service.kind
        exchange = kinds[kind](QUESTION) if kind in kinds else _Download(Request(NAME, "", "GET", path_of(sizes[0])))
        layer, is_early = self._open(exchange.opening)
        with socket.socket() as sock:
            # Python's own timeout would make it non-blocking, and then the SYN's data needs a retry.
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                sock.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", round(watch.patience_s), 0))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                self._converse(sock, layer, exchange, watch, is_early)
            except BlockingIOError:
                raise TimeoutError from None
            info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8)
            watch.expect("data in the SYN", info[_OPTIONS_AT] & _SYN_DATA, self._tfo)
            if isinstance(exchange, _Download):
                # The server closes, and its tickets may follow its answer.
                with suppress(OSError):
                    while not layer.peer_closed and (data := sock.recv(65536)):
                        layer.receive(data)
            layer.close()
            with suppress(OSError):
                sock.sendall(layer.take_output())
        if isinstance(exchange, _Download):
            watch.bodies[sizes[0]] = exchange.body
        else:
            expect_address(watch, exchange.answers[0].body if exchange.answers else b"")
        self._judge(layer, watch)

    def _converse(self, sock: socket.socket, layer: _Layer, exchange: Exchange, watch: Stopwatch, asked: bool) -> None:
        if self._tfo:
            if asked:
                watch.mark("request")
            sent = sock.sendto(first := layer.take_output(), socket.MSG_FASTOPEN, (SERVER, self._port))
            sock.sendall(first[sent:])
        else:
            sock.connect((SERVER, self._port))
        watch.mark("transport")
        watch.note_port(sock)
        connected = False
        while not exchange.done:
            if layer.established and not connected:
                connected = True
                watch.mark("connect")
                if not asked or self._was_declined(layer):
                    layer.send(exchange.opening)
                asked = True
            if asked:
                watch.mark("request")
            if output := layer.take_output():
                sock.sendall(output)
            if said := layer.take_data():
                watch.mark("first_byte")
                layer.send(exchange.receive(said))
            elif not layer.peer_closed and (data := sock.recv(2**18)):
                layer.receive(data)
            else:
                raise WireError("the server closed before its answer was whole")
        watch.mark("done")

    def _open(self, request: bytes) -> tuple[_Layer, bool]:
        """And whether the request is already on its way out."""
        (clear := _Clear()).send(request)
        return clear, True

    def _was_declined(self, layer: _Layer) -> bool:
        return False

    def _judge(self, layer: _Layer, watch: Stopwatch) -> None:
        """Check the mode, and keep what the next visit needs."""


class LibraryTls(Tcp):
    implementation = LIBRARY

    def __init__(
        self, service: Service, posts: Mapping[Kind, Post], *, tfo: bool = False, resume: bool = False
    ) -> None:
        super().__init__(service, posts, tfo=tfo)
        self._context, self._resume = client_context(service), resume
        self._session: SSL.Session | None = None
        self._master: bytes | None = None

    def _open(self, request: bytes) -> tuple[_Layer, bool]:
        return OpenSsl(SSL.Connection(self._context), self._session if self._resume else None), False

    def _judge(self, layer: _Layer, watch: Stopwatch) -> None:
        assert isinstance(layer, OpenSsl)
        watch.expect("resumption", (master := layer.tls.master_key()) == self._master, self._resume)
        self._session, self._master = layer.tls.get_session(), master
        if not self._resume:
            layer.note_group(watch)


class OwnTls13(Tcp):
    """No library for Python can send early data or pin the group."""

    implementation = "zerortt"

    def __init__(
        self,
        service: Service,
        posts: Mapping[Kind, Post],
        *,
        tfo: bool = False,
        resume: bool = False,
        early: bool = False,
    ) -> None:
        super().__init__(service, posts, tfo=tfo)
        self._resume, self._early = resume, early
        self._ticket: tuple[bytes, Session13, float] | None = None

    def _open(self, request: bytes) -> tuple[_Layer, bool]:
        share, offer = new_share(GROUPS[self._service.exchange]), None
        if self._resume and self._ticket:
            ticket, session, received_at = self._ticket
            offer = Resumption(ticket, session, round(1000 * (time.time() - received_at)), request)
        is_early = self._early and offer is not None
        alpn = {"dot": "dot", "doh": "h2"}.get(self._service.kind, "http/1.1")
        return Client13(build_hello(NAME, [alpn], share, early_data=is_early), share, offer), is_early

    def _was_declined(self, layer: _Layer) -> bool:
        return isinstance(layer, Client13) and not layer.early_data_accepted

    def _judge(self, layer: _Layer, watch: Stopwatch) -> None:
        assert isinstance(layer, Client13)
        watch.expect("resumption", layer.resumed, self._resume)
        watch.expect("early data", layer.early_data_accepted, self._early)
        watch.expect("HelloRetryRequest", layer.retried, False)
        watch.group = group_name(layer.group).lower()
        for ticket, session in layer.tickets:
            self._ticket = ticket.ticket, session, time.time()
