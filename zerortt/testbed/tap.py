"""Capturing frames at the client, to count round trips and to see what an eavesdropper can link."""

import socket
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from zerortt.testbed.devices import CLIENT, DEVICE, receive_stamped, stamp_arrivals
from zerortt.wire.passive.flows import Flows
from zerortt.wire.passive.frames import TCP, UDP, Packet, pull_packet
from zerortt.wire.passive.observed import SeenCredential
from zerortt.wire.tcp import SYN, pull_segment

_ALL_PROTOCOLS, _ETHERNET = 3, 1
_EARLIEST_ANSWER = 0.9  # of the RTT: no answer can come sooner


class Captured(NamedTuple):
    time: float
    size: int
    packet: Packet


class Frame(NamedTuple):
    """A frame of the measured connection. `in_flight` is false for a bare TCP acknowledgement or close."""

    time: float
    outgoing: bool
    size: int
    in_flight: bool


def round_trips(frames: Sequence[Frame], rtt_s: float, until: float) -> int:
    """Count the longest chain of flights up to `until` in which each could have been caused by the one before.

    An incoming frame may answer anything sent an RTT earlier, and an outgoing one anything already received.
    """
    sent: list[tuple[float, int]] = []
    answered = 0
    for frame in sorted(frame for frame in frames if frame.in_flight and frame.time <= until):
        if frame.outgoing:
            sent.append((frame.time, answered + 1))
        else:
            answered = max(
                [answered, *(flight for time, flight in sent if time <= frame.time - _EARLIEST_ANSWER * rtt_s)]
            )
    return answered


class Tap:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        stamp_arrivals(self._socket)
        self._socket.bind((DEVICE, _ALL_PROTOCOLS))
        self._socket.setblocking(False)

    def close(self) -> None:
        self._socket.close()

    def take(self) -> list[Captured]:
        """Return the TCP and UDP packets captured since the last call."""
        found = []
        with suppress(BlockingIOError):
            while True:
                data, time = receive_stamped(self._socket)
                if packet := pull_packet(_ETHERNET, data):
                    found.append(Captured(time, len(data), packet))
        return found


def own_frames(captured: Sequence[Captured]) -> list[Frame]:
    """Return the frames of connections opened during the capture, without stragglers of earlier ones."""
    found, opened = [], set()
    for time, size, packet in captured:
        outgoing = packet.source == socket.inet_aton(CLIENT)
        segment = pull_segment(packet.payload) if packet.protocol == TCP else None
        end = packet.protocol, packet.payload[:2] if outgoing else packet.payload[2:4]
        if outgoing and (not segment or segment.flags & SYN):
            opened.add(end)
        if end in opened:
            found.append(Frame(time, outgoing, size, not segment or bool(segment.data or segment.flags & SYN)))
    return found


_PACKETS_KEPT, _DNS_PORT = 300, (53).to_bytes(2)


class Observer:
    """An eavesdropper on the client's link, who remembers one stack's connections."""

    def __init__(self) -> None:
        self._flows = Flows()
        self._known: set[bytes] = set()
        self._earlier: deque[bytes] = deque(maxlen=_PACKETS_KEPT)

    def links(self, captured: Sequence[Captured]) -> tuple[str, ...]:
        """Return the mechanisms whose credentials the client presents here and that were visible earlier.

        Earlier packets are also searched byte for byte, which finds a token that came in plain DNS.
        """
        seen = (seen for time, _, packet in captured for _, seen in self._flows.feed(packet, time))
        credentials = [each for each in seen if isinstance(each, SeenCredential)]
        linked = {
            each.mechanism
            for each in credentials
            if not each.issued and (each.value in self._known or any(each.value in data for data in self._earlier))
        }
        self._known.update(each.value for each in credentials)
        self._earlier.extend(packet.payload for _, _, packet in captured)
        return tuple(sorted(linked))


def queries(captured: Sequence[Captured]) -> int:
    return sum(packet.protocol == UDP and packet.payload[2:4] == _DNS_PORT for _, _, packet in captured)
