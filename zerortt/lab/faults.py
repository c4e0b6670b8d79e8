"""Servers that misbehave."""

import asyncio
import os
import socket

from zerortt.lab.embedded import DatagramHandler, StreamHandler, reset
from zerortt.lab.hosts import Fault
from zerortt.lab.quic import retry_packet
from zerortt.model import Peer
from zerortt.wire.quic.packets import headers_in
from zerortt.wire.quic.versions import V1, V2
from zerortt.wire.tls.codes import AlertCode, Content, Message
from zerortt.wire.tls.messages import push_message
from zerortt.wire.tls.records import push_record

_IP_MINTTL = 21
_HALF_A_HELLO = b"\x16\x03\x03\x3f\x00\x02\x00\x3e\xfc\x03\x03"


def drop_syns(sock: socket.socket) -> None:
    """Make Linux drop every SYN, since none arrives with a TTL of 255."""
    sock.setsockopt(socket.IPPROTO_IP, _IP_MINTTL, 255)


async def _silent(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while await reader.read(65536):
        pass


async def _drip(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    if await reader.read(65536):
        for byte in _HALF_A_HELLO + bytes(16000):
            writer.write(bytes([byte]))
            await writer.drain()
            await asyncio.sleep(1)


async def _endless(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Send warning alerts for ever, since a client may ignore each of them."""
    warnings = push_record(Content.ALERT, bytes([1, AlertCode.UNRECOGNIZED_NAME])) * 4096
    if await reader.read(65536):
        while True:
            writer.write(warnings)
            await writer.drain()
            await asyncio.sleep(0)


async def _plain_http(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    if await reader.read(65536):
        writer.write(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")


async def _reset(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    if await reader.read(65536):
        writer.write(_HALF_A_HELLO)
        await asyncio.sleep(0.02)
        reset(writer)


async def _compress(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Agree to TLS compression. The answer is built here, as no available library still compresses."""
    if b"\x02\x01\x00" in await reader.read(65536):  # The methods that were offered are DEFLATE and none.
        hello = push_message(Message.SERVER_HELLO, b"\x03\x03" + os.urandom(32) + b"\0\xc0\x2b\x01")
        writer.write(push_record(Content.HANDSHAKE, hello + push_message(Message.SERVER_HELLO_DONE, b"")))


async def _ignore(data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
    """Drop the datagram. Listening at all keeps the kernel from reporting a closed port."""


async def _garbage(data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
    transport.sendto(os.urandom(200), peer)


async def _retry_again(data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
    if (header := next(headers_in(data), None)) and header.version in (V1, V2):
        transport.sendto(retry_packet(header, os.urandom(24)), peer)


ON_UDP: dict[Fault | None, DatagramHandler] = {
    Fault.BLACK_HOLE: _ignore,
    Fault.PLAIN_HTTP: _garbage,
    Fault.ENDLESS: _retry_again,
}
HANDLERS: dict[Fault | None, StreamHandler] = {
    Fault.BLACK_HOLE: _silent,
    Fault.SILENT: _silent,
    Fault.DRIP: _drip,
    Fault.ENDLESS: _endless,
    Fault.PLAIN_HTTP: _plain_http,
    Fault.RESET: _reset,
    Fault.COMPRESSES: _compress,
}
