"""What crosses loopback in the tests' own namespace, as scapy reads it."""

import socket
from contextlib import contextmanager, suppress

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether

from tests.support.isolation import need_namespace
from zerortt.testbed.devices import enlarge_buffer


class Sniffer:
    def __init__(self, sock):
        self._socket = sock

    def take(self, *ports):
        """Return the packets to or from `ports` since the last call."""
        found = []
        with suppress(BlockingIOError):
            while True:
                data, (_, _, kind, *_) = self._socket.recvfrom(70000)
                ends = {int.from_bytes(data[34:36]), int.from_bytes(data[36:38])}
                if (
                    kind != socket.PACKET_OUTGOING
                    and data[12:14] == b"\x08\0"
                    and data[23] in (6, 17)
                    and ends & {*ports}
                ):
                    found.append(Ether(data))
        return found


def payload(packet):
    return bytes(packet[IP].payload.payload)


def syns(packets, flags="S"):
    return [packet[TCP] for packet in packets if TCP in packet and packet[TCP].flags == flags]


def datagrams(packets, *, to=None, of=None):
    return [payload(p) for p in packets if UDP in p and to in (None, p[UDP].dport) and of in (None, p[UDP].sport)]


@contextmanager
def sniffing():
    need_namespace()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as sock:
        enlarge_buffer(sock)
        sock.bind(("lo", 3))
        sock.setblocking(False)
        yield Sniffer(sock)
