"""What the TLS mechanisms share: driving a sans-IO client over a channel."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from zerortt.model import Endpoint, Failure, Status
from zerortt.net.channel import Channel
from zerortt.net.line import Line
from zerortt.wire.http import Exchange, Http1, Http2, Request
from zerortt.wire.tls.codes import Alert, AlertCode

CLOSE_PATIENCE_S = 1.0

_ALPN_OFFERS = (("http/1.1",), ("h2",))

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class TlsFacts:
    version: str | None = None
    cipher: str | None = None
    group: str | None = None
    alpn: str | None = None
    handshake_ms: float | None = None
    chain: tuple[bytes, ...] = ()
    signature_valid: bool | None = None
    certificate_requested: bool = False
    hello_retry: bool = False
    resumed: bool = False
    http_status: int | None = None
    alt_svc: str | None = None


class SansIo(Protocol):
    established: bool
    peer_closed: bool

    def receive(self, data: bytes) -> None: ...

    def take_output(self) -> bytes: ...

    def close(self) -> None: ...


async def handshake(channel: Channel, client: SansIo, over: Callable[[], bool] = lambda: False) -> float:
    """Run until the client is established or `over`, and give the milliseconds that it took."""
    started = time.monotonic()
    while not (client.established or over()):
        if client.peer_closed:
            raise Failure(Status.RESET, "closed in mid-handshake")
        await channel.send(client.take_output())
        if not (data := await channel.receive()):
            raise Failure(Status.RESET, "closed in mid-handshake")
        client.receive(data)
    return round((time.monotonic() - started) * 1000, 3)


async def close(channel: Channel, client: SansIo) -> None:
    """Some servers forget a session whose connection ends without Finished and close_notify."""
    client.close()
    await channel.hang_up(client.take_output(), CLOSE_PATIENCE_S)


def alert_in(failure: Failure | None) -> int | None:
    cause = failure.__cause__ if failure else None
    return cause.code if isinstance(cause, Alert) else None


async def with_any_alpn(attempt: Callable[[Sequence[str]], Awaitable[T]]) -> T:
    """HTTP/1.1 costs the least. A server that insists on HTTP/2 gets a second connection."""
    for offer in _ALPN_OFFERS[:-1]:
        try:
            return await attempt(offer)
        except Failure as failure:
            if alert_in(failure) != AlertCode.NO_APPLICATION_PROTOCOL:
                raise
    return await attempt(_ALPN_OFFERS[-1])


def alpn_for(chosen: str | None) -> Sequence[str]:
    """What to offer again. Early data is tied to the protocol of its ticket (RFC 8446, 4.2.10)."""
    return (chosen,) if chosen else _ALPN_OFFERS[0]


def new_exchange(line: Line, endpoint: Endpoint, alpn: str | None) -> Exchange:
    request = Request(endpoint.authority, line.network.user_agent)
    return Http2(request) if alpn == "h2" else Http1(request)
