"""TCP Fast Open by the kernel, which needs no privilege but chooses the cookie itself.

The kernel keeps one cookie per pair of addresses, whatever the port and beyond the end of a scan. It asks
for one if it has none and presents it otherwise, so what the server did is read from TCP_INFO and from
how the cache changed.
"""

import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

from zerortt.model import Endpoint, Failure, Status
from zerortt.net.cookiecache import cached_cookie, metrics_family
from zerortt.net.dialer import Dialer
from zerortt.net.syn import PROMPT_S, SynAnswer
from zerortt.wire.tcp import FastOpen

_MSG_FASTOPEN, _TCP_INFO = 0x20000000, 11
_TCP_INFO_FIELDS = struct.Struct("5xBxB92xI")  # options, the byte with fastopen_client_fail, total_retrans
_SYN_DATA = 0x20
_CLIENT_ENABLED = 0x1


def fastopen_sysctl() -> int:
    try:
        return int(Path("/proc/sys/net/ipv4/tcp_fastopen").read_text())
    except OSError:
        return 0


def kernel_problem() -> str | None:
    """Why the kernel's Fast Open cannot be used here, or None."""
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
            sent = await channel.with_a_port(
                channel.socket.sendto, data, _MSG_FASTOPEN, (endpoint.address, endpoint.port)
            )
        await channel.connected()
        elapsed_s, dialer.connections[-1].tcp_answered = time.monotonic() - started, True
        info = channel.socket.getsockopt(socket.IPPROTO_TCP, _TCP_INFO, _TCP_INFO_FIELDS.size)
        after = cached_cookie(dialer.source, endpoint.address)
        await channel.hang_up(data[sent:] if sent else b"", patience_s=1)
        options, bits, retransmissions = _TCP_INFO_FIELDS.unpack(info)
        accepted, client_fail = bool(options & _SYN_DATA), bits >> 1 & 3
        cookie = after if accepted or after != before else None
        if not (cookie or client_fail):
            raise Failure(Status.LOCAL_ERROR, "the kernel did not try TFO; its blackhole detection may have tripped")
        # Declined SYN data is itself retransmitted, so there only fastopen_client_fail tells of a lost SYN.
        lost = client_fail == 3 if sent else retransmissions > 0
        return SynAnswer(FastOpen(cookie) if cookie else None, sent > 0, accepted, elapsed_s < PROMPT_S and not lost)
