"""The proxy's control connections. Datagrams are relayed only for a client that has one open."""

import asyncio
import ipaddress
from collections.abc import Sequence
from contextlib import suppress

import dns.asyncresolver

from zerortt.lab.embedded import open_datagrams
from zerortt.model import OptOuts, Peer
from zerortt.net.policy import Policy
from zerortt.proposals.lookups import await_address, resolver_at
from zerortt.proposals.quicsocks import socks
from zerortt.proposals.quicsocks.flows import Flows
from zerortt.readers.names import is_address
from zerortt.wire.buffer import Reader, WireError

LOOPBACK = ("127.0.0.0/8", "::1/128")

_GREETING_S, _MAX_ASSOCIATIONS = 10, 200  # with the flows, within the usual limit of 1,024 open files


class QuicSocksProxy:
    """A proxy for the address ranges in `clients`. It reaches special-purpose addresses only within `allow`."""

    def __init__(self, resolver: Peer | None, clients: Sequence[str] = LOOPBACK, allow: Sequence[str] = ()) -> None:
        self._resolver = resolver_at(dns.asyncresolver.Resolver, resolver, cache=True)
        self._clients = [ipaddress.ip_network(text) for text in clients]
        self._policy = Policy(allow, OptOuts())
        self._flows, self._associations = Flows(self._admit), 0

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client, own = (writer.get_extra_info(end)[0] for end in ("peername", "sockname"))
        with suppress(WireError):
            async with asyncio.timeout(_GREETING_S):
                port = await self._negotiate(reader, writer, client)
            self._associations += 1
            try:
                await self._relay((client, port), own, reader, writer)
            finally:
                self._associations -= 1

    async def _relay(self, client: Peer, own: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Relay the client's datagrams, at a new port of the address `own`, until its control connection ends."""
        relay: asyncio.DatagramTransport | None = None

        def receive(datagram: bytes, sender: Peer) -> None:
            if relay and sender[0] == client[0] and client[1] in (0, sender[1]):
                with suppress(WireError):
                    self._flows.from_client(relay, sender, *socks.pull_datagram(datagram))

        relay = await open_datagrams(receive, local_addr=(own, 0))
        try:
            writer.write(socks.push_message(socks.SUCCEEDED, (own, relay.get_extra_info("sockname")[1])))
            while await reader.read(1024):
                pass
        finally:
            self._flows.close_all_of(relay)
            relay.close()

    async def _negotiate(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, client: str) -> int:
        """Read the greeting and request. Return the port that the client will send from, or 0 for any."""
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
        if self._associations >= _MAX_ASSOCIATIONS:
            writer.write(socks.push_message(socks.FAILED, ("0.0.0.0", 0)))
            raise WireError("full")
        return port

    async def _admit(self, host: str) -> str:
        address = host if is_address(host) else await await_address(self._resolver, host)
        self._policy.check_address(address)
        return address
