"""The proxy beside an unmodified TLS client."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, suppress

import dns.asyncresolver
import dns.exception

from zerortt.lab.embedded import open_datagrams
from zerortt.model import Peer
from zerortt.proposals.codes import TURBOTLS_KEY
from zerortt.proposals.lookups import await_address, resolver_at
from zerortt.proposals.turbotls import framing
from zerortt.proposals.turbotls.framing import LINGER_S
from zerortt.proposals.turbotls.splice import Streams, both_ways, pump
from zerortt.readers.names import is_address
from zerortt.wire.buffer import WireError
from zerortt.wire.dns import https_name

_log = logging.getLogger(__name__)
_FLAG_WAIT_S = 0.05


class TurboClient:
    """The client-side proxy. A `target` given by name gets TurboTLS only if its HTTPS record has the flag.

    The proxy asks for up to `requests` datagrams, and waits `wait_s` for them once TCP is connected.
    """

    def __init__(self, target: Peer, resolver: Peer | None = None, *, requests: int = 8, wait_s: float = 0.002) -> None:
        self._target, self._requests, self._wait_s = target, requests, wait_s
        self._resolver = (
            None if is_address(target[0]) else resolver_at(dns.asyncresolver.Resolver, resolver, cache=True)
        )
        self._flag: asyncio.Task[bool] | None = None

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with AsyncExitStack() as opened:
            try:
                peer, is_flagged = await self._find()
                first, hello = await _first_flight(reader) if is_flagged else (b"", None)
                datagrams = _Datagrams(writer)
                if hello:
                    udp = await open_datagrams(datagrams.receive, remote_addr=peer)
                    opened.callback(udp.close)
                    for datagram in framing.requests(datagrams.session_id, hello, self._requests):
                        udp.sendto(datagram)
                server = await asyncio.open_connection(*peer)
            except OSError as error:
                _log.warning("cannot reach %s port %d: %s", *self._target, error.strerror or error)
                return
            opened.callback(server[1].close)
            if hello:
                first = await self._join(datagrams, reader, first)
            server[1].write(first)
            await both_ways(pump(reader, server[1]), _continue(datagrams, server, writer))

    async def _find(self) -> tuple[Peer, bool]:
        if not self._resolver:
            return self._target, True
        # An answer that is too late for this connection still fills the cache for the next.
        if not (flag := self._flag) or flag.done():
            flag = self._flag = asyncio.create_task(self._is_flagged(self._resolver))
        address = await await_address(self._resolver, self._target[0])
        done, _ = await asyncio.wait([flag], timeout=_FLAG_WAIT_S)
        return (address, self._target[1]), bool(done) and flag.result()

    async def _is_flagged(self, resolver: dns.asyncresolver.Resolver) -> bool:
        try:
            records = await resolver.resolve(f"{https_name(*self._target)}.", "HTTPS")
        except dns.exception.DNSException:
            return False
        return any(TURBOTLS_KEY in record.params for record in records)

    async def _join(self, datagrams: "_Datagrams", reader: asyncio.StreamReader, first: bytes) -> bytes:
        """Wait for datagrams, or the application's next flight. Return the first bytes to send over TCP."""
        datagrams.release()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._wait_s):
                first += await reader.read(2**16)
        return framing.push_header(datagrams.session_id, datagrams.acknowledge()) + first


async def _first_flight(reader: asyncio.StreamReader) -> tuple[bytes, bytes | None]:
    """Read the application's first bytes. Return them and the ClientHello in them, if they are TLS."""
    first = b""
    with suppress(WireError, TimeoutError):
        async with asyncio.timeout(LINGER_S):
            while data := await reader.read(2**16):
                if hello := framing.hello_in(first := first + data):
                    return first, hello
    return first, None


async def _continue(datagrams: "_Datagrams", server: Streams, writer: asyncio.StreamWriter) -> None:
    """Relay the server's TCP stream, skipping what datagrams have delivered since the acknowledgement."""
    data = await server[0].read(2**16)
    if (surplus := datagrams.close()) > len(data):
        await server[0].readexactly(surplus - len(data))
    writer.write(data[surplus:])
    await pump(server[0], writer)


class _Datagrams:
    """The server's datagrams. They are held back until TCP is connected, as the server may have given up by then."""

    def __init__(self, application: asyncio.StreamWriter) -> None:
        self.session_id = framing.new_id()
        self._application, self._fragments, self._began = application, framing.Reassembly(), time.monotonic()
        self._is_flowing, self._unacknowledged = False, 0

    def receive(self, datagram: bytes, _: Peer) -> None:
        with suppress(WireError):
            session_id, number, payload = framing.pull_header(datagram)
            if session_id == self.session_id and self._fragments.add(number, payload):
                self._deliver()

    def release(self) -> None:
        self._is_flowing = time.monotonic() - self._began < LINGER_S / 2
        self._deliver()

    def acknowledge(self) -> int:
        self._unacknowledged = 0
        return self._fragments.last

    def close(self) -> int:
        """Stop delivering, and return the number of bytes delivered since the acknowledgement."""
        self._is_flowing = False
        return self._unacknowledged

    def _deliver(self) -> None:
        if self._is_flowing and not self._application.is_closing():
            self._application.write(data := self._fragments.take())
            self._unacknowledged += len(data)
