"""Reading the kernel's Fast Open cookie for an address, as `ip tcp_metrics` does. Needs no privilege."""

import errno
import os
import socket
import struct
from functools import cache

from zerortt.net.channel import socket_family

_AF_NETLINK, _NETLINK_GENERIC = 16, 16
_ERROR, _CONTROLLER, _GET_FAMILY, _FAMILY_ID, _FAMILY_NAME = 2, 0x10, 3, 1, 2
_GET_METRICS, _COOKIE = 1, 10
_DESTINATION = {socket.AF_INET: 1, socket.AF_INET6: 2}
_SOURCE = {socket.AF_INET: 11, socket.AF_INET6: 12}


def cached_cookie(source: str, address: str) -> bytes | None:
    family = socket_family(address)
    key = {
        _DESTINATION[family]: socket.inet_pton(family, address),
        _SOURCE[family]: socket.inet_pton(family, source),
    }
    try:
        return _request(metrics_family(), _GET_METRICS, key).get(_COOKIE)
    except OSError as error:
        if error.errno == errno.ESRCH:
            return None
        raise


@cache
def metrics_family() -> int:
    reply = _request(_CONTROLLER, _GET_FAMILY, {_FAMILY_NAME: b"tcp_metrics\0"})
    return int(struct.unpack("H", reply[_FAMILY_ID])[0])


def _request(family: int, command: int, attributes: dict[int, bytes]) -> dict[int, bytes]:
    body = struct.pack("BBH", command, 1, 0)
    for kind, value in attributes.items():
        body += struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
    with socket.socket(_AF_NETLINK, socket.SOCK_RAW, _NETLINK_GENERIC) as sock:
        sock.send(struct.pack("IHHII", 16 + len(body), family, 1, 1, 0) + body)
        reply = sock.recv(8192)
    if struct.unpack_from("H", reply, 4)[0] == _ERROR:
        code = -struct.unpack_from("i", reply, 16)[0]
        raise OSError(code, os.strerror(code))
    found, at = {}, 20
    while at + 4 <= len(reply):
        length, kind = struct.unpack_from("HH", reply, at)
        found[kind] = reply[at + 4 : at + length]
        at += max(length + -length % 4, 4)
    return found
