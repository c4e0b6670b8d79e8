"""Sockets and an event loop for the servers that run inside this process."""

import asyncio
import os
import socket
import struct
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any, TypeVar, cast

import uvloop

from zerortt.model import Peer
from zerortt.net.channel import socket_family
from zerortt.net.kernelsyn import fastopen_sysctl

TFO_QUEUE = 16
_TCP_FASTOPEN_KEY, _TFO_SERVER_ENABLED = 33, 0x2

T = TypeVar("T")
StreamHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
DatagramHandler = Callable[[bytes, Peer, asyncio.DatagramTransport], Awaitable[None]]


def is_tfo_served() -> bool:
    """Return whether the kernel lets listeners use TCP Fast Open."""
    return bool(fastopen_sysctl() & _TFO_SERVER_ENABLED)


def reset(writer: asyncio.StreamWriter) -> None:
    """End a TCP connection with RST."""
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


def listener(address: str, port: int, *, tfo: bool = False) -> socket.socket:
    sock = socket.create_server((address, port), family=socket_family(address), backlog=1024)
    if tfo and sys.platform == "linux":
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_FASTOPEN, TFO_QUEUE)
    return sock


def tfo_listeners(address: str, port: int, count: int, *, common_key: bool) -> list[socket.socket]:
    """Open listeners on one port, each with a cookie key. Linux picks one by a hash that includes the client's port."""
    socks = [
        socket.create_server((address, port), family=socket_family(address), reuse_port=True) for _ in range(count)
    ]
    key = os.urandom(16)
    for sock in socks:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_FASTOPEN, TFO_QUEUE)
        sock.setsockopt(socket.IPPROTO_TCP, _TCP_FASTOPEN_KEY, key if common_key else os.urandom(16))
    return socks


def _bound_for_datagrams(address: str, port: int) -> socket.socket:
    """Bind a UDP socket. As with `listener`, an IPv6 address takes no IPv4."""
    with ExitStack() as on_failure:
        sock = on_failure.enter_context(socket.socket(socket_family(address), socket.SOCK_DGRAM))
        if sock.family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        sock.bind((address, port))
        on_failure.pop_all()
    return sock


async def open_datagrams(receive: Callable[[bytes, Peer], None], **addresses: Any) -> asyncio.DatagramTransport:
    class Receiver(asyncio.DatagramProtocol):
        def datagram_received(self, data: bytes, addr: tuple[Any, ...]) -> None:
            receive(data, cast(Peer, addr))

    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(Receiver, **addresses)
    return transport


class EmbeddedServers:
    """An event loop in a background thread, and the servers that run on it."""

    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._listening: list[asyncio.Server | asyncio.BaseTransport] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._loop.run_forever, name="zerortt lab", daemon=True)
        self._thread.start()

    def serve_tcp(self, sock: socket.socket, handle: StreamHandler) -> None:
        async def guarded(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            try:
                # uvloop reports a write after the peer's reset as a RuntimeError.
                with suppress(OSError, EOFError, RuntimeError):
                    await handle(reader, writer)
            finally:
                writer.close()

        async def start() -> None:
            server = await asyncio.start_server(lambda *streams: self.spawn(guarded(*streams)), sock=sock, backlog=1024)
            self._listening.append(server)

        self.call(start())

    def serve_udp(self, address: str, port: int, handle: DatagramHandler) -> int:
        """Start a UDP server and return its port."""

        async def start() -> int:
            def receive(data: bytes, peer: Peer) -> None:
                self.spawn(handle(data, peer, transport))

            transport = await open_datagrams(receive, sock=_bound_for_datagrams(address, port))
            self._listening.append(transport)
            return int(transport.get_extra_info("sockname")[1])

        return self.call(start())

    def close(self) -> None:
        async def stop() -> None:
            for closable in self._listening:
                closable.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        self.call(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def spawn(self, work: Awaitable[None]) -> None:
        """Start a task that is cancelled on `close`. Call this only from the loop's thread."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
