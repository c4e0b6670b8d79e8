"""The part of SOCKS 5 (RFC 1928) that UDP ASSOCIATE without authentication needs."""

import ipaddress

from zerortt.model import Peer
from zerortt.readers.names import is_address
from zerortt.wire.buffer import Reader, WireError, uint, vector

VERSION, NO_AUTHENTICATION, NO_METHOD, ASSOCIATE = 5, 0, 0xFF, 3
SUCCEEDED, FAILED, NOT_ALLOWED, NO_SUCH_COMMAND = 0, 1, 2, 7

_IPV4, _NAME, _IPV6 = 1, 3, 4


def push_peer(peer: Peer) -> bytes:
    if not is_address(peer[0]):
        return uint(_NAME, 1) + vector(peer[0].encode("ascii"), 1) + uint(peer[1], 2)
    address = ipaddress.ip_address(peer[0])
    return uint(_IPV4 if address.version == 4 else _IPV6, 1) + address.packed + uint(peer[1], 2)


def peer_bytes(start: bytes) -> int:
    """Return the length of an encoded address and port, given their first two bytes."""
    if start[0] not in (_IPV4, _NAME, _IPV6):
        raise WireError("an unknown kind of address")
    return 3 + {_IPV4: 4, _IPV6: 16, _NAME: 1 + start[1]}[start[0]]


def pull_peer(reader: Reader) -> Peer:
    start = reader.take(2)
    whole = start + reader.take(peer_bytes(start) - 2)
    if start[0] == _NAME and not whole[2:-2].isascii():
        raise WireError("a name that is not ASCII")
    host = whole[2:-2].decode() if start[0] == _NAME else str(ipaddress.ip_address(whole[1:-2]))
    return host, int.from_bytes(whole[-2:])


def push_message(code: int, peer: Peer) -> bytes:
    """Encode a request or a reply."""
    return bytes([VERSION, code, 0]) + push_peer(peer)


def push_datagram(peer: Peer, payload: bytes) -> bytes:
    return bytes(3) + push_peer(peer) + payload


def pull_datagram(datagram: bytes) -> tuple[Peer, bytes]:
    reader = Reader(datagram)
    if reader.take(3) != bytes(3):
        raise WireError("a fragment")
    return pull_peer(reader), reader.rest()
