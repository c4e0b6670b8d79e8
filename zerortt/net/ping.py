"""ICMP echoes (RFC 792, RFC 4443), over a ping socket where the system allows one and else a raw one."""

import os
import socket
import struct
import time
from contextlib import suppress

from zerortt.model import Endpoint, Failure, Status
from zerortt.net import clock
from zerortt.net.channel import socket_family
from zerortt.net.dialer import Dialer
from zerortt.wire.tcp import checksum

_PROTOCOLS = {4: socket.IPPROTO_ICMP, 6: socket.IPPROTO_ICMPV6}
_REQUEST, _REPLY = {4: 8, 6: 128}, {4: 0, 6: 129}
_TIMEOUT_S, _TOKEN_BYTES = 2, 16


def ping_socket_kind(address: str) -> socket.SocketKind:
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        with suppress(OSError), socket.socket(socket_family(address), kind, _PROTOCOLS[6 if ":" in address else 4]):
            return kind
    raise Failure(Status.LOCAL_ERROR, "pinging needs root, CAP_NET_RAW, or a group in net.ipv4.ping_group_range")


async def ping(dialer: Dialer, address: str, packets: int) -> list[float]:
    """Ping an address, and return the round-trip times in ms. Each request is paced like a connection."""
    endpoint, times = Endpoint(None, address, 0), []
    family, timeout_s = endpoint.family, min(_TIMEOUT_S, dialer.network.timeout_s)
    async with dialer.dial(endpoint, ping_socket_kind(address), _PROTOCOLS[family]) as channel:
        channel.socket.connect((address, 0))
        for sequence in range(packets):
            if sequence:
                await dialer.wait_turn(endpoint)
            token = os.urandom(_TOKEN_BYTES)
            body = struct.pack("!HH", os.getpid() & 0xFFFF, sequence) + token
            head = bytes([_REQUEST[family], 0])
            sent, channel.deadline = time.monotonic(), clock.now() + timeout_s
            await channel.send(head + checksum(head + b"\0\0" + body) + body)
            with suppress(TimeoutError):
                # A raw socket also shows the IP header, other pings' echoes, and on loopback our own request.
                while not (
                    (data := await channel.receive()).endswith(token) and data[-_TOKEN_BYTES - 8] == _REPLY[family]
                ):
                    pass
                times.append(1000 * (time.monotonic() - sent))
        if not times:
            raise Failure(Status.TIMEOUT, "no echo")
    return times
