"""Version negotiation (RFC 8999, 6), which every QUIC version shares."""

from collections.abc import Iterable

from zerortt.wire.buffer import Reader, WireError, uint, vector

V1, V2 = 0x00000001, 0x6B3343CF
MIN_DATAGRAM = 1200  # servers ignore smaller ones (RFC 9000, 14.1)

_NAMES = {V1: "v1", V2: "v2", 0x709A50C4: "v2-draft"}
_RESERVED = 0x1A2A3A4A  # no server may speak it (RFC 9000, 15)


def push_version_probe(destination_id: bytes, source_id: bytes) -> bytes:
    header = b"\xc0" + uint(_RESERVED, 4) + vector(destination_id, 1) + vector(source_id, 1)
    return header.ljust(MIN_DATAGRAM, b"\0")


def pull_versions(datagram: bytes, source_id: bytes) -> tuple[int, ...]:
    """Return the versions in the answer to a probe sent from `source_id`, without the reserved ones."""
    reader = Reader(datagram)
    if not reader.uint(1) & 0x80 or reader.uint(4) or reader.vector(1) != source_id:
        raise WireError("not a QUIC version negotiation")
    reader.vector(1)
    return without_reserved(reader.uints(4))


def without_reserved(versions: Iterable[int]) -> tuple[int, ...]:
    return tuple(version for version in versions if version & 0x0F0F0F0F != 0x0A0A0A0A)


def is_google(version: int) -> bool:
    """Return whether a version is Google QUIC, with its own handshake (Q) or with TLS (T)."""
    text = uint(version, 4)
    return text[:1] in (b"Q", b"T") and text[1:].isdigit()


def version_name(version: int) -> str:
    if version in _NAMES:
        return _NAMES[version]
    if version >> 8 == 0xFF0000:
        return f"draft-{version & 0xFF:02d}"
    return uint(version, 4).decode() if is_google(version) else f"0x{version:08x}"
