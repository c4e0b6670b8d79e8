"""The TCP FOP server. The kernel accepts any SYN data, so a filter strips the data unless the cookie is valid."""

import os
import socket
from collections.abc import Sequence
from dataclasses import replace

from zerortt.lab.certificates import Identity
from zerortt.lab.embedded import EmbeddedServers, listener
from zerortt.lab.hosts import LabHost
from zerortt.lab.responders import Site
from zerortt.lab.tls13 import Tls13Server
from zerortt.proposals.codes import FOP_COOKIE
from zerortt.proposals.fop.cookies import CookieIssuer
from zerortt.proposals.fop.queue import NO_COOKIE, SynQueue
from zerortt.proposals.fop.syns import Syn
from zerortt.wire.buffer import uint
from zerortt.wire.tls.messages import Extensions
from zerortt.wire.tls.server13 import Server13


class FopServer(Tls13Server):
    def __init__(self, host: LabHost, identity: Identity, site: Site, issuer: CookieIssuer | None = None) -> None:
        super().__init__(host, identity, site)
        self._issuer = issuer or CookieIssuer(os.urandom(32), 600)
        self._filters: list[SynQueue] = []

    def listen(self, embedded: EmbeddedServers, addresses: Sequence[str] = ("127.0.0.1",), port: int = 0) -> int:
        """Listen on IPv4 and return the port. The filter is in the input hook, so no interface bypasses it."""
        for address in addresses:
            sock = listener(address, port, tfo=True)
            port = sock.getsockname()[1]
            self._filters.append(SynQueue(self._admit, (address, port)))
            sock.setsockopt(socket.IPPROTO_TCP, NO_COOKIE, 1)
            embedded.serve_tcp(sock, self)
        return port

    def close(self) -> None:
        """Remove the filters. Close the `EmbeddedServers` first, or the listeners would accept any SYN data."""
        for syn_filter in self._filters:
            syn_filter.close()

    def _admit(self, syn: Syn) -> Syn:
        """Strip a SYN's data unless its cookie is valid. Always strip the option, so the kernel issues no cookie."""
        return replace(syn, cookie=b"") if self._issuer.redeem(syn.cookie, syn.source[0]) else syn.bare()

    def _ticket_extensions(self, tls: Server13, client: str) -> Extensions:
        if FOP_COOKIE not in tls.offered:
            return {}
        return {FOP_COOKIE: uint(self._issuer.lifetime_s, 4) + self._issuer.issue(client)}
