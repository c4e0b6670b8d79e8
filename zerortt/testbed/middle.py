"""The middle of the link: netem on a bridge where the kernel has both, and otherwise a delay line of our own."""

import os
import random
import select
import socket
import threading
import time
from collections import deque
from contextlib import suppress

from zerortt.lab.programs import iproute
from zerortt.testbed.devices import DEVICE, enlarge_buffer, prepare_namespace

_SIDES = ("near", "far")
_PACKET, _VNET_HEADER, _ALL_PROTOCOLS = 263, 15, 3
_FRAMES_AT_ONCE = 16


class Middle:
    def __init__(self) -> None:
        prepare_namespace()
        self._line: _DelayLine | None = None

    def join(self, client_pid: int, server_pid: int, seed: int) -> str:
        """Gives the method."""
        for side, pid in zip(_SIDES, (client_pid, server_pid), strict=True):
            iproute("ip", f"link add name {side} type veth peer name {DEVICE} netns {pid}")
            iproute("ip", f"link set dev {side} up")
        has_netem = iproute("tc", "qdisc add dev near root netem", must=False)
        if has_netem and iproute("ip", "link add name span up type bridge mcast_snooping 0", must=False):
            for side in _SIDES:
                iproute("ip", f"link set dev {side} master span")
            return "netem"
        iproute("tc", "qdisc delete dev near root", must=False)
        self._line = _DelayLine(seed)
        threading.Thread(target=self._line.run, daemon=True).start()
        return "delay line"

    def set(self, rtt_ms: float, loss_pct: float) -> None:
        if self._line:
            self._line.delay_s, self._line.loss = rtt_ms / 2000, loss_pct / 100
            return
        for side in _SIDES:
            settings = f"limit 1000000 delay {round(500 * rtt_ms)}us loss {loss_pct:f}%"
            iproute("tc", f"qdisc replace dev {side} root netem {settings}")


class _DelayLine:
    def __init__(self, seed: int) -> None:
        self.delay_s = self.loss = 0.0
        self._chance = random.Random(seed)
        self._ends = [_packet_socket(side) for side in _SIDES]

    def run(self) -> None:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), -10)
        near, far = self._ends
        queue: deque[tuple[float, socket.socket, bytes]] = deque()
        while True:
            for end in select.select(self._ends, [], [], max(queue[0][0] - time.monotonic(), 0) if queue else None)[0]:
                out = far if end is near else near
                with suppress(OSError):
                    for _ in range(_FRAMES_AT_ONCE):
                        frame = end.recv(2048)
                        if not self.loss or self._chance.random() >= self.loss:
                            queue.append((time.monotonic() + self.delay_s, out, frame))
            now = time.monotonic()
            with suppress(OSError):
                while queue and queue[0][0] <= now:
                    _, out, frame = queue.popleft()
                    out.send(frame)


def _packet_socket(device: str) -> socket.socket:
    sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    sock.setsockopt(_PACKET, _VNET_HEADER, 1)  # carries unfinished checksums across
    enlarge_buffer(sock)
    sock.bind((device, _ALL_PROTOCOLS))
    sock.setblocking(False)
    return sock
