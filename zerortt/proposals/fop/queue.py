"""Passing chosen SYNs through this process, with netfilter's queue. Without this process they are dropped.

A user namespace may not change a queued packet, so each is dropped and its replacement sent through a raw socket.
"""

import select
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from zerortt.errors import InputError, RunError
from zerortt.lab.programs import run_tool
from zerortt.proposals.fop.syns import Syn, pull_syn, push_syn
from zerortt.wire.buffer import WireError

NO_COOKIE = 34  # TCP_FASTOPEN_NO_COOKIE

# linux/netfilter/nfnetlink_queue.h
_NETFILTER, _REQUEST, _WANT_ACK = 12, 1, 4
_PACKET, _VERDICT, _CONFIG = 0x300, 0x301, 0x302
_COMMAND, _PARAMETERS, _BIND, _COPY_ALL = 1, 2, 1, 2
_PACKET_HEADER, _VERDICT_HEADER, _PAYLOAD, _DROP = 1, 2, 10, 0
_NUMBERS = range(0x5A00, 0x5B00)


class SynQueue:
    """Rewrites the SYNs `arriving_at` an address and port, or else those sent by sockets marked with `number`."""

    def __init__(self, rewrite: Callable[[Syn], Syn], arriving_at: tuple[str, int] | None = None) -> None:
        if sys.platform != "linux":
            raise InputError("TCP FOP needs Linux")
        self._rewrite = rewrite
        with ExitStack() as opened:
            self._socket = opened.enter_context(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER))
            self.number = self._bind()
            self._raw = opened.enter_context(socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW))
            match = f"OUTPUT -p tcp -m mark --mark {self.number}"
            if arriving_at:
                self._raw.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, self.number)
                towards = "" if arriving_at[0] == "0.0.0.0" else f"-d {arriving_at[0]}"
                match = f"INPUT {towards} -p tcp --dport {arriving_at[1]} -m mark ! --mark {self.number}"
            rule = f"{match} -m tcp --syn -j NFQUEUE --queue-num {self.number}"
            run_tool("iptables", f"-I {rule}")
            opened.callback(run_tool, "iptables", f"-D {rule}", must=False)
            stop, self._stopped = map(opened.enter_context, socket.socketpair())
            (thread := threading.Thread(target=self._work, name="zerortt SYN queue", daemon=True)).start()
            opened.callback(thread.join)
            opened.callback(stop.close)
            self.close = opened.pop_all().close

    def _bind(self) -> int:
        settings = {_COMMAND: struct.pack("!BxH", _BIND, 0), _PARAMETERS: struct.pack("!IB", 0xFFFF, _COPY_ALL)}
        for number in _NUMBERS:
            self._socket.send(_message(_CONFIG, _WANT_ACK, number, settings))
            if self._socket.recv(4096)[16:20] == bytes(4):
                return number
        raise RunError("TCP FOP needs netfilter's queue and the right to use it: run it as root, or in zerortt lab")

    def _work(self) -> None:
        while self._stopped not in select.select([self._socket, self._stopped], [], [])[0]:
            with suppress(OSError):  # ENOBUFS: the kernel had to drop packets.
                message = self._socket.recv(2**17)
                if struct.unpack_from("H", message, 4)[0] == _PACKET:
                    self._replace(dict(_attributes(message[20:])))

    def _replace(self, packet: dict[int, bytes]) -> None:
        verdict = {_VERDICT_HEADER: _DROP.to_bytes(4) + packet[_PACKET_HEADER][:4]}
        self._socket.send(_message(_VERDICT, 0, self.number, verdict))
        with suppress(WireError):
            changed = push_syn(self._rewrite(pull_syn(packet[_PAYLOAD])))
            self._raw.sendto(changed, (socket.inet_ntoa(changed[16:20]), 0))


def _message(kind: int, flags: int, queue: int, attributes: dict[int, bytes]) -> bytes:
    body = struct.pack("!xxH", queue) + b"".join(
        struct.pack("HH", 4 + len(value), key) + value + bytes(-len(value) % 4) for key, value in attributes.items()
    )
    return struct.pack("IHH8x", 16 + len(body), kind, _REQUEST | flags) + body


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    while len(data) >= 4:
        size, key = struct.unpack_from("HH", data)
        yield key, data[4:size]
        data = data[size + -size % 4 :]
