"""The DTLS 1.2 stack."""

import socket

from zerortt.testbed import dtls
from zerortt.testbed.content import content
from zerortt.testbed.devices import SERVER, enlarge_buffer
from zerortt.testbed.services import Servers, Service
from zerortt.testbed.stacks.base import Stopwatch
from zerortt.testbed.stacks.openssl import LIBRARY, OpenSsl, client_context

_QUIET_S = 1


class Dtls:
    """A DTLS client. A transfer ends with the last chunk that arrives, and chunks still missing count as lost."""

    implementation = LIBRARY

    def __init__(self, service: Service, servers: Servers) -> None:
        self._context, self._port = client_context(service), servers[service.kind].port

    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        client = OpenSsl(dtls.connection(self._context))
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            enlarge_buffer(sock)
            sock.connect((SERVER, self._port))
            self._handshake(sock, client, watch)
            chunks = self._fetch(sock, client, watch, sizes[0])
        client.note_group(watch)
        # The gaps are filled in, so that the checksum judges what did arrive.
        whole = content(sizes[0])
        parts = (whole[at : at + dtls.CHUNK_BYTES] for at in range(0, len(whole), dtls.CHUNK_BYTES))
        watch.bodies[sizes[0]] = b"".join(chunks.get(number, part) for number, part in enumerate(parts))
        watch.lost_bytes = len(whole) - sum(map(len, chunks.values()))

    def _handshake(self, sock: socket.socket, client: OpenSsl, watch: Stopwatch) -> None:
        first = b""
        while not client.established:
            for datagram in dtls.datagrams(client.tls):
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
        watch.expect("cookie exchange", first[13] == dtls.HELLO_VERIFY_REQUEST)

    def _fetch(self, sock: socket.socket, client: OpenSsl, watch: Stopwatch, size: int) -> dict[int, bytes]:
        chunks: dict[int, bytes] = {}
        last, latest_s = (size - 1) // dtls.CHUNK_BYTES, 0.0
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
                        chunks[int.from_bytes(record[: dtls.NUMBER_BYTES])] = record[dtls.NUMBER_BYTES :]
            except TimeoutError:
                continue
        watch.mark("done", latest_s)
        return chunks
