"""The only file that touches aioquic's private attributes. Its minor version is pinned for that reason."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from aioquic import tls
from aioquic.buffer import Buffer
from aioquic.h3.connection import H3Connection, H3Stream
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ConnectionTerminated
from aioquic.quic.packet import QuicFrameType
from aioquic.quic.packet_builder import QuicPacketBuilder

UNLIMITED_EARLY_DATA = 0xFFFFFFFF  # RFC 9001, 4.6.1


class _KeyExchanges(dict[int, tls.KeyExchange]):
    """Notes the group that is looked up for the server's share."""

    used: int | None = None

    def __getitem__(self, group: int) -> tls.KeyExchange:
        self.used = group
        return super().__getitem__(group)


class ObservedClient(QuicConnection):
    """A client that shows what aioquic keeps to itself. It sends key shares for the first two `groups`."""

    def __init__(self, groups: Sequence[int], **arguments: Any) -> None:
        super().__init__(**arguments)
        self.hints_s: list[int] = []
        self._groups = list(groups)

    @property
    def group(self) -> int:
        """After a HelloRetryRequest, aioquic keeps only the exchange that was asked for."""
        return getattr(self.tls._key_exchanges, "used", None) or next(iter(self.tls._key_exchanges))

    @property
    def version(self) -> int:
        return int(self._version or 0)

    @property
    def confirmed(self) -> bool:
        return self._handshake_confirmed

    @property
    def ending(self) -> ConnectionTerminated | None:
        """Known at once, where the public event comes only after the draining period."""
        return self._close_event

    @property
    def ended_by_us(self) -> bool:
        return self._close_pending

    @property
    def certificate_requested(self) -> bool:
        return self.tls._certificate_request is not None

    @property
    def offers_early_data(self) -> bool:
        return self.tls._early_data_offered

    def _initialize(self, peer_cid: bytes) -> None:
        super()._initialize(peer_cid)
        self.tls._supported_groups = self._groups
        self.tls._key_exchanges = _KeyExchanges()
        build = self.tls._build_session_ticket

        def note_hint(new_session_ticket: tls.NewSessionTicket, other_extensions: Any) -> tls.SessionTicket:
            self.hints_s.append(new_session_ticket.ticket_lifetime)  # aioquic cuts it to seven days
            return build(new_session_ticket, other_extensions)

        self.tls._build_session_ticket = note_hint  # type: ignore[method-assign]


class HeadClient(H3Connection):
    """The answer to HEAD has a content-length and no content (RFC 9114, 4.1.2), which aioquic takes for an error."""

    def _check_content_length(self, stream: H3Stream) -> None:
        pass


class IssuingServer(QuicConnection):
    """A server that sends NEW_TOKEN, and tickets with a hint of our choice. Stock aioquic does neither.

    A client whose token has `validated` its address is not held to the amplification limit.
    """

    def __init__(
        self,
        *,
        token: bytes,
        hint_s: int,
        early_data: bool,
        validated: bool,
        on_ticket: Callable[[tls.SessionTicket], None] | None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self._new_token = token
        self._validated = validated
        self._hint_s = hint_s
        self._early_data = UNLIMITED_EARLY_DATA if early_data else None
        self._on_ticket = on_ticket

    def _initialize(self, peer_cid: bytes) -> None:
        super()._initialize(peer_cid)
        self._network_paths[0].is_validated |= self._validated
        finish = self.tls._server_handle_finished

        def finish_and_issue(input_buf: Buffer, output_buf: Buffer) -> None:
            finish(input_buf, output_buf)
            if self._on_ticket:
                ticket = tls.NewSessionTicket(self._hint_s, 0, b"", os.urandom(32), self._early_data)
                tls.push_new_session_ticket(output_buf, ticket)
                self._on_ticket(self.tls._build_session_ticket(ticket, self.tls.handshake_extensions))

        self.tls._server_handle_finished = finish_and_issue  # type: ignore[method-assign]

    def repeat_token(self) -> None:
        self._handshake_done_pending |= self._handshake_complete

    def _write_handshake_done_frame(self, builder: QuicPacketBuilder) -> None:
        if self._new_token:
            frame = builder.start_frame(QuicFrameType.NEW_TOKEN, capacity=3 + len(self._new_token))
            frame.push_uint_var(len(self._new_token))
            frame.push_bytes(self._new_token)
        super()._write_handshake_done_frame(builder)
