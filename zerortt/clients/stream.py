"""One request and its answer over TCP, with or without TLS and Fast Open."""

import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import h11

from zerortt.mechanisms.tls import SansIo
from zerortt.model import Peer
from zerortt.net.channel import socket_family
from zerortt.wire.buffer import WireError
from zerortt.wire.exchange import Exchange

Mark = Callable[[str], None]
"""A callback for the events `transport`, `connect`, `request`, `first_byte` and `done`. Some may repeat."""

_OPTIONS_AT, _SYN_DATA = 5, 32  # in tcp_info


def ignore_event(event: str) -> None:
    pass


class Layer(SansIo, Protocol):
    def send(self, data: bytes) -> None: ...

    def take_data(self) -> bytes: ...


class Plaintext:
    """A layer without TLS, whose first output is the request."""

    def __init__(self, request: bytes) -> None:
        self.established, self.peer_closed = True, False
        self._output, self._data = request, b""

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


class Download(Exchange):
    """An HTTP/1.1 GET that keeps a body of any size, and asks the server to close afterwards."""

    def _ask(self) -> bytes:
        self.response: h11.Response | None = None
        self._http, self._parts = h11.Connection(h11.CLIENT), list[bytes | bytearray]()
        headers = [("Host", self._request.authority), ("Connection", "close")]
        head = h11.Request(method="GET", target=self._request.path, headers=headers)
        return self._http.send(head) + self._http.send(h11.EndOfMessage())

    def receive(self, data: bytes) -> bytes:
        try:
            self._http.receive_data(data)
            while not self.done and (event := self._http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Response):
                    self.response = event
                elif isinstance(event, h11.Data):
                    self._parts.append(event.data)
                self.done = isinstance(event, h11.EndOfMessage)
        except h11.ProtocolError as error:
            raise WireError(str(error)) from error
        return b""

    @property
    def body(self) -> bytes:
        return b"".join(self._parts)


def syn_data_accepted(sock: socket.socket) -> bool:
    return bool(sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8)[_OPTIONS_AT] & _SYN_DATA)


def tcp_socket(address: str, timeout_s: float) -> socket.socket:
    """Open a blocking socket with kernel timeouts. Python's would make it non-blocking, so SYN data needs a retry."""
    sock = socket.socket(socket_family(address))
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        sock.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", int(timeout_s), int(timeout_s % 1 * 1e6)))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


@dataclass(slots=True)
class TcpRequest:
    """One exchange over a TLS or plaintext layer. With `is_early`, the request is in the layer's first output.

    `on_established` returns whether the request must be sent now, and raises if the server must not get it.
    """

    layer: Layer
    exchange: Exchange
    is_early: bool
    on_established: Callable[[], bool]
    mark: Mark = ignore_event

    def run(self, sock: socket.socket, peer: Peer | None, *, fast_open: bool = False) -> bool:
        """Run the exchange and return whether SYN data was accepted. Without `peer`, `sock` is already connecting."""
        try:
            self._connect(sock, peer, fast_open)
            self._transfer(sock)
        except BlockingIOError:
            raise TimeoutError("no answer in time") from None
        syn_data = fast_open and syn_data_accepted(sock)
        with suppress(OSError):
            # Tickets may follow the answer.
            while isinstance(self.exchange, Download) and not self.layer.peer_closed and (data := sock.recv(65536)):
                self.layer.receive(data)
        self.layer.close()
        with suppress(OSError):
            sock.sendall(self.layer.take_output())
        return syn_data

    def _connect(self, sock: socket.socket, peer: Peer | None, fast_open: bool) -> None:
        if peer and fast_open:
            if self.is_early:
                self.mark("request")
            sent = sock.sendto(first := self.layer.take_output(), socket.MSG_FASTOPEN, peer)
            sock.sendall(first[sent:])
        elif peer:
            sock.connect(peer)
        self.mark("transport")

    def _transfer(self, sock: socket.socket) -> None:
        layer, exchange, connected = self.layer, self.exchange, False
        while not exchange.done:
            if layer.established and not connected:
                connected = True
                self.mark("connect")
                if self.on_established():
                    layer.send(exchange.opening)
            if self.is_early or connected:
                self.mark("request")
            if output := layer.take_output():
                sock.sendall(output)
            if answer := layer.take_data():
                self.mark("first_byte")
                layer.send(exchange.receive(answer))
            elif not layer.peer_closed and (data := sock.recv(2**18)):
                layer.receive(data)
            else:
                raise WireError("the server closed before its answer was whole")
        self.mark("done")
