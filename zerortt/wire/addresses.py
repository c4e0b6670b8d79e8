"""Encoding A and AAAA queries and decoding simple answers, at a tenth of dnspython's cost."""

import ipaddress
import struct
from typing import NamedTuple

from zerortt.wire.dns import MAX_ALIASES, UDP_PAYLOAD

_HEADER, _RECORD = struct.Struct("!6H"), struct.Struct("!HHIH")
_TYPES, _LENGTHS, _CNAME, _OPT, _IN = {4: 1, 6: 28}, {1: 4, 28: 16}, 5, 41, 1
_EDNS = b"\0" + _RECORD.pack(_OPT, UDP_PAYLOAD, 0, 0)
_RECURSE, _RESPONSE, _NXDOMAIN = 0x0100, 0x8000, 3
_MUST_MATCH = 0xFA0F  # QR, the opcode, TC and the response code
_PLAIN = b"abcdefghijklmnopqrstuvwxyz0123456789-_"


class Addresses(NamedTuple):
    """A decoded answer. `names` is the queried name followed by its aliases. `exists` is false for NXDOMAIN."""

    names: tuple[str, ...]
    addresses: list[str]
    exists: bool = True


def push_question(name: str, family: int) -> bytes:
    """Encode the question section. The name must be valid and in lower case."""
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return labels + struct.pack("!BHH", 0, _TYPES[family], _IN)


def push_query(number: int, question: bytes) -> bytes:
    return _HEADER.pack(number, _RECURSE, 1, 0, 0, 1) + question + _EDNS


def answers(data: bytes, question: bytes) -> bool:
    """Return whether `data` is a response to the question. An error response may omit the question."""
    if len(data) < _HEADER.size or not data[2] & 0x80:
        return False
    return data[12 : 12 + len(question)].lower() == question or (data[4:6] == b"\0\0" and bool(data[3] & 15))


def pull_addresses(data: bytes, question: bytes) -> Addresses | None:
    """Decode a response. Return None unless it is a complete chain of aliases to addresses, or has no answers."""
    try:
        return _pull(data, question)
    except (IndexError, ValueError, struct.error):
        return None


def _pull(data: bytes, question: bytes) -> Addresses | None:
    _, flags, questions, count, *others = _HEADER.unpack_from(data)
    if flags & _MUST_MATCH not in (_RESPONSE, _RESPONSE | _NXDOMAIN) or questions != 1:
        return None
    (name, _), wanted = _name(data, 12), int.from_bytes(question[-4:-2])
    names, addresses, at = [name], dict[str, None](), 12 + len(question)
    for number in range(count + sum(others)):
        owner, at = _name(data, at)
        kind, klass, ttl, length = _RECORD.unpack_from(data, at)
        start, at = at + _RECORD.size, at + _RECORD.size + length
        if number >= count:
            if kind == _OPT and ttl >> 24:  # the upper bits of the response code
                return None
        elif owner != names[-1] or klass != _IN:
            return None
        elif kind == wanted and length == _LENGTHS[kind]:
            packed = data[start:at]
            addresses["{}.{}.{}.{}".format(*packed) if length == 4 else str(ipaddress.IPv6Address(packed))] = None
        elif kind == _CNAME and not addresses and len(names) <= MAX_ALIASES:
            alias, end = _name(data, start)
            if alias in names or end != at or not alias:
                return None
            names.append(alias)
        else:
            return None
    if at != len(data) or (count and (not addresses or flags & _NXDOMAIN)):
        return None
    return Addresses(tuple(names), list(addresses), not flags & _NXDOMAIN)


def _name(data: bytes, at: int) -> tuple[str, int]:
    """Decode a name, and return it with its end offset. Pointers must lead backwards, which rules out loops."""
    labels, end, limit = [], None, at
    while length := data[at]:
        if length >= 0xC0:
            end, at = end or at + 2, (length & 0x3F) << 8 | data[at + 1]
            if at >= limit:
                raise ValueError
            limit = at
        else:
            label, at = data[at + 1 : at + 1 + length].lower(), at + 1 + length
            if length > 63 or label.strip(_PLAIN):
                raise ValueError
            labels.append(label)
    if len(name := b".".join(labels)) > 253:
        raise ValueError
    return name.decode(), end or at + 1
