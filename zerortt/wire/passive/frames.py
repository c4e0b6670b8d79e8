"""Extracting the TCP segment or UDP datagram from a captured frame."""

from typing import NamedTuple

from zerortt.wire.buffer import Reader, WireError

TCP, UDP = 6, 17

# By tcpdump.org's link types: where the EtherType is and where its payload begins, or else where IP does.
_ETHERTYPE_AT = {1: (12, 14), 113: (14, 16), 276: (0, 20)}
_IP_AT = {0: 4, 108: 4, 12: 0, 14: 0, 101: 0, 228: 0, 229: 0}
_PPP = 9
_IP, _VLANS, _PPPOE, _MPLS = (0x0800, 0x86DD), (0x8100, 0x88A8, 0x9100), 0x8864, 0x8847
_PPP_IP = (0x21, 0x57)
_EXTENSIONS, _FRAGMENT = (0, 43, 60), 44

LINK_TYPES = {*_ETHERTYPE_AT, *_IP_AT, _PPP}


class Packet(NamedTuple):
    """An IP packet. Addresses are packed, `payload` starts at the transport header, and `is_whole` is false if cut."""

    protocol: int
    source: bytes
    destination: bytes
    payload: bytes
    is_whole: bool


def pull_packet(link_type: int, frame: bytes) -> Packet | None:
    """Decode a frame. Return None if it is neither TCP nor UDP, or is a later fragment."""
    try:
        packet = _pull_ip(data) if (data := _ip_in(link_type, frame)) else None
    except WireError:
        return None
    return packet if packet and packet.protocol in (TCP, UDP) and len(packet.payload) >= 8 else None


def _ip_in(link_type: int, frame: bytes) -> bytes:
    if link_type in _IP_AT:
        return frame[_IP_AT[link_type] :]
    if link_type == _PPP:
        return _ip_in_ppp(frame.removeprefix(b"\xff\x03"))
    at, start = _ETHERTYPE_AT[link_type]
    kind = int.from_bytes(frame[at : at + 2])
    while kind in _VLANS:
        kind, start = int.from_bytes(frame[start + 2 : start + 4]), start + 4
    if kind == _PPPOE:
        return _ip_in_ppp(frame[start + 6 :])
    if kind == _MPLS:
        reader = Reader(frame[start:])
        while not reader.uint(4) & 0x100:
            pass
        return reader.rest()
    return frame[start:] if kind in _IP else b""


def _ip_in_ppp(data: bytes) -> bytes:
    data = data.removeprefix(b"\0")
    return data[1:] if data and data[0] in _PPP_IP else b""


def _pull_ip(data: bytes) -> Packet | None:
    """Decode an IP packet. A length of 0, which segmentation offload causes, means the whole frame."""
    if data[0] >> 4 == 4 and len(data) >= 20:
        end, fragment = int.from_bytes(data[2:4]) or len(data), int.from_bytes(data[6:8])
        is_whole = end <= len(data) and not fragment & 0x2000
        payload = data[(data[0] & 15) * 4 : end]
        return None if fragment & 0x1FFF else Packet(data[9], data[12:16], data[16:20], payload, is_whole)
    if data[0] >> 4 != 6 or len(data) < 40:
        return None
    end = 40 + (int.from_bytes(data[4:6]) or len(data) - 40)
    protocol, rest, is_whole = data[6], Reader(data[40:end]), end <= len(data)
    while protocol in (*_EXTENSIONS, _FRAGMENT):
        is_fragment, protocol, length = protocol == _FRAGMENT, rest.uint(1), rest.uint(1)
        body = rest.take(6 if is_fragment else 8 * length + 6)
        if is_fragment and int.from_bytes(body[:2]) >> 3:
            return None
        is_whole &= not (is_fragment and body[1] & 1)
    return Packet(protocol, data[8:24], data[24:40], rest.rest(), is_whole)
