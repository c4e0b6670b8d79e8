"""Both ends of a file transfer over DTLS 1.2, which has no standard for one: numbered chunks, each sent once."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from OpenSSL import SSL

from zerortt.model import Peer
from zerortt.testbed.content import content
from zerortt.testbed.devices import enlarge_buffer
from zerortt.testbed.services import Servers, Service
from zerortt.testbed.stacks.base import Client, Stopwatch
from zerortt.testbed.stacks.openssl import LIBRARY, OpenSsl, client_context

_CHUNK_BYTES, _NUMBER_BYTES = 1400, 4
_HELLO_VERIFY_REQUEST = 3
_DATAGRAM_BYTES, _HEADER_BYTES = 1472, 13
_CHUNKS_AT_ONCE, _FORGET_S, _QUIET_S = 8, 60, 1


def _connection(context: SSL.Context) -> SSL.Connection:
    dtls = SSL.Connection(context)
    dtls.set_options(SSL.OP_NO_QUERY_MTU)
    dtls.set_ciphertext_mtu(_DATAGRAM_BYTES)
    return dtls


def _datagrams(dtls: SSL.Connection) -> Iterator[bytes]:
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
        dtls = _connection(self._context)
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
        for datagram in _datagrams(dtls):
            transport.sendto(datagram, peer)


async def _send(file: bytes, dtls: SSL.Connection, peer: Peer, transport: asyncio.DatagramTransport) -> None:
    for number, at in enumerate(range(0, len(file), _CHUNK_BYTES)):
        dtls.send(number.to_bytes(_NUMBER_BYTES) + file[at : at + _CHUNK_BYTES])
        transport.sendto(dtls.bio_read(65536), peer)
        if number % _CHUNKS_AT_ONCE == _CHUNKS_AT_ONCE - 1:
            await asyncio.sleep(0)
            while cast(asyncio.WriteTransport, transport).get_write_buffer_size():
                await asyncio.sleep(0.001)


class Dtls(Client):
    """A DTLS client. A transfer ends with the last chunk that arrives, and chunks still missing count as lost."""

    implementation = LIBRARY

    def __init__(self, service: Service, servers: Servers) -> None:
        super().__init__(service, servers)
        self._context = client_context(service)

    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        client = OpenSsl(_connection(self._context))
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            enlarge_buffer(sock)
            sock.connect(self.server.peer)
            self._handshake(sock, client, watch)
            chunks = self._fetch(sock, client, watch, sizes[0])
        client.note_group(watch)
        # The gaps are filled in, so that the checksum judges what did arrive.
        whole = content(sizes[0])
        parts = (whole[at : at + _CHUNK_BYTES] for at in range(0, len(whole), _CHUNK_BYTES))
        watch.bodies[sizes[0]] = b"".join(chunks.get(number, part) for number, part in enumerate(parts))
        watch.lost_bytes = len(whole) - sum(map(len, chunks.values()))

    def _handshake(self, sock: socket.socket, client: OpenSsl, watch: Stopwatch) -> None:
        first = b""
        while not client.established:
            for datagram in _datagrams(client.tls):
                sock.send(datagram)
            sock.settimeout(max(client.tls.DTLSv1_get_timeout() or _QUIET_S, 0.001))
            try:
                client.receive(data := sock.recv(2048))
                first = first or data
            except TimeoutError:
                if watch.elapsed_s > watch.timeout_s:
                    raise
                client.tls.DTLSv1_handle_timeout()
        watch.mark("connect")
        watch.expect("cookie exchange", first[13] == _HELLO_VERIFY_REQUEST)

    def _fetch(self, sock: socket.socket, client: OpenSsl, watch: Stopwatch, size: int) -> dict[int, bytes]:
        chunks: dict[int, bytes] = {}
        last, latest_s = (size - 1) // _CHUNK_BYTES, 0.0
        sock.settimeout(_QUIET_S + watch.rtt_s)
        while not chunks:
            if watch.elapsed_s > watch.timeout_s:
                raise TimeoutError
            client.send(b"%d" % size)
            watch.mark("request")
            sock.send(client.take_output())
            try:
                while last not in chunks:
                    client.receive(sock.recv(2048))
                    for record in client.take_records():
                        watch.mark("first_byte", latest_s := watch.elapsed_s)
                        chunks[int.from_bytes(record[:_NUMBER_BYTES])] = record[_NUMBER_BYTES:]
            except TimeoutError:
                continue
        watch.mark("done", latest_s)
        return chunks
