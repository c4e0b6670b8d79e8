"""One DNS query and its answer on an open channel."""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import dns.message

from zerortt.model import Endpoint, Failure, Status
from zerortt.net import clock
from zerortt.net.channel import Channel, open_socket, socket_address
from zerortt.wire.addresses import answers, push_query
from zerortt.wire.buffer import vector
from zerortt.wire.dns import pull_answer


async def ask_udp(
    channel: Channel, query: dns.message.Message, before_resend: Callable[[], Awaitable[object]]
) -> dns.message.Message:
    return await channel.ask(query.to_wire(), lambda datagram: pull_answer(datagram, query), before_resend)


async def ask_tcp(channel: Channel, query: dns.message.Message) -> dns.message.Message:
    await channel.send(vector(query.to_wire(), 2))
    data = b""
    while len(data) < 2 + (length := int.from_bytes(data[:2])):
        if not (more := await channel.receive()):
            raise Failure(Status.RESET, "closed before the answer")
        data += more
    return pull_answer(data[2 : 2 + length], query)


_QUERIES_PER_SOCKET, _SENDS = 100, 3  # few enough that all their answers fit its buffer


class _Port:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.pending: dict[int, tuple[bytes, asyncio.Future[bytes]]] = {}
        self.asked = 0
        asyncio.get_running_loop().add_reader(sock.fileno(), self._read)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self.socket.fileno())
        self.socket.close()

    def _read(self) -> None:
        try:
            while True:
                data = self.socket.recv(65536)
                question, answer = self.pending.get(int.from_bytes(data[:2]), (b"", None))
                if answer and not answer.done() and answers(data, question):
                    answer.set_result(data)
        except BlockingIOError:
            pass
        except OSError as error:
            for _, waiting in self.pending.values():
                if not waiting.done():
                    waiting.set_exception(error)


class Questioner:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._ports: dict[Endpoint, _Port] = {}

    async def ask(self, server: Endpoint, question: bytes, turn: Callable[[], Awaitable[object]]) -> bytes:
        """Sent up to three times within the deadline, each time after its `turn`. Raises `OSError`."""
        await turn()
        port, loop = await self._port(server), asyncio.get_running_loop()
        while (number := secrets.randbits(16)) in port.pending:
            pass
        answer: asyncio.Future[bytes] = loop.create_future()
        port.pending[number], port.asked = (question, answer), port.asked + 1
        patience_s = min(self._timeout_s / _SENDS, 2)
        try:
            for send in range(1, _SENDS + 1):
                if send > 1:
                    await turn()
                with suppress(BlockingIOError):
                    port.socket.send(push_query(number, question))
                until = clock.now() + (patience_s if send < _SENDS else self._timeout_s - (_SENDS - 1) * patience_s)
                while not answer.done() and (left_s := until - clock.now()) > 0:
                    await _wait(answer, left_s)
                if answer.done():
                    return answer.result()
            raise TimeoutError
        finally:
            del port.pending[number]
            if not port.pending:
                port.close()
                if self._ports.get(server) is port:
                    del self._ports[server]

    async def _port(self, server: Endpoint) -> _Port:
        port = self._ports.get(server)
        if port and port.asked < _QUERIES_PER_SOCKET:
            return port
        sock = await open_socket(server.address, socket.SOCK_DGRAM)
        try:
            await Channel(sock, 0).with_a_port(sock.connect, socket_address(server.address, server.port))
        except BaseException:
            sock.close()
            raise
        self._ports[server] = _Port(sock)
        return self._ports[server]


async def _wait(answer: asyncio.Future[bytes], seconds: float) -> None:
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake(_: object = None) -> None:
        if not woken.done():
            woken.set_result(None)

    answer.add_done_callback(wake)
    timer = loop.call_later(seconds + 0.001, wake)
    try:
        await woken
    finally:
        timer.cancel()
