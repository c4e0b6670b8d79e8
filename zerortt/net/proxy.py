"""A local HTTP proxy, so that a browser's connections are checked, paced and logged like all others."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import h11

_HEAD_BYTES = 2**18
_HOP_BY_HOP = (b"connection", b"proxy-connection", b"keep-alive", b"proxy-authorization")


@dataclass(frozen=True, slots=True)
class ProxyRequest:
    """A browser's request for a connection. `first_bytes` are sent to the server, and are empty for a tunnel."""

    host: str
    port: int
    first_bytes: bytes
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter

    async def relay(self, connected: socket.socket, on_answer: Callable[[], None]) -> None:
        """Copy bytes between the browser and the server until either closes.

        `on_answer` is called on the server's first bytes. If `relay` is never called, the browser's connection is
        closed.
        """
        reader, writer = await asyncio.open_connection(sock=connected.dup())
        pumps = [
            asyncio.create_task(_pump(self._reader, writer)),
            asyncio.create_task(_answer(reader, self._writer, on_answer, is_tunnel=not self.first_bytes)),
        ]
        try:
            with suppress(OSError, RuntimeError):
                writer.write(self.first_bytes)
                self._writer.write(b"" if self.first_bytes else b"HTTP/1.1 200 Connected\r\n\r\n")
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            writer.close()


@asynccontextmanager
async def proxy(connect: Callable[[ProxyRequest], Awaitable[None]]) -> AsyncIterator[str]:
    """Run the proxy and yield its URL. Connections that are still open at the end are closed."""
    tasks: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if request := await _read_request(reader, writer):
                await connect(request)
        finally:
            writer.close()

    server = await asyncio.start_server(
        lambda *streams: tasks.add(asyncio.create_task(serve(*streams))), "127.0.0.1", 0, limit=_HEAD_BYTES
    )
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        if tasks:
            for task in (await asyncio.wait(tasks, timeout=0.2))[1]:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


async def _read_request(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> ProxyRequest | None:
    parser = h11.Connection(h11.SERVER, _HEAD_BYTES)
    try:
        parser.receive_data(await reader.readuntil(b"\r\n\r\n"))
        if not isinstance(request := parser.next_event(), h11.Request):
            return None
        is_tunnel = request.method == b"CONNECT"
        url = urlsplit(("//" if is_tunnel else "") + request.target.decode())
        if not url.hostname or url.scheme not in ("", "http"):
            return None
        port = url.port or 80
    except (OSError, EOFError, ValueError, asyncio.LimitOverrunError, h11.ProtocolError):
        return None
    if is_tunnel:
        return ProxyRequest(url.hostname, port, b"", reader, writer)
    # Allow one request per connection, since the browser's next request could be for another host.
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _HOP_BY_HOP]
    onward = h11.Request(method=request.method, target=path, headers=[*headers, (b"Connection", b"close")])
    return ProxyRequest(url.hostname, port, h11.Connection(h11.CLIENT).send(onward), reader, writer)


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # uvloop reports a write after the peer's reset as a RuntimeError.
    with suppress(OSError, RuntimeError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def _answer(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, on_answer: Callable[[], None], *, is_tunnel: bool
) -> None:
    """Forward the server's bytes. A response outside a tunnel always gets `Connection: close`."""
    with suppress(OSError, RuntimeError, EOFError, asyncio.LimitOverrunError):
        if first := await (reader.read(65536) if is_tunnel else reader.readuntil(b"\n")):
            on_answer()
            writer.write(first if is_tunnel else first + b"Connection: close\r\n")
            await _pump(reader, writer)
