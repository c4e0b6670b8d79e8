"""Passing chosen SYNs through this process, with netfilter's queue. Without this process they are dropped."""

import select
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from zerortt.errors import InputError, RunError
from zerortt.lab.programs import configure
from zerortt.proposals.fop.syns import Syn, pull_syn, push_syn
from zerortt.wire.buffer import WireError

NO_COOKIE = 34  # TCP_FASTOPEN_NO_COOKIE

# linux/netfilter/nfnetlink_queue.h
_NETFILTER, _REQUEST, _WANT_ACK = 12, 1, 4
_PACKET, _VERDICT, _CONFIG = 0x300, 0x301, 0x302
_COMMAND, _PARAMETERS, _BIND, _COPY_ALL = 1, 2, 1, 2
_PACKET_HEADER, _VERDICT_HEADER, _PAYLOAD = 1, 2, 10
_DROP, _ACCEPT = 0, 1
_NUMBERS = range(0x5A00, 0x5B00)


class SynQueue:
    """`match` gets the queue's number, and gives further conditions in iptables' words."""

    def __init__(self, chain: str, match: Callable[[int], str], rewrite: Callable[[Syn], Syn]) -> None:
        if sys.platform != "linux":
            raise InputError("TCP FOP needs Linux")
        self._rewrite = rewrite
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER)
        try:
            self.number = self._bind()
            self._rule = f"{chain} -p tcp --syn {match(self.number)} -j NFQUEUE --queue-num {self.number}"
            configure("iptables", f"-I {self._rule}")
        except BaseException:
            self._socket.close()
            raise
        self._stop, self._stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._work, name="zerortt SYN queue", daemon=True)
        self._thread.start()

    def close(self) -> None:
        configure("iptables", f"-D {self._rule}", must=False)
        self._stop.close()
        self._thread.join()
        self._stopped.close()
        self._socket.close()

    def _bind(self) -> int:
        settings = {_COMMAND: struct.pack("!BxH", _BIND, 0), _PARAMETERS: struct.pack("!IB", 0xFFFF, _COPY_ALL)}
        for number in _NUMBERS:
            self._socket.send(_message(_CONFIG, _WANT_ACK, number, settings))
            if self._socket.recv(4096)[16:20] == bytes(4):
                return number
        raise RunError("TCP FOP needs netfilter's queue and the right to use it: run it as root, or in zerortt lab")

    def _work(self) -> None:
        while self._stopped not in select.select([self._socket, self._stopped], [], [])[0]:
            with suppress(OSError):  # The kernel says so when it had to drop some.
                message = self._socket.recv(2**17)
                if struct.unpack_from("H", message, 4)[0] == _PACKET:
                    self._judge(dict(_attributes(message[20:])))

    def _judge(self, packet: dict[int, bytes]) -> None:
        try:
            verdict, changed = _ACCEPT, {_PAYLOAD: push_syn(self._rewrite(pull_syn(packet[_PAYLOAD])))}
        except WireError:
            verdict, changed = _DROP, {}
        header = {_VERDICT_HEADER: verdict.to_bytes(4) + packet[_PACKET_HEADER][:4]}
        self._socket.send(_message(_VERDICT, 0, self.number, header | changed))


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
