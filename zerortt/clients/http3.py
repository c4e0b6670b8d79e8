"""An HTTP/3 client that makes full, authenticated handshakes and keeps address tokens."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

from aioquic import tls
from aioquic.quic.configuration import QuicConfiguration

from zerortt.clients.quic import Route, Session
from zerortt.clients.stream import Mark, ignore_event
from zerortt.clients.tokens import Token, TokenPolicy, TokenStore
from zerortt.wire.exchange import Request
from zerortt.wire.quic.adapter import ObservedClient
from zerortt.wire.tls.groups import Group


@dataclass(frozen=True, slots=True)
class Http3Reply:
    bodies: tuple[bytes, ...]
    presented: Token | None
    retried: bool
    group: int


class Http3:
    """An HTTP/3 client that trusts the PEM certificates in `roots`."""

    def __init__(self, roots: bytes, policy: TokenPolicy | None = None, group: int = Group.X25519) -> None:
        self.tokens = TokenStore(policy or TokenPolicy())
        self.timeout_s = 10.0
        self.mark: Mark = ignore_event
        self._roots, self._group = roots, group

    def get(self, name: str, route: Route, *paths: str, site: str | None = None) -> Http3Reply:
        """Fetch the paths in turn, for a page of `site` (by default `name`). Raises `OSError` or `WireError`."""
        with closing(route):
            site, source, received = site or name, route.socket.getsockname()[0], list[bytes]()
            presented = self.tokens.take(name, site, source)
            configuration = QuicConfiguration(
                alpn_protocols=["h3"],
                server_name=name,
                cadata=self._roots,
                cipher_suites=[tls.CipherSuite.AES_128_GCM_SHA256],
                token=presented.value if presented else b"",
                idle_timeout=self.timeout_s,
            )
            quic = self._connection(site, source, presented, configuration=configuration, token_handler=received.append)
            session = Session(route, quic, self.mark)
            streams = [session.fetch([Request(name, "zerortt", "GET", path)])[0] for path in paths]
            self.mark("done")
            session.confirm()
            session.close()
        for value in received:
            self._keep(Token(value, name.__eq__, site, source), quic, presented)
        return Http3Reply(tuple(map(session.body, streams)), presented, session.retried, quic.group)

    def _connection(self, site: str, source: str, presented: Token | None, **arguments: Any) -> ObservedClient:
        return ObservedClient([self._group], **arguments)

    def _keep(self, token: Token, quic: ObservedClient, presented: Token | None) -> None:
        self.tokens.keep(token, presented)
