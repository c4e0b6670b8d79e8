"""The link emulator: netem on a bridge where the kernel has both, and otherwise a delay line of our own."""

import os
import random
import select
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from zerortt.lab.programs import run_tool
from zerortt.testbed.devices import CLIENT, DEVICE, HALFWAY, HARDWARE, SERVER, enlarge_buffer, prepare_namespace

_PORTS = {"near": CLIENT, "far": SERVER, "hub": HALFWAY}
_DESTINATION = slice(10, 16)  # behind the header that PACKET_VNET_HDR puts in front
_PACKET, _VNET_HEADER, _ALL_PROTOCOLS = 263, 15, 3
_STATISTICS = 6
_FRAMES_AT_ONCE = 16


class LinkEmulator:
    def __init__(self) -> None:
        prepare_namespace()
        self._line: _DelayLine | None = None

    def join(self, pids: Sequence[int], seed: int) -> str:
        """Connect the namespaces of client, server and any halfway node, and return the method of delay.

        Only frames towards client or server are delayed, so each is half an RTT from the halfway node.
        """
        ports = dict(zip(_PORTS, pids, strict=False))
        for port, pid in ports.items():
            run_tool("ip", f"link add name {port} type veth peer name {DEVICE} netns {pid}")
            run_tool("ip", f"link set dev {port} up")
        has_netem = run_tool("tc", "qdisc add dev near root netem", must=False)
        if has_netem and run_tool("ip", "link add name span up type bridge mcast_snooping 0", must=False):
            for port in ports:
                run_tool("ip", f"link set dev {port} master span")
            return "netem"
        run_tool("tc", "qdisc delete dev near root", must=False)
        self._line = _DelayLine(list(ports), seed)
        threading.Thread(target=self._line.run, daemon=True).start()
        return "delay line"

    def take_drops(self) -> int:
        """Return how many frames the delay line has lost by accident since the last call."""
        return self._line.take_drops() if self._line else 0

    def set(self, rtt_ms: float, loss_pct: float) -> None:
        if self._line:
            self._line.delay_s, self._line.loss = rtt_ms / 2000, loss_pct / 100
            return
        for side in ("near", "far"):
            settings = f"limit 1000000 delay {round(500 * rtt_ms)}us loss {loss_pct:f}%"
            run_tool("tc", f"qdisc replace dev {side} root netem {settings}")


class _DelayLine:
    def __init__(self, ports: Sequence[str], seed: int) -> None:
        self.delay_s = self.loss = 0.0
        self._chance = random.Random(seed)
        self._towards = {_hardware(_PORTS[port]): _packet_socket(port) for port in ports}

    def take_drops(self) -> int:
        """Read the kernel's drop counters, which resets them."""
        counters = (end.getsockopt(_PACKET, _STATISTICS, 8) for end in self._towards.values())
        return sum(int.from_bytes(received_and_dropped[4:], sys.byteorder) for received_and_dropped in counters)

    def run(self) -> None:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), -10)
        ends, hub = list(self._towards.values()), self._towards.get(_hardware(HALFWAY))
        queue: deque[tuple[float, socket.socket, bytes]] = deque()
        while True:
            for end in select.select(ends, [], [], max(queue[0][0] - time.monotonic(), 0) if queue else None)[0]:
                with suppress(OSError, KeyError):
                    for _ in range(_FRAMES_AT_ONCE):
                        frame = end.recv(2048)
                        if (out := self._towards[frame[_DESTINATION]]) is hub:
                            out.send(frame)
                        elif not self.loss or self._chance.random() >= self.loss:
                            queue.append((time.monotonic() + self.delay_s, out, frame))
            now = time.monotonic()
            with suppress(OSError):
                while queue and queue[0][0] <= now:
                    _, out, frame = queue.popleft()
                    out.send(frame)


def _hardware(address: str) -> bytes:
    return bytes.fromhex(HARDWARE[address].replace(":", ""))


def _packet_socket(device: str) -> socket.socket:
    sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    sock.setsockopt(_PACKET, _VNET_HEADER, 1)  # carries unfinished checksums across
    enlarge_buffer(sock)
    sock.bind((device, _ALL_PROTOCOLS))
    sock.setblocking(False)
    return sock
