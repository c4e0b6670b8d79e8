"""Rewriting a SYN in its IPv4 packet."""

import socket
import struct
from dataclasses import dataclass, replace

from zerortt.wire.buffer import Reader, WireError
from zerortt.wire.tcp import checksum

COOKIE_BYTES = 16

_END, _NOP, _FAST_OPEN, _EXPERIMENT = 0, 1, 34, 254
_FIXED_BYTES, _MAX_OPTION_BYTES = 20, 40


@dataclass(frozen=True, slots=True)
class Syn:
    """A parsed SYN. `options` are the encoded TCP options other than padding and Fast Open."""

    ip_header: bytes
    tcp_header: bytes
    options: bytes
    cookie: bytes
    data: bytes

    @property
    def source(self) -> tuple[str, int]:
        return socket.inet_ntoa(self.ip_header[12:16]), int.from_bytes(self.tcp_header[:2])

    def bare(self) -> "Syn":
        return replace(self, cookie=b"", data=b"")


def pull_syn(packet: bytes) -> Syn:
    reader = Reader(packet)
    ip_header, tcp_header = reader.take(max(int.from_bytes(packet[:1]) & 15, 5) * 4), reader.take(_FIXED_BYTES)
    listed, options, cookie = Reader(reader.take((tcp_header[12] >> 4) * 4 - _FIXED_BYTES)), b"", b""
    while listed and (kind := listed.uint(1)) != _END:
        value = b"" if kind == _NOP else listed.take(listed.uint(1) - 2)
        if kind == _FAST_OPEN:
            cookie = value
        elif kind not in (_NOP, _EXPERIMENT):
            options += bytes([kind, 2 + len(value)]) + value
    return Syn(ip_header, tcp_header, options, cookie, reader.rest())


def push_syn(syn: Syn) -> bytes:
    options = syn.options + (bytes([_FAST_OPEN, 2 + len(syn.cookie)]) + syn.cookie if syn.cookie else b"")
    options += bytes([_NOP]) * (-len(options) % 4)
    if len(options) > _MAX_OPTION_BYTES:
        raise WireError("the cookie does not fit beside the SYN's other options")
    ip, tcp = bytearray(syn.ip_header), bytearray(syn.tcp_header + options + syn.data)
    tcp[12], tcp[16:18] = (_FIXED_BYTES + len(options)) << 2 | tcp[12] & 15, bytes(2)
    tcp[16:18] = checksum(bytes(ip[12:20] + struct.pack("!HH", socket.IPPROTO_TCP, len(tcp)) + tcp))
    ip[2:4], ip[10:12] = (len(ip) + len(tcp)).to_bytes(2), bytes(2)
    ip[10:12] = checksum(bytes(ip))
    return bytes(ip + tcp)
