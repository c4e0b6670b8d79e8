"""A non-blocking socket that lives under one deadline, and the status that each way of failing earns."""

import asyncio
import errno
import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from zerortt.model import Failure, Status, family_of
from zerortt.wire.buffer import Refusal, WireError

MAX_RECEIVED_BYTES = 2**20

T = TypeVar("T")

_SENDS = 3
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_SHORTAGE_PATIENCE_S = 30
_REMOTE = {
    errno.ECONNREFUSED: Status.REFUSED,
    errno.ETIMEDOUT: Status.TIMEOUT,
    errno.ECONNRESET: Status.RESET,
    errno.ECONNABORTED: Status.RESET,
    errno.EPIPE: Status.RESET,
    errno.ENOTCONN: Status.RESET,
    errno.EHOSTUNREACH: Status.UNREACHABLE,
    errno.ENETUNREACH: Status.UNREACHABLE,
    errno.ENOPROTOOPT: Status.UNREACHABLE,
    errno.EHOSTDOWN: Status.UNREACHABLE,
}


def failure_of(error: Failure | OSError | WireError) -> Failure:
    """An error that is not known to be the host's doing is ours."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, WireError):
        return Failure(Status.REJECTED if isinstance(error, Refusal) else Status.PROTOCOL_ERROR, str(error))
    if isinstance(error, TimeoutError):
        return Failure(Status.TIMEOUT, "no answer within the deadline")
    return Failure(_REMOTE.get(error.errno or 0, Status.LOCAL_ERROR), (error.strerror or str(error)).lower())


@contextmanager
def failures() -> Iterator[None]:
    try:
        yield
    except (OSError, WireError) as error:
        raise failure_of(error) from error


def socket_family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if family_of(address) == 6 else socket.AF_INET


async def open_socket(address: str, kind: socket.SocketKind, protocol: int = 0) -> socket.socket:
    """A socket of the address's family. A shortage of descriptors is waited out."""
    give_up = time.monotonic() + _SHORTAGE_PATIENCE_S
    while True:
        try:
            sock = socket.socket(socket_family(address), kind, protocol)
        except OSError as error:
            if error.errno not in _SHORTAGES or time.monotonic() > give_up:
                raise Failure(Status.LOCAL_ERROR, f"cannot open a socket: {error.strerror}") from error
            await asyncio.sleep(0.05)
        else:
            sock.setblocking(False)
            return sock


async def route_source(address: str, port: int, wanted: str | None = None) -> str:
    """The address that packets to `address` leave from. Sends nothing. Having no route is our fault."""
    with await open_socket(address, socket.SOCK_DGRAM) as sock:
        try:
            if wanted:
                sock.bind((wanted, 0))
            sock.connect((address, port or 1))
        except OSError as error:
            raise Failure(Status.LOCAL_ERROR, f"no route from this machine: {error.strerror}") from error
        return str(sock.getsockname()[0])


class Channel:
    """`deadline` and `until` are on the monotonic clock."""

    def __init__(self, sock: socket.socket, deadline: float) -> None:
        self.socket = sock
        self.deadline = deadline
        self.opened_at = time.monotonic()
        self._received = 0

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()

    def limit(self, seconds: float | None) -> None:
        """Bring the deadline forward."""
        if seconds is not None:
            self.deadline = min(self.deadline, time.monotonic() + seconds)

    async def connect(self, address: str, port: int) -> None:
        with suppress(BlockingIOError):
            self.socket.connect((address, port))
        await self.connected()

    async def connected(self) -> None:
        await self._ready(self.deadline, write=True)
        if code := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            # Here, EACCES is ICMPv6's "administratively prohibited".
            raise OSError(errno.EHOSTUNREACH if code == errno.EACCES else code, os.strerror(code))
        try:
            self.socket.getpeername()
        except OSError:
            raise TimeoutError from None

    async def send(self, data: bytes) -> None:
        while data:
            try:
                data = data[self.socket.send(data) :]
            except BlockingIOError:
                if self.left_s <= 0:
                    raise TimeoutError from None
                await self._ready(self.deadline, write=True)

    async def receive(self, until: float | None = None) -> bytes:
        """The next bytes, or none at the end of a stream. What arrived while the loop was busy still counts."""
        until = self.deadline if until is None else min(until, self.deadline)
        if self._received > MAX_RECEIVED_BYTES:
            raise WireError(f"more than {MAX_RECEIVED_BYTES} bytes on one connection")
        while time.monotonic() < until:
            await self._ready(until, write=False)
            with suppress(BlockingIOError):
                data = self.socket.recv(65536)
                self._received += max(len(data), 1)
                return data
        raise TimeoutError

    async def ask(
        self,
        question: bytes,
        parse: Callable[[bytes], T],
        before_resend: Callable[[], Awaitable[None]] | None = None,
    ) -> T:
        """Send a datagram up to three times within the deadline. Replies that do not parse are passed over."""
        patience_s = min(self.left_s / _SENDS, 2)
        problem: Exception = TimeoutError()
        for send in range(1, _SENDS + 1):
            if send > 1 and before_resend:
                paused = time.monotonic()
                await before_resend()
                self.deadline += time.monotonic() - paused
            await self.send(question)
            until = None if send == _SENDS else time.monotonic() + patience_s
            with suppress(TimeoutError):
                while True:
                    datagram = await self.receive(until)
                    try:
                        return parse(datagram)
                    except WireError as error:
                        problem = error
        raise problem

    async def hang_up(self, last_words: bytes, patience_s: float) -> None:
        """Close a stream in order. Unread data would turn the close into a reset, which can evict a session."""
        until = time.monotonic() + patience_s
        with suppress(OSError, WireError):
            await self.send(last_words)
            self.socket.shutdown(socket.SHUT_WR)
            while await self.receive(until):
                pass

    async def _ready(self, until: float, *, write: bool) -> None:
        loop, descriptor = asyncio.get_running_loop(), self.socket.fileno()
        woken = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        (loop.add_writer if write else loop.add_reader)(descriptor, wake)
        timer = loop.call_later(max(until - time.monotonic(), 0) + 0.001, wake)
        try:
            await woken
        finally:
            timer.cancel()
            (loop.remove_writer if write else loop.remove_reader)(descriptor)
