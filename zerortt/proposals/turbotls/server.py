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
    """The server-side proxy. Once `max_sessions` wait for their TCP connection, more clients fall back to TCP."""

    def __init__(self, backend: Peer, max_sessions: int = 250) -> None:
        self.sessions: dict[bytes, _Session] = {}
        self._backend, self._max_sessions = backend, max_sessions
        self._joined = ExpiringSet(LINGER_S, 100_000)  # A late datagram must not begin a second handshake.

    def listen(self, embedded: EmbeddedServers, address: str = "127.0.0.1", port: int = 0) -> int:
        """Listen on TCP and UDP, and return the port."""
        sock = listener(address, port)
        port = sock.getsockname()[1]
        embedded.serve_tcp(sock, self.on_stream)
        return embedded.serve_udp(address, port, self.on_datagram)

    async def on_datagram(self, data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
        with suppress(WireError):
            session_id, number, payload = framing.pull_header(data)
            if (
                session_id not in self.sessions
                and session_id not in self._joined
                and len(self.sessions) < self._max_sessions
            ):
                self.sessions[session_id] = _Session(session_id, peer, transport, self._backend)
                asyncio.get_running_loop().call_later(LINGER_S, self._expire, session_id)
            if (session := self.sessions.get(session_id)) and session.peer == peer:
                session.receive(number, payload)

    async def on_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        backend: Streams | None = None
        try:
            async with asyncio.timeout(LINGER_S):
                if (first := await reader.readexactly(1))[0] != Content.HANDSHAKE:
                    session_id, last, _ = framing.pull_header(first + await reader.readexactly(HEADER_BYTES - 1))
                    backend, first = await self._join(session_id, last, reader, writer), b""
                backend = backend or await _connect(self._backend)
            backend[1].write(first)
            await both_ways(pump(reader, backend[1]), pump(backend[0], writer))
        finally:
            if backend:
                backend[1].close()

    async def _join(
        self, session_id: bytes, last: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> Streams | None:
        """Match a TCP connection to its session, check the repeated hello, and resend the answers after `last`.

        Return the session's connection to the backend, or None if it has none yet.
        """
        self._joined.add(session_id)
        session = self.sessions.pop(session_id, None)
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

    def _expire(self, session_id: bytes) -> None:
        if session := self.sessions.pop(session_id, None):
            session.close()


async def _connect(backend: Peer) -> Streams:
    try:
        return await asyncio.open_connection(*backend)
    except OSError as error:
        _log.warning("cannot reach the server at %s port %d: %s", *backend, error.strerror or error)
        raise


class _Session:
    """The UDP phase of a handshake. Each new datagram allows one in return, of at most three times its size."""

    def __init__(self, session_id: bytes, peer: Peer, transport: asyncio.DatagramTransport, address: Peer) -> None:
        self.peer = peer
        self.hello = b""
        self.sent: list[bytes] = []
        self._session_id, self._transport, self._address = session_id, transport, address
        self._fragments, self._stream = framing.Reassembly(), b""
        self._datagrams = self._bytes = 0
        self._has_credit = asyncio.Event()
        self._backend: Streams | None = None
        self._answering: asyncio.Task[None] | None = None

    def receive(self, number: int, payload: bytes) -> None:
        if not self._fragments.add(number, payload):
            return
        self._datagrams += 1
        self._bytes += framing.AMPLIFICATION * (HEADER_BYTES + len(payload))
        self._has_credit.set()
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
                    self._has_credit.clear()
                    await self._has_credit.wait()
                if not (data := await reader.read(min(PAYLOAD_BYTES, self._bytes - HEADER_BYTES))):
                    return
                self.sent.append(data)
                self._datagrams, self._bytes = self._datagrams - 1, self._bytes - HEADER_BYTES - len(data)
                self._transport.sendto(framing.push_header(self._session_id, len(self.sent)) + data, self.peer)
