"""A non-blocking socket that lives under one deadline, and the status that each way of failing earns."""

import asyncio
import errno
import math
import os
import random
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from zerortt.model import Cause, Failure, Status, family_of
from zerortt.net import clock
from zerortt.wire.buffer import Refusal, WireError

MAX_RECEIVED_BYTES = 2**20

T = TypeVar("T")

_SENDS = 3
_SHORTAGES = (
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOBUFS,
    errno.ENOMEM,
    errno.EADDRINUSE,
    errno.EADDRNOTAVAIL,
    errno.EAGAIN,
)
_SHORTAGE_PATIENCE_S = 30
_NO_WAY_OUT = (errno.ENETDOWN, errno.EPERM)  # EPERM is this machine's firewall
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
    detail = (error.strerror or str(error)).lower()
    if error.errno in _NO_WAY_OUT:
        return Failure(Status.LOCAL_ERROR, detail, Cause.NO_ROUTE)
    return Failure(_REMOTE.get(error.errno or 0, Status.LOCAL_ERROR), detail)


@contextmanager
def failures() -> Iterator[None]:
    try:
        yield
    except (OSError, WireError) as error:
        raise failure_of(error) from error


def socket_family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if family_of(address) == 6 else socket.AF_INET


def socket_address(address: str, port: int) -> tuple[str, int] | tuple[str, int, int, int]:
    """The argument of `connect`. A link-local resolver comes with its interface, as in `fe80::1%eth0`."""
    host, _, zone = address.partition("%")
    return (host, port, 0, int(zone) if zone.isdecimal() else socket.if_nametoindex(zone)) if zone else (host, port)


async def _despite_shortage(call: Callable[..., T], *arguments: object) -> T:
    """Descriptors and ports come free again."""
    give_up = None
    while True:
        try:
            return call(*arguments)
        except OSError as error:
            if error.errno not in _SHORTAGES:
                raise
            if clock.now() > (give_up := give_up or clock.now() + _SHORTAGE_PATIENCE_S):
                detail = f"out of sockets or ports: {os.strerror(error.errno or 0)}"
                raise Failure(Status.LOCAL_ERROR, detail, Cause.OUT_OF_SOCKETS) from error
        await asyncio.sleep(random.uniform(0.02, 0.2))


async def open_socket(address: str, kind: socket.SocketKind, protocol: int = 0) -> socket.socket:
    """A non-blocking socket of the address's family."""
    try:
        sock = await _despite_shortage(socket.socket, socket_family(address), kind, protocol)
    except OSError as error:
        raise Failure(Status.LOCAL_ERROR, f"cannot open a socket: {error.strerror}") from error
    sock.setblocking(False)
    return sock


async def route_source(address: str, port: int, wanted: str | None = None) -> str:
    """The address that packets to `address` leave from. Sends nothing. Having no route is our fault."""
    with await open_socket(address, socket.SOCK_DGRAM) as sock:
        try:
            if wanted:
                await _despite_shortage(_bind, sock, wanted)
            await _despite_shortage(_connect, sock, address, port or 1)
        except OSError as error:
            raise Failure(
                Status.LOCAL_ERROR, f"no route from this machine: {error.strerror}", Cause.NO_ROUTE
            ) from error
        return str(sock.getsockname()[0])


def _bind(sock: socket.socket, address: str) -> None:
    with _address_must_exist():
        sock.bind((address, 0))


def _connect(sock: socket.socket, address: str, port: int) -> None:
    with _address_must_exist():
        sock.connect((address, port))


@contextmanager
def _address_must_exist() -> Iterator[None]:
    """For UDP this error does not mean a lack of ports, so waiting would not help."""
    try:
        yield
    except OSError as error:
        raise OSError(errno.ENETUNREACH, error.strerror) if error.errno == errno.EADDRNOTAVAIL else error from None


class Channel:
    """`deadline` and `until` are on `clock.now`."""

    def __init__(self, sock: socket.socket, deadline: float) -> None:
        self.socket = sock
        self.deadline = deadline
        self.opened_at = time.monotonic()
        self._received = 0
        self._has_received = False
        self._loop = asyncio.get_running_loop()
        self._woken: asyncio.Future[bool] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._listening = False

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, *_: object) -> None:
        """Before the socket is closed. Between reads the loop keeps watching it, which spares six system calls."""
        self._stop_listening()
        if self._timer:
            self._timer.cancel()

    @property
    def has_received(self) -> bool:
        """Whether any bytes came. The end of a stream is none."""
        return self._has_received

    @property
    def left_s(self) -> float:
        return self.deadline - clock.now()

    def limit(self, seconds: float | None) -> None:
        """Bring the deadline forward."""
        if seconds is not None:
            self.deadline = min(self.deadline, clock.now() + seconds)

    async def connect(self, address: str, port: int) -> None:
        with suppress(BlockingIOError):
            await self.with_a_port(self.socket.connect, socket_address(address, port))
        await self.connected()

    async def with_a_port(self, call: Callable[..., T], *arguments: object) -> T:
        """A call that takes a local port. The wait for one is ours, and is added to the deadline."""
        began = clock.now()
        try:
            return await _despite_shortage(call, *arguments)
        finally:
            self.deadline += clock.now() - began

    async def connected(self) -> None:
        while not await self._ready(self.deadline, write=True) and self.left_s > 0:
            pass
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
        while clock.now() < until:
            await self._ready(until, write=False)
            try:
                data = self.socket.recv(65536)
            except BlockingIOError:
                continue
            self._received += len(data) or 1
            self._has_received |= bool(data)
            return data
        raise TimeoutError

    async def ask(
        self,
        question: bytes,
        parse: Callable[[bytes], T],
        before_resend: Callable[[], Awaitable[object]] | None = None,
    ) -> T:
        """Send a datagram up to three times within the deadline. Replies that do not parse are passed over."""
        patience_s = min(self.left_s / _SENDS, 2)
        problem: Exception = TimeoutError()
        for send in range(1, _SENDS + 1):
            if send > 1 and before_resend:
                paused = clock.now()
                await before_resend()
                self.deadline += clock.now() - paused
            await self.send(question)
            until = None if send == _SENDS else clock.now() + patience_s
            with suppress(TimeoutError):
                while True:
                    datagram = await self.receive(until)
                    try:
                        return parse(datagram)
                    except WireError as error:
                        problem = error
        raise problem

    async def close_stream(self, last_words: bytes, patience_s: float) -> None:
        """Close a stream in order. Unread data would turn the close into a reset, which can evict a session."""
        until = clock.now() + patience_s
        with suppress(OSError, WireError):
            await self.send(last_words)
            self.socket.shutdown(socket.SHUT_WR)
            while await self.receive(until):
                pass

    async def _ready(self, until: float, *, write: bool) -> bool:
        """False if it is a timer that rang, which may be that of an earlier wait."""
        loop = self._loop
        self._woken = loop.create_future()
        if write:
            self._stop_listening()
            loop.add_writer(self.socket.fileno(), self._wake, True)
        elif not self._listening:
            self._listening = True
            loop.add_reader(self.socket.fileno(), self._wake, True)
        if until < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = loop.call_later(max(until - clock.now(), 0) + 0.001, self._ring), until
        try:
            return await self._woken
        finally:
            self._woken = None
            if write:
                loop.remove_writer(self.socket.fileno())

    def _ring(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self._wake(False)

    def _wake(self, ready: bool) -> None:
        if self._woken is None:
            self._stop_listening()
        elif not self._woken.done():
            self._woken.set_result(ready)

    def _stop_listening(self) -> None:
        if self._listening:
            self._listening = False
            self._loop.remove_reader(self.socket.fileno())
