"""Servers that note which credential each connection presents, and which they issue in it."""

import asyncio
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, cast

from zerortt.browsers.options import ONE
from zerortt.clients.stream import syn_data_accepted
from zerortt.lab.certificates import Identity
from zerortt.lab.embedded import EmbeddedServers, StreamHandler, listener
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.openssl import OpenSslServer
from zerortt.lab.quic import QuicServer
from zerortt.lab.responders import Answer, Site
from zerortt.lab.tls13 import SealedTickets, Tls13Server
from zerortt.model import Peer
from zerortt.wire.buffer import WireError
from zerortt.wire.passive.frames import pull_packet
from zerortt.wire.passive.observed import SeenCredential, SeenHello
from zerortt.wire.passive.tls import TlsSide
from zerortt.wire.tcp import pull_segment
from zerortt.wire.tls.server13 import TicketState

LONG_LIVED, SHORT_LIVED = "long-lived", "short-lived"
PORTS = 8

_WEEK_S, _TOKEN_S = 7 * 86400, 0.02
_SAVE_SYN, _SAVED_SYN, _RAW_IP = 27, 28, 101
_PIXEL = b'<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>'


@dataclass(slots=True)
class Observation:
    """One connection. `hello_seen` is set once its hello was read, and `served` once its request was."""

    mechanism: str
    client: str
    time: float = field(default_factory=time.time)
    presented: set[bytes] = field(default_factory=set)
    issued: set[bytes] = field(default_factory=set)
    hello_seen: bool = False
    served: bool = False


class Observer:
    """One server for each mechanism. `ports` are by kind of hint and mechanism.

    The servers decline every TLS session and issue a new one, as a tracker would. If the control visit were resumed, a
    browser that uses each ticket once could be left without any, and would then pass for protected.
    """

    def __init__(
        self, embedded: EmbeddedServers, identity: Identity, address: str, first_port: int, hint_s: int
    ) -> None:
        self._embedded, self._identity, self._address = embedded, identity, address
        self._seen: list[Observation] = []
        self._open: set[asyncio.StreamWriter] = set()
        self._numbers = count(first_port)
        shared = {"tfo": self._serve_tfo(), "quic-token": self._serve_quic()}
        self.ports = {
            hint_kind: shared
            | {name: self._serve_tls(name, hint) for name in ("tls12-id", "tls12-ticket", "tls13-psk")}
            for hint_kind, hint in ((LONG_LIVED, _WEEK_S), (SHORT_LIVED, hint_s))
        }

    def has_served(self, mechanism: str) -> bool:
        return any(seen.served and seen.mechanism == mechanism for seen in list(self._seen))

    def take(self) -> list[Observation]:
        """Return the connections since the last call, and close them so that the next visit needs new ones."""

        async def end_all() -> list[Observation]:
            self._quic.close_sessions()
            for writer in self._open:
                writer.close()
            seen, self._seen = self._seen, []
            return seen

        return self._embedded.call(end_all())

    def _site(self, seen: Observation, alt_svc: str | None = None) -> Site:
        def answer(path: str) -> Answer:
            seen.served = True
            if seen.mechanism == "quic-token":
                asyncio.get_running_loop().call_later(_TOKEN_S, self._quic.repeat_tokens)
            headers = [("content-type", "image/svg+xml"), ("cache-control", "no-store")]
            return 200, headers + [("alt-svc", alt_svc or "")] * bool(alt_svc), _PIXEL

        return Site(pages=answer)

    def _record(self, mechanism: str, peer: Peer) -> Observation:
        self._seen.append(seen := Observation(mechanism, peer[0]))
        return seen

    def _listen(self, handle: StreamHandler, *, tfo: bool = False) -> int:
        async def tracked(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._open.add(writer)
            try:
                await handle(reader, writer)
            finally:
                self._open.discard(writer)

        sock = listener(self._address, port := next(self._numbers), tfo=tfo)
        if tfo and sys.platform == "linux":
            sock.setsockopt(socket.IPPROTO_TCP, _SAVE_SYN, 1)
        self._embedded.serve_tcp(sock, tracked)
        return port

    def _serve_tls(self, mechanism: str, hint_s: int) -> int:
        by_ticket = mechanism != "tls12-id"
        host = LabHost(ONE, Server.OPENSSL, ("1.2",), not by_ticket, by_ticket, hint_s)

        async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            seen = self._record(mechanism, writer.get_extra_info("peername"))
            server: StreamHandler
            if mechanism == "tls13-psk":
                server = Tls13Server(host, self._identity, self._site(seen), _RecordedTickets(host, seen))
            else:
                server = OpenSslServer(host, self._identity, self._site(seen))
            sniffed = cast(Any, _SniffedStream(reader, writer, seen))
            await server(sniffed, sniffed)

        return self._listen(handle)

    def _plain(self, site: Site) -> Tls13Server:
        return Tls13Server(LabHost(ONE, Server.TLS13, tickets=False), self._identity, site)

    def _serve_tfo(self) -> int:
        async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            seen = self._record("tfo", writer.get_extra_info("peername"))
            seen.hello_seen = True
            with suppress(OSError, WireError):
                _read_syn(writer.get_extra_info("socket"), seen)
            await self._plain(self._site(seen))(reader, writer)

        return self._listen(handle, tfo=True)

    def _serve_quic(self) -> int:
        """Start the QUIC server, and on the same TCP port a server that only advertises it."""

        async def advertise(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await self._plain(self._site(Observation("", ""), f'h3=":{port}"; ma={_WEEK_S}'))(reader, writer)

        def on_connection(peer: Peer, presented: bytes, issued: bytes) -> Site:
            seen = self._record("quic-token", peer)
            seen.hello_seen, seen.presented, seen.issued = True, {presented} - {b""}, {issued}
            return self._site(seen)

        host = LabHost(ONE, Server.TLS13, quic="on", token_s=_WEEK_S, hint_s=_WEEK_S)
        self._quic = QuicServer(host, self._identity, Site(), on_connection=on_connection)
        port = self._listen(advertise)
        self._embedded.serve_udp(self._address, port, self._quic)
        return port


def _read_syn(sock: socket.socket, seen: Observation) -> None:
    """Record a SYN's TFO cookie. The kernel hides the cookie that it issues, so the client's address stands for it."""
    packet = pull_packet(_RAW_IP, sock.getsockopt(socket.IPPROTO_TCP, _SAVED_SYN, 512))
    if not packet or not (option := pull_segment(packet.payload).fast_open):
        return
    (seen.presented if syn_data_accepted(sock) else seen.issued).add(seen.client.encode())
    seen.presented |= {option.cookie} - {b""}


class _RecordedTickets(SealedTickets):
    def __init__(self, host: LabHost, seen: Observation) -> None:
        super().__init__(host)
        self._seen = seen

    def issue(self, remembered: TicketState) -> bytes:
        self._seen.issued.add(ticket := super().issue(remembered))
        return ticket


class _SniffedStream:
    """A reader and writer in one, which records the credentials in the cleartext part of a handshake."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seen: Observation) -> None:
        self._reader, self._writer, self._seen = reader, writer, seen
        self._client_side, self._server_side = TlsSide(), TlsSide()
        self.get_extra_info = writer.get_extra_info

    async def read(self, size: int) -> bytes:
        data = await self._reader.read(size)
        self._seen.presented.update(self._credentials(self._client_side, data))
        return data

    def write(self, data: bytes) -> None:
        self._seen.issued.update(self._credentials(self._server_side, data))
        self._writer.write(data)

    def _credentials(self, side: TlsSide, data: bytes) -> Iterator[bytes]:
        for found in side.feed(data):
            self._seen.hello_seen |= isinstance(found, SeenHello)
            if isinstance(found, SeenCredential) and found.mechanism == self._seen.mechanism:
                yield found.value
