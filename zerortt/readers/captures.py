"""Reading the frames of a pcap or pcapng file."""

import struct
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from zerortt.errors import InputError
from zerortt.readers.text import Text

MAX_BLOCK_BYTES = 2**24

_PCAP = {0xA1B2C3D4: 1e-6, 0xA1B23C4D: 1e-9}
_SECTION, _BYTE_ORDER = b"\n\r\r\n", 0x1A2B3C4D
_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_RESOLUTION, _OFFSET = 9, 14


class Frame(NamedTuple):
    link_type: int
    time: float
    data: bytes


def read_frames(text: Text, note: Callable[[str], None]) -> Iterator[Frame]:
    """Yield a capture's frames. A file that is cut short or damaged is read up to there, and `note` is told."""
    count = 0
    with text.binary() as file:
        try:
            for frame in _frames(file, text.label):
                count += 1
                yield frame
        except (EOFError, struct.error, IndexError):
            note(f"{text.label} is cut short or damaged after {count:,} packets, and was read up to there")


def _frames(file: IO[bytes], label: str) -> Iterator[Frame]:
    magic = file.read(4)
    if magic == _SECTION:
        return _pcapng(file)
    for order in "<>":
        if len(magic) == 4 and (unit_s := _PCAP.get(struct.unpack(f"{order}I", magic)[0])):
            return _pcap(file, order, unit_s)
    problem = "is neither pcap nor pcapng: convert it with editcap -F pcapng" if magic else "is empty"
    raise InputError(f"{label} {problem}")


def _take(file: IO[bytes], size: int) -> bytes:
    if not 0 <= size <= MAX_BLOCK_BYTES or len(data := file.read(size)) < size:
        raise EOFError
    return data


def _pcap(file: IO[bytes], order: str, unit_s: float) -> Iterator[Frame]:
    link_type, record = struct.unpack(f"{order}16xI", _take(file, 20))[0] & 0xFFFF, struct.Struct(f"{order}4I")
    while head := file.read(record.size):
        seconds, fraction, size, _ = record.unpack(head)
        yield Frame(link_type, seconds + fraction * unit_s, _take(file, size))


def _pcapng(file: IO[bytes]) -> Iterator[Frame]:
    """Yield the frames of a pcapng file. A simple packet block has no time, and gets that of the packet before."""
    kind, order, time = _SECTION, "<", 0.0
    interfaces: list[tuple[int, float, int]] = []
    while kind:
        head = _take(file, 8)
        if kind == _SECTION:
            order, interfaces = "<" if struct.unpack("<4xI", head)[0] == _BYTE_ORDER else ">", []
        number, size = struct.unpack(f"{order}II", kind + head[:4])
        block = head[4:] + _take(file, size - 12)
        if block[-4:] != head[:4]:
            raise EOFError
        if number == _INTERFACE:
            interfaces.append(_interface(block[:-4], order))
        elif number in (_PACKET, _OLD_PACKET):
            at, high, low, length = struct.unpack_from(order + ("4I" if number == _PACKET else "H2x3I"), block)
            link_type, unit_s, offset_s = interfaces[at]
            if not 0 <= (time := offset_s + (high << 32 | low) * unit_s) < 2**33:
                raise EOFError
            yield Frame(link_type, time, block[20 : 20 + length])
        elif number == _SIMPLE_PACKET:
            yield Frame(interfaces[0][0], time, block[4:-4][: struct.unpack_from(f"{order}I", block)[0]])
        kind = file.read(4)


def _interface(block: bytes, order: str) -> tuple[int, float, int]:
    """Return the link type, time unit and time offset in an interface description block."""
    unit_s, offset_s, at = 1e-6, 0, 8
    while at < len(block):
        code, length = struct.unpack_from(f"{order}HH", block, at)
        if code == _RESOLUTION:
            unit_s = (2.0 if block[at + 4] & 0x80 else 10.0) ** -(block[at + 4] & 0x7F)
        elif code == _OFFSET:
            (offset_s,) = struct.unpack_from(f"{order}q", block, at + 4)
        at += 4 + length + -length % 4
    return struct.unpack_from(f"{order}H", block)[0], unit_s, offset_s
