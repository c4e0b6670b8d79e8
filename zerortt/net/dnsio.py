"""Sending DNS queries: one on an open channel, or many on a shared socket."""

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

_QUERIES_PER_SOCKET, _SENDS = 100, 3  # The answers to that many queries fit the socket's buffer.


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


class _QuerySocket:
    """A UDP socket that matches answers to the queries pending on it."""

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


class QueryPool:
    """Sends queries on a shared socket per server. Sockets are replaced often, so that ports stay hard to guess."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._sockets: dict[Endpoint, _QuerySocket] = {}

    async def ask(self, server: Endpoint, question: bytes, pace: Callable[[], Awaitable[object]]) -> bytes:
        """Send a query up to three times, awaiting `pace` before each, and return the answer. Raises `OSError`."""
        await pace()
        shared, loop = await self._socket_for(server), asyncio.get_running_loop()
        while (number := secrets.randbits(16)) in shared.pending:
            pass
        answer: asyncio.Future[bytes] = loop.create_future()
        shared.pending[number], shared.asked = (question, answer), shared.asked + 1
        resend_after_s = min(self._timeout_s / _SENDS, 2)
        last_wait_s = self._timeout_s - (_SENDS - 1) * resend_after_s
        try:
            for send in range(1, _SENDS + 1):
                if send > 1:
                    await pace()
                with suppress(BlockingIOError):
                    shared.socket.send(push_query(number, question))
                until = clock.now() + (resend_after_s if send < _SENDS else last_wait_s)
                while not answer.done() and (left_s := until - clock.now()) > 0:
                    await _wait(answer, left_s)
                if answer.done():
                    return answer.result()
            raise TimeoutError
        finally:
            del shared.pending[number]
            if not shared.pending:
                shared.close()
                if self._sockets.get(server) is shared:
                    del self._sockets[server]

    async def _socket_for(self, server: Endpoint) -> _QuerySocket:
        shared = self._sockets.get(server)
        if shared and shared.asked < _QUERIES_PER_SOCKET:
            return shared
        sock = await open_socket(server.address, socket.SOCK_DGRAM)
        try:
            await Channel(sock, 0).with_local_port(sock.connect, socket_address(server.address, server.port))
        except BaseException:
            sock.close()
            raise
        self._sockets[server] = _QuerySocket(sock)
        return self._sockets[server]


async def _wait(answer: asyncio.Future[bytes], seconds: float) -> None:
    """Like `asyncio.wait` with a timeout, at two thirds of its cost."""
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
