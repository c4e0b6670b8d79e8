"""The proxy. It relays QUIC only, for the address of an open control connection, and only what was asked for."""

import asyncio
import ipaddress
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import dns.asyncresolver

from zerortt.lab.embedded import Peer, open_datagrams
from zerortt.model import Failure, OptOuts
from zerortt.net.policy import Policy
from zerortt.proposals.lookups import await_address, resolver_at
from zerortt.proposals.quicsocks import socks
from zerortt.proposals.quicsocks.retry import RetryAnswerer, initial_in
from zerortt.readers.names import is_address
from zerortt.wire.buffer import Reader, WireError

LOOPBACK = ("127.0.0.0/8", "::1/128")

_log = logging.getLogger(__name__)
_GREETING_S, _MOST_FLOWS, _MOST_WAITING = 10, 128, 16


class QuicSocksProxy:
    """It serves the ranges in `clients`, and reaches special-purpose addresses only in those that it may `allow`."""

    def __init__(self, resolver: Peer | None, clients: Sequence[str] = LOOPBACK, allow: Sequence[str] = ()) -> None:
        self._resolver = resolver_at(dns.asyncresolver.Resolver, resolver, cache=True)
        self._clients = [ipaddress.ip_network(text) for text in clients]
        self._policy = Policy(allow, OptOuts())

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client, own = (writer.get_extra_info(end)[0] for end in ("peername", "sockname"))
        with suppress(WireError):
            async with asyncio.timeout(_GREETING_S):
                port = await self._negotiate(reader, writer, client)
            association = _Association((client, port), self._admit)
            try:
                writer.write(socks.push_message(socks.SUCCEEDED, await association.open(own)))
                while await reader.read(1024):
                    pass
            finally:
                association.close()

    async def _negotiate(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, client: str) -> int:
        """Gives the port that the client will send from, or 0 for any."""
        version, count = await reader.readexactly(2)
        if version != socks.VERSION or socks.NO_AUTHENTICATION not in await reader.readexactly(count):
            writer.write(bytes([socks.VERSION, socks.NO_METHOD]))
            raise WireError("no common method")
        writer.write(bytes([socks.VERSION, socks.NO_AUTHENTICATION]))
        command, start = (await reader.readexactly(3))[1], await reader.readexactly(2)
        _, port = socks.pull_peer(Reader(start + await reader.readexactly(socks.peer_bytes(start) - 2)))
        is_known = any(ipaddress.ip_address(client) in network for network in self._clients)
        if not is_known or command != socks.ASSOCIATE:
            writer.write(socks.push_message(socks.NO_SUCH_COMMAND if is_known else socks.NOT_ALLOWED, ("0.0.0.0", 0)))
            raise WireError("refused")
        return port

    async def _admit(self, host: str) -> str:
        address = host if is_address(host) else await await_address(self._resolver, host)
        self._policy.check_address(address)
        return address


class _Association:
    def __init__(self, client: Peer, admit: Callable[[str], Awaitable[str]]) -> None:
        self._client, self._admit = client, admit
        self._flows: dict[tuple[Peer, Peer], _Flow] = {}
        self._relay: asyncio.DatagramTransport | None = None

    async def open(self, address: str) -> Peer:
        self._relay = await open_datagrams(self._receive, local_addr=(address, 0))
        return address, self._relay.get_extra_info("sockname")[1]

    def close(self) -> None:
        for flow in self._flows.values():
            flow.close()
        if self._relay:
            self._relay.close()

    def _receive(self, datagram: bytes, sender: Peer) -> None:
        if not (relay := self._relay) or sender[0] != self._client[0] or self._client[1] not in (0, sender[1]):
            return
        with suppress(WireError):
            target, payload = socks.pull_datagram(datagram)
            flow = self._flows.pop(key := (sender, target), None)
            if not flow and target[1] and (first := initial_in(payload)):
                flow = _Flow(target, RetryAnswerer(first), self._admit, lambda data: relay.sendto(data, sender))
            if flow:
                self._flows[key] = flow
                flow.from_client(payload)
            if len(self._flows) > _MOST_FLOWS:
                self._flows.pop(next(iter(self._flows))).close()


class _Flow:
    """One QUIC connection, with a connected socket of its own, so that only its server can answer."""

    def __init__(
        self,
        target: Peer,
        answerer: RetryAnswerer,
        admit: Callable[[str], Awaitable[str]],
        to_client: Callable[[bytes], None],
    ) -> None:
        self._server, self._answerer, self._to_client = target, answerer, to_client
        self._waiting: list[bytes] = []
        self._upstream: asyncio.DatagramTransport | None = None
        self._opening = asyncio.create_task(self._open(admit))

    def from_client(self, payload: bytes) -> None:
        if self._upstream:
            self._to_server(self._answerer.from_client(payload))
        elif len(self._waiting) < _MOST_WAITING:
            self._waiting.append(payload)

    def close(self) -> None:
        self._opening.cancel()
        if self._upstream:
            self._upstream.close()

    async def _open(self, admit: Callable[[str], Awaitable[str]]) -> None:
        """An empty datagram tells the client the server's address, or with port 0 that there is none."""
        try:
            self._server = await admit(self._server[0]), self._server[1]
            self._upstream = await open_datagrams(self._from_server, remote_addr=self._server)
        except (OSError, Failure) as error:
            _log.warning("not relaying to %r: %s", self._server[0], getattr(error, "detail", error))
            self._to_client(socks.push_datagram(("0.0.0.0", 0), b""))
            return
        while self._waiting:
            self.from_client(self._waiting.pop(0))
        self._to_client(socks.push_datagram(self._server, b""))

    def _from_server(self, datagram: bytes, _: Peer) -> None:
        """The client gets the Retry too, since the server's transport parameters authenticate it (RFC 9000, 7.3)."""
        if datagram and (answers := self._answerer.from_server(datagram)) is not None:
            self._to_server(answers)
            self._to_client(socks.push_datagram(self._server, datagram))

    def _to_server(self, datagrams: list[bytes]) -> None:
        for datagram in datagrams:
            if self._upstream:
                self._upstream.sendto(datagram)
