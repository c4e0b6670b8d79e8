"""TCP Fast Open through the kernel, which needs no privilege but chooses the cookie itself.

The kernel caches one cookie per pair of addresses, for all ports and beyond the end of a scan. It requests a cookie if
it has none and presents it otherwise, so the server's reaction is read from TCP_INFO and from the change in the cache.
"""

import errno
import os
import socket
import struct
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from zerortt.model import Endpoint, Failure, Status
from zerortt.net.channel import socket_family
from zerortt.net.dialer import Dialer, Syn
from zerortt.wire.tcp import PROMPT_S, FastOpen, SynAnswer

_MSG_FASTOPEN, _TCP_INFO = 0x20000000, 11
_TCP_INFO_FIELDS = struct.Struct("5xBxB92xI")  # options, the byte with fastopen_client_fail, total_retrans
_SYN_DATA = 0x20
_CLIENT_ENABLED = 0x1

_AF_NETLINK, _NETLINK_GENERIC = 16, 16
_ERROR, _CONTROLLER, _GET_FAMILY, _FAMILY_ID, _FAMILY_NAME = 2, 0x10, 3, 1, 2
_GET_METRICS, _COOKIE = 1, 10
_DESTINATION = {socket.AF_INET: 1, socket.AF_INET6: 2}
_SOURCE = {socket.AF_INET: 11, socket.AF_INET6: 12}


def fastopen_sysctl() -> int:
    try:
        return int(Path("/proc/sys/net/ipv4/tcp_fastopen").read_text())
    except OSError:
        return 0


def kernel_problem() -> str | None:
    """Return why the kernel's Fast Open cannot be used here, or None."""
    if sys.platform != "linux":
        return "the kernel's TFO needs Linux"
    if not fastopen_sysctl() & _CLIENT_ENABLED:
        return "the kernel's TFO needs net.ipv4.tcp_fastopen=1"
    try:
        metrics_family()
    except OSError:
        return "this kernel does not show its TFO cookies (tcp_metrics)"
    return None


async def kernel_syn(dialer: Dialer, endpoint: Endpoint, option: FastOpen, data: bytes) -> SynAnswer:
    """Connect with Fast Open. A cookie in `option` must be the one that the kernel holds."""
    async with dialer.dial(endpoint, socket.SOCK_STREAM) as channel:
        before = cached_cookie(dialer.source, endpoint.address)
        if option.cookie and option.cookie != before:
            raise Failure(Status.LOCAL_ERROR, "the kernel holds another cookie; choosing one needs raw sockets")
        started, sent = time.monotonic(), 0
        with suppress(BlockingIOError):
            sent = await channel.with_local_port(
                channel.socket.sendto, data, _MSG_FASTOPEN, (endpoint.address, endpoint.port)
            )
        await channel.connected()
        elapsed_s, dialer.connections[-1].syn = time.monotonic() - started, Syn.ACCEPTED
        info = channel.socket.getsockopt(socket.IPPROTO_TCP, _TCP_INFO, _TCP_INFO_FIELDS.size)
        after = cached_cookie(dialer.source, endpoint.address)
        await channel.close_stream(data[sent:] if sent else b"", timeout_s=1)
        options, bits, retransmissions = _TCP_INFO_FIELDS.unpack(info)
        accepted, client_fail = bool(options & _SYN_DATA), bits >> 1 & 3
        cookie = after if accepted or after != before else None
        if not (cookie or client_fail):
            raise Failure(Status.LOCAL_ERROR, "the kernel did not try TFO; its blackhole detection may have tripped")
        # Declined SYN data is itself retransmitted, so there only fastopen_client_fail tells of a lost SYN.
        lost = client_fail == 3 if sent else retransmissions > 0
        return SynAnswer(FastOpen(cookie) if cookie else None, sent > 0, accepted, elapsed_s < PROMPT_S and not lost)


def cached_cookie(source: str, address: str) -> bytes | None:
    """Read the kernel's cookie for an address over netlink, as `ip tcp_metrics` does."""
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
