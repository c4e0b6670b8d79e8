"""A file over DTLS 1.2, which has no standard protocol for one: numbered chunks, each sent once."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from OpenSSL import SSL

from zerortt.model import Peer
from zerortt.testbed.content import content

CHUNK_BYTES, NUMBER_BYTES = 1400, 4
HELLO_VERIFY_REQUEST = 3

_DATAGRAM_BYTES, _HEADER_BYTES = 1472, 13
_CHUNKS_AT_ONCE, _FORGET_S = 8, 60


def connection(context: SSL.Context) -> SSL.Connection:
    dtls = SSL.Connection(context)
    dtls.set_options(SSL.OP_NO_QUERY_MTU)
    dtls.set_ciphertext_mtu(_DATAGRAM_BYTES)
    return dtls


def datagrams(dtls: SSL.Connection) -> Iterator[bytes]:
    """Split OpenSSL's output into datagrams, each with as many whole records as fit."""
    with suppress(SSL.WantReadError):
        output, start, end = dtls.bio_read(65536), 0, 0
        while end < len(output):
            after = end + _HEADER_BYTES + int.from_bytes(output[end + 11 : end + _HEADER_BYTES])
            if after - start > _DATAGRAM_BYTES:
                yield output[start:end]
                start = end
            end = after
        yield output[start:]


class DtlsServer:
    """A server that reads a size in digits, and sends that file as fast as the link takes it."""

    def __init__(self, context: SSL.Context) -> None:
        self._context = context
        self._inboxes: dict[Peer, asyncio.Queue[bytes]] = {}

    async def __call__(self, data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
        if peer in self._inboxes:
            self._inboxes[peer].put_nowait(data)
            return
        if data[:1] != b"\x16":
            return
        self._inboxes[peer] = inbox = asyncio.Queue[bytes]()
        inbox.put_nowait(data)
        dtls = connection(self._context)
        dtls.set_app_data(peer)
        dtls.set_accept_state()
        try:
            with suppress(SSL.Error, TimeoutError):
                size = await asyncio.wait_for(_read_request(dtls, inbox, peer, transport), _FORGET_S)
                await _send(content(size), dtls, peer, transport)
        finally:
            del self._inboxes[peer]


async def _read_request(
    dtls: SSL.Connection, inbox: asyncio.Queue[bytes], peer: Peer, transport: asyncio.DatagramTransport
) -> int:
    while True:
        try:
            async with asyncio.timeout(dtls.DTLSv1_get_timeout()):
                dtls.bio_write(await inbox.get())
        except TimeoutError:
            dtls.DTLSv1_handle_timeout()
        with suppress(SSL.WantReadError):
            return int(dtls.recv(100))
        for datagram in datagrams(dtls):
            transport.sendto(datagram, peer)


async def _send(file: bytes, dtls: SSL.Connection, peer: Peer, transport: asyncio.DatagramTransport) -> None:
    for number, at in enumerate(range(0, len(file), CHUNK_BYTES)):
        dtls.send(number.to_bytes(NUMBER_BYTES) + file[at : at + CHUNK_BYTES])
        transport.sendto(dtls.bio_read(65536), peer)
        if number % _CHUNKS_AT_ONCE == _CHUNKS_AT_ONCE - 1:
            await asyncio.sleep(0)
            while cast(asyncio.WriteTransport, transport).get_write_buffer_size():
                await asyncio.sleep(0.001)
