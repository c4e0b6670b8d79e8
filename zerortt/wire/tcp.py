"""TCP segments (RFC 9293) with the Fast Open option (RFC 7413)."""

import struct
from dataclasses import dataclass

from zerortt.wire.buffer import Reader, WireError

FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
# A SYN or SYN-ACK is first sent again after one second (RFC 6298), and Linux's copies drop the option.
PROMPT_S = 0.9

_HEADER = struct.Struct("!HHIIBBHHH")
_END, _NOP, _MSS, _FAST_OPEN, _EXPERIMENT = 0, 1, 2, 34, 254
_FAST_OPEN_MAGIC = b"\xf9\x89"
_OUR_MSS = 1220  # fits the smallest IPv6 path


@dataclass(frozen=True, slots=True)
class FastOpen:
    """The Fast Open option. An empty cookie is a request for a cookie."""

    cookie: bytes = b""
    experimental: bool = False

    @property
    def has_cookie(self) -> bool:
        # RFC 7413, 4.1.1: a cookie of any other length is ignored.
        return 4 <= len(self.cookie) <= 16 and len(self.cookie) % 2 == 0


@dataclass(frozen=True, slots=True)
class Segment:
    source_port: int
    port: int
    seq: int
    ack: int
    flags: int
    fast_open: FastOpen | None = None
    data: bytes = b""


def push_segment(segment: Segment, source: bytes, destination: bytes) -> bytes:
    """Encode a segment with its checksum. The addresses are packed, and may be of either family."""
    options = struct.pack("!BBH", _MSS, 4, _OUR_MSS) if segment.flags & SYN else b""
    if option := segment.fast_open:
        kind, magic = (_EXPERIMENT, _FAST_OPEN_MAGIC) if option.experimental else (_FAST_OPEN, b"")
        options += bytes([kind, 2 + len(magic) + len(option.cookie)]) + magic + option.cookie
    options += bytes([_NOP]) * (-len(options) % 4)
    header = _HEADER.pack(
        segment.source_port,
        segment.port,
        segment.seq % 2**32,
        segment.ack % 2**32,
        (_HEADER.size + len(options)) << 2,
        segment.flags,
        65535,
        0,
        0,
    )
    body = header + options + segment.data
    # Both families' pseudo-headers have the same sum.
    return body[:16] + checksum(source + destination + struct.pack("!HH", 6, len(body)) + body) + body[18:]


def checksum(data: bytes) -> bytes:
    """Return the Internet checksum (RFC 1071). One modulo computes it, since 2**16 is 1 modulo 0xFFFF."""
    return (-int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


def pull_segment(data: bytes) -> Segment:
    reader = Reader(data)
    source_port, port, seq, ack, offset, flags, *_ = _HEADER.unpack(reader.take(_HEADER.size))
    fast_open = _pull_fast_open(Reader(reader.take((offset >> 4) * 4 - _HEADER.size)))
    return Segment(source_port, port, seq, ack, flags, fast_open, reader.rest())


def ipv4_payload(packet: bytes) -> bytes:
    reader = Reader(packet)
    reader.take((reader.uint(1) & 0x0F) * 4 - 1)
    return reader.rest()


def _pull_fast_open(options: Reader) -> FastOpen | None:
    try:
        while options and (kind := options.uint(1)) != _END:
            if kind == _NOP:
                continue
            value = options.take(options.uint(1) - 2)
            if kind == _FAST_OPEN:
                return FastOpen(value)
            if kind == _EXPERIMENT and value.startswith(_FAST_OPEN_MAGIC):
                return FastOpen(value[2:], experimental=True)
    except WireError:
        # Kernels stop at a malformed option and keep the segment, so a real client sees no cookie either.
        return None
    return None


@dataclass(frozen=True, slots=True)
class SynAnswer:
    """A server's reaction to a SYN with the Fast Open option.

    `cookie` is the cookie that it issued or accepted. `prompt` means that it answered before any retransmission.
    """

    cookie: FastOpen | None
    data_sent: bool
    data_accepted: bool
    prompt: bool
