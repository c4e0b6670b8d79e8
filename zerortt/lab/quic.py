"""An embedded QUIC server whose tokens and tickets last as long as its settings say."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from aioquic import tls
from aioquic.h3.connection import ErrorCode, H3Connection
from aioquic.h3.events import HeadersReceived
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.packet import (
    QuicErrorCode,
    QuicFrameType,
    QuicHeader,
    QuicPacketType,
    encode_quic_retry,
    encode_quic_version_negotiation,
)

from zerortt.lab.certificates import Identity
from zerortt.lab.hosts import LabHost
from zerortt.lab.responders import Site
from zerortt.lab.tokens import AddressValidator
from zerortt.model import Peer
from zerortt.wire.buffer import vector
from zerortt.wire.quic.adapter import IssuingServer
from zerortt.wire.quic.packets import CONNECTION_ID_BYTES, headers_in
from zerortt.wire.quic.versions import MIN_DATAGRAM, V1, V2
from zerortt.wire.tls.codes import AlertCode

_GOOGLE = [int.from_bytes(b"Q046"), int.from_bytes(b"Q050"), 0xFF00001D]
_ODD_FIELDS = {"upgrade": [("upgrade", "h2,h2c")], "trailing-space": [("server", "lab ")], None: []}
_ON_HALF_A_HELLO = {
    "resets": QuicErrorCode.PROTOCOL_VIOLATION,
    "alerts": QuicErrorCode.CRYPTO_ERROR + AlertCode.DECODE_ERROR,
    "hangs": QuicErrorCode.NO_ERROR,  # never sent
}


def retry_packet(header: QuicHeader, token: bytes) -> bytes:
    source = os.urandom(CONNECTION_ID_BYTES)
    return encode_quic_retry(header.version or V1, source, header.source_cid, header.destination_cid, token)


class QuicServer:
    """An HTTP/3 or DoQ server.

    `on_connection` is called with each connection's peer, the token presented and the token to be issued. It returns
    the site to serve on that connection.
    """

    def __init__(
        self,
        host: LabHost,
        identity: Identity,
        site: Site,
        alpn: Sequence[str] = (),
        on_connection: Callable[[Peer, bytes, bytes], Site] | None = None,
        validator: AddressValidator | None = None,
    ) -> None:
        self._on_connection = on_connection
        self._host = host
        self._site = site
        self._versions = {"v1": [V1], "v2": [V2], "google": _GOOGLE}.get(host.quic_versions, [V1, V2, *_GOOGLE])
        self._configuration = QuicConfiguration(
            is_client=False,
            alpn_protocols=list(alpn) or ["doq" if site.resolve else "h3"],
            certificate=identity.certificate,
            private_key=identity.key,
            supported_versions=[version for version in self._versions if version in (V1, V2)],
            idle_timeout=10,
        )
        self._validator = validator or AddressValidator(host)
        self._tickets: dict[bytes, tls.SessionTicket] = {}
        self._sessions: dict[bytes, _Session] = {}
        self._retried: set[str] = set()

    async def __call__(self, data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
        if not (header := next(headers_in(data), None)):
            return
        session = self._sessions.get(header.destination_cid)
        if not session and len(data) >= MIN_DATAGRAM and header.version:
            if header.version not in self._configuration.supported_versions:
                offer = encode_quic_version_negotiation(header.destination_cid, header.source_cid, self._versions)
                transport.sendto(offer, peer)
            elif header.packet_type == QuicPacketType.INITIAL:
                session = self._admit(header, peer, transport)
        if session:
            session.receive(data, peer)

    def repeat_tokens(self) -> None:
        """Send NEW_TOKEN again on every connection: Chromium keeps a token only if it comes after a ticket."""
        for session in set(self._sessions.values()):
            session.repeat_token()

    def close_sessions(self) -> None:
        for session in set(self._sessions.values()):
            session.close()

    def _admit(self, header: QuicHeader, peer: Peer, transport: asyncio.DatagramTransport) -> "_Session | None":
        host, validator, address = self._host, self._validator, peer[0]
        original = validator.original_id(header.token, address)
        validated = bool(original) or validator.honours(header.token, address)
        if not validated and self._wants_retry(address):
            self._retried.add(address)
            transport.sendto(retry_packet(header, validator.retry_token(header.destination_cid, address)), peer)
            return None
        token = validator.new_token(header.token, address)
        quic = IssuingServer(
            parameters=validator.parameters,
            frames=partial(validator.frames, token, address),
            hint_s=host.hint_s,
            early_data=host.early_data != "off",
            validated=validated or host.amplifies,
            on_ticket=self._remember if host.tickets else None,
            configuration=self._configuration,
            original_destination_connection_id=original or header.destination_cid,
            retry_source_connection_id=header.destination_cid if original else None,
            session_ticket_fetcher=self._redeem,
        )
        site = self._on_connection(peer, header.token, token) if self._on_connection else self._site
        session = _Session(host, quic, site, transport, self._sessions, partial(validator.note_finished, header.token))
        self._sessions[header.destination_cid] = self._sessions[quic.host_cid] = session
        return session

    def _wants_retry(self, address: str) -> bool:
        if self._host.retries_once:
            return address not in self._retried
        unfinished = (session for session in self._sessions.values() if not session.established)
        return self._host.quic == "retry" and len(set(unfinished)) >= self._host.retry_from

    def _remember(self, ticket: tls.SessionTicket) -> None:
        until = ticket.not_valid_before + timedelta(seconds=self._host.honoured_s or self._host.hint_s)
        declined = self._host.early_data == "declined"
        early_data = None if declined else ticket.max_early_data_size
        self._tickets[ticket.ticket] = replace(ticket, not_valid_after=until, max_early_data_size=early_data)

    def _redeem(self, label: bytes) -> tls.SessionTicket | None:
        return self._tickets.pop(label, None) if self._host.single_use else self._tickets.get(label)


@dataclass(eq=False)
class _Session:
    """One connection. `routes` is the server's table of sessions by connection ID."""

    host: LabHost
    quic: IssuingServer
    site: Site
    transport: asyncio.DatagramTransport
    routes: dict[bytes, "_Session"]
    on_finished: Callable[[], None]
    established: bool = False
    _http: H3Connection | None = None
    _timer: asyncio.TimerHandle | None = None

    def receive(self, data: bytes, peer: Peer) -> None:
        self.quic.receive_datagram(data, peer, time.monotonic())
        if self.host.large_hello != "works" and self.quic.has_half_a_hello:
            self.quic.close(_ON_HALF_A_HELLO[self.host.large_hello], QuicFrameType.CRYPTO)
            if self.host.large_hello == "hangs":
                self.quic.datagrams_to_send(time.monotonic())
        self._advance()

    def repeat_token(self) -> None:
        self.quic.repeat_token()
        self._advance()

    def close(self) -> None:
        self.quic.close(ErrorCode.H3_NO_ERROR)
        self._advance()

    def _on_timer(self) -> None:
        self.quic.handle_timer(time.monotonic())
        self._advance()

    def _advance(self) -> None:
        while event := self.quic.next_event():
            # A request may share its datagram with the client's CONNECTION_CLOSE.
            with suppress(Exception):
                self._on_event(event)
        for datagram, peer in self.quic.datagrams_to_send(time.monotonic()):
            self.transport.sendto(datagram, peer)
        if self._timer:
            self._timer.cancel()
        if (due := self.quic.get_timer()) is not None:
            self._timer = asyncio.get_running_loop().call_later(max(due - time.monotonic(), 0.001), self._on_timer)

    def _on_event(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.ConnectionIdIssued):
            self.routes[event.connection_id] = self
        elif isinstance(event, events.ConnectionTerminated):
            for route in [route for route, session in self.routes.items() if session is self]:
                del self.routes[route]
        elif isinstance(event, events.HandshakeCompleted):
            self.established = True
            self.on_finished()
        elif isinstance(event, events.ProtocolNegotiated) and event.alpn_protocol == "h3":
            self._http = H3Connection(self.quic)
        elif self._http:
            for request in self._http.handle_event(event):
                if isinstance(request, HeadersReceived):
                    self._answer(self._http, request)
        elif isinstance(event, events.StreamDataReceived) and event.data and self.site.resolve:
            self.quic.send_stream_data(event.stream_id, vector(self.site.resolve(event.data[2:]), 2), end_stream=True)

    def _answer(self, http: H3Connection, request: HeadersReceived) -> None:
        fields = dict(request.headers)
        status, headers, body = self.site.answer(fields[b":path"].decode("latin-1"))
        headers = [*headers, *_ODD_FIELDS[self.host.http3_quirk]]
        head = [(b":status", b"%d" % status), *((name.encode(), value.encode()) for name, value in headers)]
        body = b"" if fields[b":method"] == b"HEAD" else body
        http.send_headers(request.stream_id, head, end_stream=not body)
        if body:
            http.send_data(request.stream_id, body, end_stream=True)
