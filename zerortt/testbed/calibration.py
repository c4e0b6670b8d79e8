"""Measuring the emulated link's RTT and rates with UDP."""

import socket
import time
from contextlib import suppress
from statistics import median

from zerortt.testbed import devices
from zerortt.testbed.devices import FRAME_BYTES, burst_bytes, receive_stamped, stamp_arrivals
from zerortt.testbed.shapes import Shape

PINGS = 9

_PORT, _HEADERS = 7, 42
_BURST_S, _MIN_FRAMES = 0.3, 20
_TOLERANCE, _TOLERANCE_MS = 0.05, 1


def deviation(shape: Shape, rtt_ms: float | None, down_mbit: float | None, up_mbit: float | None) -> str | None:
    """Describe how the measured link differs from its settings, or return None if it is within tolerance."""
    if rtt_ms is None or abs(rtt_ms - shape.rtt_ms) > max(_TOLERANCE * shape.rtt_ms, _TOLERANCE_MS):
        return f"its RTT is {rtt_ms or float('inf'):.1f} ms, not {shape.rtt_ms:g}"
    for way, wanted, found in (("down", shape.down_mbit, down_mbit), ("up", shape.up_mbit, up_mbit)):
        if wanted and abs((found or 0) - wanted) > _TOLERANCE * wanted:
            return f"it carries {found or 0:.1f} Mbit/s {way}, not {wanted:g}"
    return None


class LinkEnd:
    """One end of the link. `ping` pairs with the other end's `echo`, and `measure_rate` with its `send_burst`."""

    def __init__(self) -> None:
        devices.prepare_namespace()

    def connect(self, address: str, peer: str) -> None:
        """Configure this end's device, once the emulator has created it."""
        self._congestion_control = devices.bring_up(address)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        stamp_arrivals(self._socket)
        self._socket.bind((address, _PORT))
        self._socket.connect((peer, _PORT))

    def limit_rate(self, mbit: float | None) -> None:
        devices.limit_rate(mbit)

    def ping(self, timeout_s: float) -> float | None:
        """Return the median RTT in milliseconds of overlapping pings, less the peer's own delay."""
        rtts: list[float] = []
        for _ in range(PINGS):
            self._socket.send(repr(time.time()).encode())
            time.sleep(0.003)
        self._socket.settimeout(timeout_s)
        with suppress(TimeoutError):
            while len(rtts) < PINGS:
                sent, arrived = receive_stamped(self._socket)
                rtts.append(1000 * (arrived - float(sent)))
        return round(median(rtts), 3) if rtts else None

    def echo(self, timeout_s: float) -> None:
        self._socket.settimeout(timeout_s)
        with suppress(TimeoutError):
            for _ in range(PINGS):
                sent, arrived = receive_stamped(self._socket)
                self._socket.send(repr(float(sent) + time.time() - arrived).encode())

    def send_burst(self, mbit: float) -> None:
        self._socket.settimeout(None)
        payload = bytes(FRAME_BYTES - _HEADERS)
        for _ in range(_frames(mbit)):
            self._socket.send(payload)

    def measure_rate(self, mbit: float, timeout_s: float) -> float | None:
        """Return the rate in Mbit/s at which frames arrive, leaving out the token bucket's first burst."""
        arrivals: list[float] = []
        self._socket.settimeout(timeout_s + 8 * FRAME_BYTES / mbit / 1e6)
        with suppress(TimeoutError):
            while len(arrivals) < _frames(mbit):
                arrivals.append(receive_stamped(self._socket)[1])
        paced = arrivals[burst_bytes(mbit) // FRAME_BYTES + 1 :]
        return round(8 * FRAME_BYTES * (len(paced) - 1) / (paced[-1] - paced[0]) / 1e6, 3) if len(paced) > 2 else None


def _frames(mbit: float) -> int:
    return max(round(mbit * 1e6 / 8 * _BURST_S / FRAME_BYTES), _MIN_FRAMES)
