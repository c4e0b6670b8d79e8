"""One QUIC connection that carries HTTP/3 or DNS."""

import select
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from aioquic.h3.connection import ErrorCode, H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic import events

from zerortt.clients.stream import Mark
from zerortt.model import Peer
from zerortt.net.channel import socket_family
from zerortt.wire.buffer import WireError, vector
from zerortt.wire.exchange import Request, field_section
from zerortt.wire.quic.adapter import ObservedClient
from zerortt.wire.quic.packets import RETRY_SOURCE_ID

_PEER = ("server", 0)  # the route knows the real one
_DATAGRAMS_AT_ONCE = 16


class Route:
    """A direct UDP path to a server. Subclasses go through a proxy."""

    def __init__(self, peer: Peer) -> None:
        self.socket = socket.socket(socket_family(peer[0]), socket.SOCK_DGRAM)
        self.socket.connect(peer)

    def send(self, datagram: bytes) -> None:
        self.socket.send(datagram)

    def receive(self) -> bytes:
        """Return a datagram, empty if it is not for this connection. Raises `BlockingIOError` if none waits."""
        return self.socket.recv(2048, socket.MSG_DONTWAIT)

    def on_confirmed(self, quic: ObservedClient) -> None:
        """Migrate if wanted. Called before each send once the handshake is confirmed (RFC 9000, 9)."""

    def close(self) -> None:
        self.socket.close()


class Session:
    def __init__(self, route: Route, quic: ObservedClient, mark: Mark) -> None:
        self.quic = quic
        self.handshake: events.HandshakeCompleted | None = None
        self._parts: dict[int, list[bytes]] = defaultdict(list)
        self._route, self._mark, self._open = route, mark, set[int]()
        quic.connect(_PEER, time.monotonic())
        self._http = H3Connection(quic) if quic.configuration.alpn_protocols == ["h3"] else None

    @property
    def retried(self) -> bool:
        return RETRY_SOURCE_ID in self.quic.peer_parameters

    def fetch(self, requests: Sequence[Request], *, early: bool = False) -> list[int]:
        """Send all requests at once, wait for the answers, and return their stream IDs."""
        if not early:
            self.run(lambda: self.handshake is not None)
        streams = []
        for request in requests:
            streams.append(stream := self.quic.get_next_available_stream_id())
            if self._http:
                self._http.send_headers(stream, field_section(request), True)
            else:
                self.quic.send_stream_data(stream, vector(request.message, 2), end_stream=True)
        self._open.update(streams)
        self._mark("request")
        self.run(lambda: not self._open)
        return streams

    def body(self, stream: int) -> bytes:
        return b"".join(self._parts[stream])[0 if self._http else 2 :]

    def confirm(self) -> None:
        """Wait until the handshake is confirmed, which also brings a fresh ticket and token."""
        self.run(lambda: self.quic.confirmed)

    def run(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self._flush()
            if (timer := self.quic.get_timer()) is None or self.quic.ending:
                raise WireError(f"QUIC: {self.quic.ending.reason_phrase if self.quic.ending else 'closed'}")
            if not select.select([self._route.socket], [], [], max(timer - time.monotonic(), 0))[0]:
                self.quic.handle_timer(time.monotonic())
            with suppress(BlockingIOError):
                for _ in range(_DATAGRAMS_AT_ONCE):
                    if datagram := self._route.receive():
                        self.quic.receive_datagram(datagram, _PEER, time.monotonic())
            while event := self.quic.next_event():
                self._on_event(event)

    def close(self) -> None:
        self._flush()
        self.quic.close(ErrorCode.H3_NO_ERROR if self._http else 0)
        self._flush()

    def _flush(self) -> None:
        if self.quic.confirmed:
            self._route.on_confirmed(self.quic)
        for datagram, _ in self.quic.datagrams_to_send(time.monotonic()):
            self._route.send(datagram)

    def _on_event(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.HandshakeCompleted):
            self.handshake = event
            self._mark("connect")
        elif self._http:
            for part in self._http.handle_event(event):
                if isinstance(part, HeadersReceived | DataReceived):
                    data = part.data if isinstance(part, DataReceived) else b""
                    self._on_part(part.stream_id, data, part.stream_ended)
        elif isinstance(event, events.StreamDataReceived):
            self._on_part(event.stream_id, event.data, event.end_stream)

    def _on_part(self, stream: int, data: bytes, last: bool) -> None:
        self._mark("first_byte")
        self._parts[stream].append(data)
        if last:
            self._open.discard(stream)
