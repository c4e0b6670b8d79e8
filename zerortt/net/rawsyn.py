"""TCP Fast Open over raw sockets, so that we choose the cookie. Needs Linux and CAP_NET_RAW.

A connection whose SYN data was accepted stays in the server's Fast Open queue until its handshake completes. A reset
leaves it there, and a full queue switches Fast Open off for everyone. So every handshake is completed and closed, and a
listener that drops all packets holds our port, to keep the kernel from sending a reset.
"""

import asyncio
import ctypes
import errno
import secrets
import socket
import struct
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from zerortt.model import Endpoint, Failure, Status
from zerortt.net import clock
from zerortt.net.channel import Channel, open_socket
from zerortt.net.dialer import Dialer, Syn
from zerortt.wire import tcp
from zerortt.wire.buffer import WireError
from zerortt.wire.tcp import ACK, FIN, RST, SYN, FastOpen, Segment, SynAnswer

_SO_ATTACH_FILTER = 26
_MIN_TTL = {4: (socket.IPPROTO_IP, 21), 6: (socket.IPPROTO_IPV6, 73)}
_RECEIVE_ERRORS = {4: (socket.IPPROTO_IP, 11), 6: (socket.IPPROTO_IPV6, 25)}
_CLOSE_S = 1.5

Instruction = tuple[int, int, int, int]
_ACCEPT, _DROP = (0x06, 0, 0, 0xFFFF), (0x06, 0, 0, 0)


def raw_problem() -> str | None:
    """Return why raw SYNs cannot be sent here, or None."""
    if sys.platform != "linux":
        return "raw SYNs need Linux"
    try:
        socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP).close()
    except OSError:
        return "raw SYNs need root or CAP_NET_RAW"
    return None


async def raw_syn(dialer: Dialer, endpoint: Endpoint, option: FastOpen, data: bytes) -> SynAnswer:
    """Send a SYN with the option, and with `data` if the option holds a cookie."""
    data = data if option.cookie else b""
    async with dialer.dial(endpoint, socket.SOCK_RAW, socket.IPPROTO_TCP) as channel:
        with await open_socket(endpoint.address, socket.SOCK_STREAM) as listener:
            port = await _hold_port(channel, listener, dialer.source, endpoint.family)
            dialer.connections[-1].source_port = port
            answer = await _Flow(channel, dialer.source, port, endpoint).run(option, data)
            dialer.connections[-1].syn = Syn.ACCEPTED
            return answer


@lru_cache(maxsize=4)
def _compiled(program: tuple[Instruction, ...]) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))


def _attach(sock: socket.socket, program: Sequence[Instruction]) -> None:
    code = _compiled(tuple(program))
    sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)))


async def _hold_port(channel: Channel, listener: socket.socket, source: str, family: int) -> int:
    """Listen on a free port but drop its packets, by a minimum TTL and, if privileges allow, by a filter."""
    listener.setsockopt(*_MIN_TTL[family], 255)
    with suppress(PermissionError):
        _attach(listener, [_DROP])
    await channel.with_local_port(listener.bind, (source, 0))
    listener.listen(0)
    return int(listener.getsockname()[1])


class _Flow:
    """One TCP connection over a raw socket, from the SYN to the close."""

    def __init__(self, channel: Channel, source: str, port: int, endpoint: Endpoint) -> None:
        self._channel = channel
        self._ports = port, endpoint.port
        self._ipv4 = endpoint.family == 4
        family = channel.socket.family
        self._addresses = socket.inet_pton(family, source), socket.inet_pton(family, endpoint.address)
        self._first_seq = secrets.randbits(32)
        # IPv4 raw sockets see the IP header, IPv6 ones do not.
        load_port = [(0xB1, 0, 0, 0), (0x48, 0, 0, 2)] if self._ipv4 else [(0x28, 0, 0, 2)]
        _attach(channel.socket, [*load_port, (0x15, 0, 1, port), _ACCEPT, _DROP])
        channel.socket.connect((endpoint.address, 0))
        channel.socket.setsockopt(*_RECEIVE_ERRORS[endpoint.family], 1)

    async def run(self, option: FastOpen, data: bytes) -> SynAnswer:
        def answers_syn(segment: Segment) -> bool:
            return bool(segment.flags & ACK and segment.flags & (SYN | RST)) and self._acked(segment) <= len(data)

        started, wait_s, reply = time.monotonic(), 1.0, None
        try:
            while reply is None:
                self._send(SYN, self._first_seq, 0, option, data)
                reply = await self._next(answers_syn, clock.now() + wait_s)
                if reply is None and self._channel.left_s <= 0:
                    raise TimeoutError
                wait_s *= 2
        except asyncio.CancelledError:
            # Even an interrupted scan does not leave its SYN data in the queue.
            if data and (reply := await self._next(answers_syn, clock.now() + 1)):
                self._send(ACK | FIN, reply.ack, reply.seq + 1)
            raise
        if reply.flags & RST:
            raise Failure(Status.REFUSED, "connection refused")
        prompt = time.monotonic() - started < tcp.PROMPT_S
        await self._close(reply)
        issued = reply.fast_open if reply.fast_open and reply.fast_open.has_cookie else None
        accepted = self._acked(reply) > 0
        return SynAnswer(issued or (option if accepted else None), bool(data), accepted, prompt)

    def _acked(self, segment: Segment) -> int:
        """Return how many bytes of data a segment acknowledges."""
        return (segment.ack - self._first_seq - 1) % 2**32

    async def _close(self, syn_ack: Segment) -> None:
        """Complete the handshake, send FIN, and acknowledge everything up to the server's FIN."""
        seq, expected = syn_ack.ack, syn_ack.seq + 1 + len(syn_ack.data)
        self._channel.limit(_CLOSE_S)
        fin_acked = False
        with suppress(OSError, WireError, Failure):
            self._send(ACK, seq, expected)
            self._send(ACK | FIN, seq, expected)
            while self._channel.left_s > 0:
                segment = await self._next(lambda _: True, clock.now() + _CLOSE_S / 3)
                if segment and segment.flags & RST:
                    return
                fin_acked |= bool(segment and segment.ack == (seq + 1) % 2**32)
                in_order = segment is not None and segment.seq == expected % 2**32
                if segment and in_order and (segment.data or segment.flags & FIN):
                    expected += len(segment.data) + (segment.flags & FIN)
                    self._send(ACK, seq + 1, expected)
                    if segment.flags & FIN:
                        return
                elif not fin_acked and (segment is None or segment.flags & SYN):
                    self._send(ACK | FIN, seq, expected)

    def _send(self, flags: int, seq: int, ack: int, option: FastOpen | None = None, data: bytes = b"") -> None:
        segment = Segment(*self._ports, seq, ack, flags, option, data)
        while True:
            try:
                self._channel.socket.send(tcp.push_segment(segment, *self._addresses))
            except OSError:
                if not self._is_foreign_error():
                    raise
            else:
                return

    def _is_foreign_error(self) -> bool:
        """Return whether the queued ICMP errors all concern other ports. A raw socket gets all for its address."""
        quoted = []
        with suppress(BlockingIOError):
            while True:
                quoted.append(self._channel.socket.recv(4, socket.MSG_ERRQUEUE))
        return bool(quoted) and struct.pack("!HH", *self._ports) not in quoted

    async def _next(self, wanted: Callable[[Segment], bool], until: float) -> Segment | None:
        while True:
            try:
                packet = await self._channel.receive(until)
            except TimeoutError:
                return None
            except OSError as error:
                if self._is_foreign_error():
                    continue
                if error.errno == errno.EACCES:
                    raise Failure(Status.UNREACHABLE, "administratively prohibited") from error
                raise
            with suppress(WireError):
                segment = tcp.pull_segment(tcp.ipv4_payload(packet) if self._ipv4 else packet)
                if (segment.port, segment.source_port) == self._ports and wanted(segment):
                    return segment
