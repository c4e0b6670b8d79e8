"""The TCP FOP client. The kernel sends SYN data without a cookie, and a shim adds the cookie received over TLS."""

import socket
import time
from dataclasses import dataclass, replace

from zerortt.clients.https import Https, Reply, Ticket
from zerortt.clients.stream import tcp_socket
from zerortt.model import Peer
from zerortt.proposals.codes import FOP_COOKIE
from zerortt.proposals.fop.queue import NO_COOKIE, SynQueue
from zerortt.proposals.fop.syns import COOKIE_BYTES, Syn


@dataclass(frozen=True, slots=True)
class Credentials:
    """A cookie and the ticket that it came in. Either would link two connections if it were used twice."""

    cookie: bytes
    ticket: Ticket
    expires_at: float


class FopClient:
    """A client that keeps `credentials` by host name and context, until `lifetime_s` after the full handshake."""

    def __init__(self, https: Https, lifetime_s: float = 600) -> None:
        self.credentials: dict[tuple[str, str], Credentials] = {}
        self._https, self._lifetime_s = https, lifetime_s
        self._chain_ends: dict[tuple[str, str], float] = {}
        self._cookies: dict[int, bytes] = {}
        self._shim = SynQueue(self._add_cookie)

    def close(self) -> None:
        self._shim.close()

    def get(self, name: str, peer: Peer, path: str, context: str = "") -> Reply:
        """Fetch a path. `context` separates what must not be linked: first parties, private windows, networks."""
        stored, sock = self.credentials.pop(key := (name, context), None), tcp_socket(peer[0], self._https.timeout_s)
        stored, port = stored if stored and time.time() < stored.expires_at else None, 0
        if stored:
            sock.setsockopt(socket.IPPROTO_TCP, NO_COOKIE, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, self._shim.number)
            sock.bind(("", 0))
            self._cookies[port := sock.getsockname()[1]] = stored.cookie
        try:
            ticket = stored.ticket if stored else None
            reply = self._https.get(
                name, peer, path, ticket=ticket, offers=[FOP_COOKIE], sock=sock, fast_open=bool(stored)
            )
        finally:
            self._cookies.pop(port, None)
        if not stored:
            self._chain_ends[key] = time.time() + self._lifetime_s
        for ticket in reply.tickets:
            if len(value := ticket.message.extensions.get(FOP_COOKIE, b"")) == 4 + COOKIE_BYTES:
                promised_s = min(int.from_bytes(value[:4]), ticket.message.hint_s)
                self.credentials[key] = Credentials(
                    value[4:], ticket, min(ticket.received_at + promised_s, self._chain_ends[key])
                )
        return reply

    def _add_cookie(self, syn: Syn) -> Syn:
        """Put the connection's cookie into its SYN. A retransmitted SYN gets none."""
        return replace(syn, cookie=self._cookies.pop(syn.source[1], b""))
