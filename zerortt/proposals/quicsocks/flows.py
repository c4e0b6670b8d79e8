"""The proxy's UDP flows. Only a QUIC Initial opens a flow, and only that flow's server can answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from zerortt.lab.embedded import open_datagrams
from zerortt.model import Failure, Peer
from zerortt.proposals.quicsocks import socks
from zerortt.proposals.quicsocks.retry import RetryAnswerer, initial_in
from zerortt.wire.quic.packets import headers_in

Admit = Callable[[str], Awaitable[str]]

_log = logging.getLogger(__name__)
_IDLE_S = 120  # RFC 4787, REQ-5
_MAX_FLOWS, _MAX_WAITING, _MAX_HANDSHAKES = 512, 16, 16


class Flows:
    """The table of flows. A flow ends when its client is idle, or is the longest idle in a full table."""

    def __init__(self, admit: Admit) -> None:
        self._admit = admit
        self._flows: dict[tuple[asyncio.DatagramTransport, Peer, Peer], tuple[_Flow, asyncio.TimerHandle]] = {}

    def from_client(self, relay: asyncio.DatagramTransport, sender: Peer, target: Peer, payload: bytes) -> None:
        end = partial(self._end, key := (relay, sender, target))
        if key in self._flows:
            flow, timer = self._flows.pop(key)
            timer.cancel()
        elif target[1] and initial_in(payload):
            flow = _Flow(target, self._admit, lambda data: relay.sendto(data, sender), end)
        else:
            return
        self._flows[key] = flow, asyncio.get_running_loop().call_later(_IDLE_S, end)
        flow.from_client(payload)
        if len(self._flows) > _MAX_FLOWS:
            self._end(next(iter(self._flows)))

    def close_all_of(self, relay: asyncio.DatagramTransport) -> None:
        for key in [key for key in self._flows if key[0] is relay]:
            self._end(key)

    def _end(self, key: tuple[asyncio.DatagramTransport, Peer, Peer]) -> None:
        flow, timer = self._flows.pop(key)
        timer.cancel()
        flow.close()


class _Flow:
    """The QUIC connections from one client socket to one server, relayed through a connected socket."""

    def __init__(
        self, target: Peer, admit: Admit, to_client: Callable[[bytes], None], give_up: Callable[[], None]
    ) -> None:
        self._server, self._to_client = target, to_client
        self._responders: dict[bytes, RetryAnswerer] = {}  # by the client's connection ID
        self._waiting: list[bytes] = []
        self._upstream: asyncio.DatagramTransport | None = None
        self._opening = asyncio.create_task(self._open(admit, give_up))

    def from_client(self, payload: bytes) -> None:
        """Relay a datagram. Each new connection is told the server's address in an empty datagram."""
        if not self._upstream:
            self._waiting = [*self._waiting, payload][:_MAX_WAITING]
            return
        if not (header := initial_in(payload)):
            self._to_server([payload])
            return
        responder = self._responders.pop(header.source_cid, None)
        if not responder or not responder.knows(header.destination_cid):
            responder = RetryAnswerer(header)
            self._to_client(socks.push_datagram(self._server, b""))
        self._responders[header.source_cid] = responder
        if len(self._responders) > _MAX_HANDSHAKES:
            del self._responders[next(iter(self._responders))]
        self._to_server(responder.from_client(payload))

    def close(self) -> None:
        self._opening.cancel()
        if self._upstream:
            self._upstream.close()

    async def _open(self, admit: Admit, give_up: Callable[[], None]) -> None:
        """Resolve and check the target. On failure, tell the client by an empty datagram with port 0."""
        try:
            self._server = await admit(self._server[0]), self._server[1]
            self._upstream = await open_datagrams(self._from_server, remote_addr=self._server)
        except (OSError, Failure) as error:
            _log.warning("not relaying to %r: %s", self._server[0], getattr(error, "detail", error))
            self._to_client(socks.push_datagram(("0.0.0.0", 0), b""))
            give_up()
            return
        while self._waiting:
            self.from_client(self._waiting.pop(0))

    def _from_server(self, datagram: bytes, _: Peer) -> None:
        """Relay a datagram, even a Retry: the server's transport parameters authenticate it (RFC 9000, 7.3)."""
        header = next(headers_in(datagram), None)
        responder = header and self._responders.get(header.destination_cid)
        if datagram and (answers := responder.from_server(datagram) if responder else []) is not None:
            self._to_server(answers)
            self._to_client(socks.push_datagram(self._server, datagram))

    def _to_server(self, datagrams: list[bytes]) -> None:
        for datagram in datagrams:
            if self._upstream:
                self._upstream.sendto(datagram)
