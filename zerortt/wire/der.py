"""Splitting ASN.1 into tags and contents (X.690, 8.1), without validating the contents."""

from enum import IntEnum
from typing import NamedTuple

from zerortt.wire.buffer import Reader, WireError


class Tag(IntEnum):
    BOOLEAN = 0x01
    INTEGER = 0x02
    BIT_STRING = 0x03
    OCTET_STRING = 0x04
    OID = 0x06
    UTF8_STRING = 0x0C
    NUMERIC_STRING = 0x12
    PRINTABLE_STRING = 0x13
    TELETEX_STRING = 0x14
    IA5_STRING = 0x16
    VISIBLE_STRING = 0x1A
    SEQUENCE = 0x30
    SET = 0x31


class Element(NamedTuple):
    tag: int
    content: bytes

    @classmethod
    def of(cls, tag: int, *children: "Element") -> "Element":
        return cls(tag, b"".join(child.encode() for child in children))

    def children(self) -> list["Element"]:
        reader, found = Reader(self.content), []
        while reader:
            found.append(_pull(reader))
        return found

    def encode(self) -> bytes:
        size = len(self.content)
        if size < 0x80:
            return bytes([self.tag, size]) + self.content
        width = (size.bit_length() + 7) // 8
        return bytes([self.tag, 0x80 | width]) + size.to_bytes(width) + self.content


def pull_element(data: bytes) -> Element:
    """Decode the first element in `data`."""
    return _pull(Reader(data))


def _pull(reader: Reader) -> Element:
    tag, size = reader.uint(1), reader.uint(1)
    if size == 0x80:
        raise WireError("an ASN.1 element without a length")
    return Element(tag, reader.take(size) if size < 0x80 else reader.vector(size & 0x7F))
