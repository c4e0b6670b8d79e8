"""Serving the whoami zone over UDP and TCP.

An answer is a little longer than its query, and UDP source addresses can be forged. To limit amplification, each
network gets a few spare bytes a second. Beyond those, answers are truncated to the query's size, and the client retries
over TCP.
"""

import asyncio
import ipaddress
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, cast

import dns.name

from zerortt.errors import InputError
from zerortt.net.loop import run_blocking
from zerortt.net.pacer import network_of
from zerortt.readers.names import BadValue, parse_address, parse_host, parse_name
from zerortt.wire.buffer import vector
from zerortt.wire.whoami import WhoamiZone

_MOST_GROWTH, _TOTAL_FACTOR = 64, 50
_IDLE_S, _MOST_STREAMS = 5, 500


class _Datagrams(asyncio.DatagramProtocol):
    def __init__(self, zone: WhoamiZone, spare_bytes: int) -> None:
        self._zone = zone
        self._spare_bytes = spare_bytes
        self._second = 0
        self._spent: Counter[bytes | None] = Counter()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: tuple[Any, ...]) -> None:
        asker = _asker(addr)
        if not (answers := self._zone.answer(data, asker)):
            return
        chosen = answers[0] if self._spend(network_of(asker), len(answers[0]) - len(data)) else answers[1]
        if chosen is answers[0] or len(chosen) <= len(data):
            self._transport.sendto(chosen, addr)

    def _spend(self, network: bytes, growth: int) -> bool:
        """Charge an answer's extra bytes to its network and to the total, and return whether both budgets allow it."""
        if growth <= 0:
            return True
        if (second := int(time.monotonic())) != self._second:
            self._second, self._spent = second, Counter()
        limits = {network: self._spare_bytes, None: _TOTAL_FACTOR * self._spare_bytes}
        if growth > _MOST_GROWTH or any(self._spent[key] + growth > limit for key, limit in limits.items()):
            return False
        self._spent.update(dict.fromkeys(limits, growth))
        return True


def _asker(peer: tuple[Any, ...]) -> str:
    return parse_address(peer[0].partition("%")[0])


def serve(
    zone: str,
    listen: Sequence[str],
    name_server: str | None,
    addresses: Sequence[str],
    spare_bytes: int,
    ready: Callable[[], None],
) -> None:
    """Serve the zone until interrupted."""
    try:
        origin, hosts = dns.name.from_text(parse_name(zone)), [parse_host(text) for text in listen]
        own = [parse_address(address) for address in addresses or [host.name for host in hosts]]
        server = dns.name.from_text(parse_name(name_server or f"ns.{zone}"))
    except BadValue as reason:
        raise InputError(
            f"the zone and --ns are names, and --listen and --address IP addresses, but one is {reason}"
        ) from None
    specified = tuple(address for address in dict.fromkeys(own) if not ipaddress.ip_address(address).is_unspecified)
    whoami = WhoamiZone(origin, server, specified)
    streams: set[asyncio.StreamWriter] = set()

    async def on_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        streams.add(writer)
        with suppress(OSError, EOFError, RuntimeError, asyncio.CancelledError):
            while len(streams) <= _MOST_STREAMS:
                async with asyncio.timeout(_IDLE_S):
                    data = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
                    if not (answers := whoami.answer(data, _asker(writer.get_extra_info("peername")))):
                        break
                    writer.write(vector(answers[0], 2))
                    await writer.drain()
        streams.discard(writer)
        writer.close()

    async def run() -> None:
        async with AsyncExitStack() as stack:
            for host in hosts:
                where, family = (host.name, host.port or 53), socket.AF_INET6 if ":" in host.name else socket.AF_INET
                try:
                    datagrams = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
                    if family == socket.AF_INET6:
                        datagrams.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
                    datagrams.bind(where)
                    listener = socket.create_server(where, family=family)
                except OSError as error:
                    raise InputError(f"cannot listen on {where[0]} port {where[1]}: {error.strerror}") from None
                transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
                    lambda: _Datagrams(whoami, spare_bytes), sock=datagrams
                )
                stack.callback(transport.close)
                stack.callback((await asyncio.start_server(on_stream, sock=listener)).close)
            ready()
            await asyncio.Event().wait()

    if not all(host.is_address for host in hosts):
        raise InputError("--listen takes an address of this machine, as in 192.0.2.53 or [2001:db8::53]:5353")
    run_blocking(run)
