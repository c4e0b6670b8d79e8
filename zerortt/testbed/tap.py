"""Watching a connection's frames at the client, and counting its round trips from them."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from zerortt.testbed.devices import CLIENT, DEVICE, receive_stamped, stamp_arrivals
from zerortt.wire.buffer import WireError
from zerortt.wire.tcp import SYN, ipv4_payload, pull_segment

_ALL_PROTOCOLS, _ETHERNET = 3, 14
_SOONEST = 0.9  # of the RTT: no answer can come sooner


class Frame(NamedTuple):
    """One that is not `telling` is a bare acknowledgement or close of TCP's."""

    time: float
    outgoing: bool
    size: int
    telling: bool


def round_trips(frames: Sequence[Frame], rtt_s: float, until: float) -> int:
    """The longest chain of flights up to `until`, in which each could have been caused by the one before.

    What comes in may answer whatever went out an RTT earlier, and what goes out may answer whatever has come in.
    """
    sent: list[tuple[float, int]] = []
    answered = 0
    for frame in sorted(frame for frame in frames if frame.telling and frame.time <= until):
        if frame.outgoing:
            sent.append((frame.time, answered + 1))
        else:
            answered = max([answered, *(flight for time, flight in sent if time <= frame.time - _SOONEST * rtt_s)])
    return answered


class Tap:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        stamp_arrivals(self._socket)
        self._socket.bind((DEVICE, _ALL_PROTOCOLS))
        self._socket.setblocking(False)

    def close(self) -> None:
        self._socket.close()

    def frames(self, port: int) -> list[Frame]:
        """Those since the last call that are to or from one of the client's ports."""
        found = []
        with suppress(BlockingIOError):
            while True:
                data, time = receive_stamped(self._socket)
                packet = data[_ETHERNET:]
                with suppress(WireError):
                    outgoing, payload = packet[12:16] == socket.inet_aton(CLIENT), ipv4_payload(packet)
                    if packet[9] not in (socket.IPPROTO_TCP, socket.IPPROTO_UDP):
                        continue
                    segment = pull_segment(payload) if packet[9] == socket.IPPROTO_TCP else None
                    if int.from_bytes(payload[:2] if outgoing else payload[2:4]) == port:
                        telling = not segment or bool(segment.data or segment.flags & SYN)
                        found.append(Frame(time, outgoing, len(data), telling))
        return found
