"""The proxy in front of an unmodified TLS server. It also passes ordinary TLS through."""

import asyncio
import logging
from contextlib import suppress

from zerortt.lab.embedded import EmbeddedServers, listener
from zerortt.model import Peer
from zerortt.proposals.expiringset import ExpiringSet
from zerortt.proposals.turbotls import framing
from zerortt.proposals.turbotls.framing import HEADER_BYTES, LINGER_S, PAYLOAD_BYTES
from zerortt.proposals.turbotls.splice import Streams, both_ways, pump
from zerortt.wire.buffer import WireError
from zerortt.wire.tls.codes import Content

_log = logging.getLogger(__name__)


class TurboServer:
    """At most `max_sessions` wait for their TCP connection. Further clients fall back to TCP."""

    def __init__(self, backend: Peer, max_sessions: int = 250) -> None:
        self.sessions: dict[bytes, _Session] = {}
        self._backend, self._max_sessions = backend, max_sessions
        self._joined = ExpiringSet(LINGER_S, 100_000)  # A late datagram must not begin a second handshake.

    def listen(self, embedded: EmbeddedServers, address: str = "127.0.0.1", port: int = 0) -> int:
        """On TCP and UDP. Gives the port."""
        sock = listener(address, port)
        port = sock.getsockname()[1]
        embedded.serve_tcp(sock, self.on_stream)
        return embedded.serve_udp(address, port, self.on_datagram)

    async def on_datagram(self, data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
        with suppress(WireError):
            name, number, payload = framing.pull_header(data)
            if name not in self.sessions and name not in self._joined and len(self.sessions) < self._max_sessions:
                self.sessions[name] = _Session(name, peer, transport, self._backend)
                asyncio.get_running_loop().call_later(LINGER_S, self._expire, name)
            if (session := self.sessions.get(name)) and session.peer == peer:
                session.receive(number, payload)

    async def on_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        backend: Streams | None = None
        try:
            async with asyncio.timeout(LINGER_S):
                if (first := await reader.readexactly(1))[0] != Content.HANDSHAKE:
                    name, last, _ = framing.pull_header(first + await reader.readexactly(HEADER_BYTES - 1))
                    backend, first = await self._join(name, last, reader, writer), b""
                backend = backend or await _connect(self._backend)
            backend[1].write(first)
            await both_ways(pump(reader, backend[1]), pump(backend[0], writer))
        finally:
            if backend:
                backend[1].close()

    async def _join(
        self, name: bytes, last: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> Streams | None:
        """The client repeats its hello, and gets what it lacks of the answer. None if nothing has happened yet."""
        self._joined.add(name)
        session = self.sessions.pop(name, None)
        try:
            backend = await session.hand_over() if session else None
            if last > len(session.sent if session else ()):
                raise ConnectionResetError("the client has answers of a session that is gone")
            if session and backend:
                if await reader.readexactly(len(session.hello)) != session.hello:
                    raise ConnectionResetError("the hello is not the session's")
                writer.write(b"".join(session.sent[last:]))
        except BaseException:
            if session:
                session.close()
            raise
        return backend

    def _expire(self, name: bytes) -> None:
        if session := self.sessions.pop(name, None):
            session.close()


async def _connect(backend: Peer) -> Streams:
    try:
        return await asyncio.open_connection(*backend)
    except OSError as error:
        _log.warning("cannot reach the server at %s port %d: %s", *backend, error.strerror or error)
        raise


class _Session:
    """Each new datagram pays for one in return, of at most three times the bytes."""

    def __init__(self, name: bytes, peer: Peer, transport: asyncio.DatagramTransport, address: Peer) -> None:
        self.peer = peer
        self.hello = b""
        self.sent: list[bytes] = []
        self._name, self._transport, self._address = name, transport, address
        self._fragments, self._stream = framing.Reassembly(), b""
        self._datagrams = self._bytes = 0
        self._paid = asyncio.Event()
        self._backend: Streams | None = None
        self._answering: asyncio.Task[None] | None = None

    def receive(self, number: int, payload: bytes) -> None:
        if not self._fragments.add(number, payload):
            return
        self._datagrams += 1
        self._bytes += framing.AMPLIFICATION * (HEADER_BYTES + len(payload))
        self._paid.set()
        if not self.hello:
            self._stream += self._fragments.take()
            if hello := framing.hello_in(self._stream):
                self.hello, self._answering = hello, asyncio.create_task(self._answer())

    async def hand_over(self) -> Streams | None:
        if self._answering:
            self._answering.cancel()
            await asyncio.wait([self._answering])
        return self._backend

    def close(self) -> None:
        if self._answering:
            self._answering.cancel()
        if self._backend:
            self._backend[1].close()

    async def _answer(self) -> None:
        with suppress(OSError):
            reader, writer = self._backend = await _connect(self._address)
            writer.write(self.hello)
            while True:
                while not self._datagrams or self._bytes <= HEADER_BYTES:
                    self._paid.clear()
                    await self._paid.wait()
                if not (data := await reader.read(min(PAYLOAD_BYTES, self._bytes - HEADER_BYTES))):
                    return
                self.sent.append(data)
                self._datagrams, self._bytes = self._datagrams - 1, self._bytes - HEADER_BYTES - len(data)
                self._transport.sendto(framing.push_header(self._name, len(self.sent)) + data, self.peer)
