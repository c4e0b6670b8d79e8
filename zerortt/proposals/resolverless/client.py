"""The resolver-less client. It sends a request to an address from a header only after this check:

| The record is from  | https                                      | http               |
| the same site       | the certificate, or failing that a lookup  | a lookup           |
| another site        | a lookup, and the certificate              | a lookup           |
| a trusted host      | the certificate                            | nothing more       |

The connection begins while that lookup is under way, and is kept if the two agree.
"""

import socket
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import dns.exception
import dns.resolver

from zerortt.clients.https import Https, Reply
from zerortt.clients.stream import Download, Plaintext, TcpRequest, tcp_socket
from zerortt.model import Failure, OptOuts, Peer
from zerortt.net.policy import Policy
from zerortt.proposals.lookups import resolver_at
from zerortt.proposals.resolverless.header import pull_records
from zerortt.wire.buffer import WireError
from zerortt.wire.exchange import Request

_MAX_KEPT, _MAX_TTL_S = 10_000, 86400


@dataclass(frozen=True, slots=True)
class _Hint:
    address: str
    expires_at: float
    site: str
    is_trusted: bool


class ResolverlessClient:
    """An HTTP client that learns addresses from headers, special-purpose ones only within `allow`."""

    def __init__(
        self, https: Https, resolver: Peer | None, *, trusted: Collection[str] = (), allow: Collection[str] = ()
    ) -> None:
        self.lookups = 0
        self._https, self._trusted = https, trusted
        self._resolver = resolver_at(dns.resolver.Resolver, resolver, cache=True)
        self._policy = Policy(tuple(allow), OptOuts())
        self._hints: dict[str, _Hint] = {}

    def get(self, url: str, site: str | None = None) -> Reply:
        """Fetch a URL for a page of `site`, by default the URL's host. Raises `OSError` or `WireError`."""
        parts = urlsplit(url)
        name, is_secure = parts.hostname or "", parts.scheme == "https"
        port, site = parts.port or (443 if is_secure else 80), site or name
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        hint = self._hints.get(name)
        hint = hint if hint and time.time() < hint.expires_at else None
        reply = None
        if hint and (hint.is_trusted or (is_secure and hint.site == site)):
            with suppress(OSError, WireError):
                reply = self._fetch(name, (hint.address, port), None, path, is_secure)
            hint = None
            if not reply:
                del self._hints[name]
        reply = reply or self._fetch(name, *self._looked_up(name, port, hint), path, is_secure)
        if is_secure:
            self._learn(reply, site, is_trusted=name in self._trusted)
        return reply

    def _looked_up(self, name: str, port: int, hint: _Hint | None) -> tuple[Peer | None, socket.socket | None]:
        """Look a name up. Return its address, or a socket already connecting to the hint if the two agree."""
        self.lookups += 1
        early = self._begin((hint.address, port)) if hint else None
        try:
            kinds = ("AAAA", "A") if hint and ":" in hint.address else ("A", "AAAA")
            answers = (self._resolver.resolve(f"{name}.", kind, raise_on_no_answer=False) for kind in kinds)
            addresses = [str(record) for record in next((answer for answer in answers if answer.rrset), ())]
        except dns.exception.DNSException:
            addresses = []
        if hint and early and hint.address in addresses:
            return None, early
        if early:
            early.close()
        if not addresses:
            raise OSError(f"{name} has no address")
        return (addresses[0], port), None

    def _begin(self, peer: Peer) -> socket.socket:
        sock = tcp_socket(peer[0], self._https.timeout_s)
        sock.setblocking(False)
        sock.connect_ex(peer)
        sock.setblocking(True)
        return sock

    def _fetch(self, name: str, peer: Peer | None, sock: socket.socket | None, path: str, is_secure: bool) -> Reply:
        if is_secure:
            return self._https.get(name, peer, path, sock=sock)
        download = Download(Request(name, "", "GET", path))
        with sock or tcp_socket(peer[0] if peer else "", self._https.timeout_s) as opened:
            TcpRequest(Plaintext(download.opening), download, True, lambda: False, self._https.mark).run(opened, peer)
        return Reply.of(download)

    def _learn(self, reply: Reply, site: str, *, is_trusted: bool) -> None:
        """Store a reply's records, with the time that the reply spent in caches taken off their TTL."""
        age = dict(reply.headers).get(b"age", b"")
        born_at = time.time() - (int(age[:12]) if age.isdigit() else 0)
        for name, records in pull_records(reply.headers).items():
            if record := records.get("A") or records.get("AAAA"):
                with suppress(Failure):
                    self._policy.check_address(record.address)
                    self._hints.pop(name, None)
                    self._hints[name] = _Hint(record.address, born_at + min(record.ttl_s, _MAX_TTL_S), site, is_trusted)
        while len(self._hints) > _MAX_KEPT:
            del self._hints[next(iter(self._hints))]
