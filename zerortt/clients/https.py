"""HTTPS over our own TLS 1.3, with the server authenticated before it gets a request."""

import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from zerortt.clients.stream import Download, Mark, TcpRequest, ignore_event, tcp_socket
from zerortt.model import Peer
from zerortt.wire.buffer import WireError
from zerortt.wire.certificates import Certificate, Roots, describe
from zerortt.wire.exchange import Request
from zerortt.wire.tls.client13 import Client13, Resumption, Session13, build_hello
from zerortt.wire.tls.groups import Group, new_share
from zerortt.wire.tls.messages import Extensions, NewSessionTicket, pull_leaf_extensions


class NotAuthenticated(WireError):
    """The server has not proved that it is the host."""


@dataclass(frozen=True, slots=True)
class Ticket:
    message: NewSessionTicket
    session: Session13
    received_at: float

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.received_at < self.message.hint_s

    def offer(self, early_data: bytes) -> Resumption:
        return Resumption(self.message.ticket, self.session, round(1000 * (time.time() - self.received_at)), early_data)


@dataclass(frozen=True, slots=True)
class Reply:
    """An HTTP response and how its connection was made.

    After a resumed handshake `certificate` is None. Plain HTTP sets only the first three fields.
    """

    status: int
    headers: tuple[tuple[bytes, bytes], ...]
    body: bytes
    syn_data_accepted: bool = False
    resumed: bool = False
    early_data_accepted: bool = False
    group: int | None = None
    certificate: Certificate | None = None
    leaf_extensions: Extensions = field(default_factory=dict)
    tickets: tuple[Ticket, ...] = ()

    @classmethod
    def of(cls, download: Download) -> "Reply":
        assert download.response
        return cls(download.response.status_code, tuple(download.response.headers), download.body)


@dataclass(slots=True)
class Https:
    """An HTTPS client that keeps no state between requests."""

    roots: Roots
    group: int = Group.X25519
    timeout_s: float = 10
    mark: Mark = ignore_event

    def get(
        self,
        name: str,
        peer: Peer | None,
        path: str,
        *,
        ticket: Ticket | None = None,
        offers: Sequence[int] = (),
        sock: socket.socket | None = None,
        fast_open: bool = False,
    ) -> Reply:
        """Fetch a path on a new connection, as early data if the `ticket` allows.

        `offers` are extra empty extensions for the hello. A given `sock` is closed. Raises `OSError` or `WireError`.
        """
        download, share = Download(Request(name, "", "GET", path)), new_share(self.group)
        is_early = ticket is not None and ticket.message.max_early_data >= len(download.opening)
        hello = build_hello(name, ["http/1.1"], share, early_data=is_early)
        hello = replace(hello, extensions={**hello.extensions, **dict.fromkeys(offers, b"")})
        tls = Client13(hello, share, ticket.offer(download.opening) if ticket else None)

        def authenticate() -> bool:
            if not tls.resumed and (problem := self._problem(tls, name)):
                raise NotAuthenticated(f"{name}: {problem}")
            return not tls.early_data_accepted

        with sock or tcp_socket(peer[0] if peer else "", self.timeout_s) as opened:
            request = TcpRequest(tls, download, is_early, authenticate, self.mark)
            syn_data = request.run(opened, peer, fast_open=fast_open)
        return replace(
            Reply.of(download),
            syn_data_accepted=syn_data,
            resumed=tls.resumed,
            early_data_accepted=tls.early_data_accepted,
            group=tls.group,
            certificate=None if tls.resumed else describe(tls.chain[0]),
            leaf_extensions={} if tls.resumed else pull_leaf_extensions(tls.certificate_message),
            tickets=tuple(Ticket(*issued, time.time()) for issued in tls.tickets),
        )

    def _problem(self, tls: Client13, name: str) -> str | None:
        return self.roots.problem(tls.chain, name, time.time()) if tls.signature_valid else "its signature is wrong"
