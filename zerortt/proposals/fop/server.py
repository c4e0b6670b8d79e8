"""The TCP FOP server. The kernel accepts any SYN data, so a filter strips the data unless the cookie is valid."""

import hmac
import os
import socket
import time
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from zerortt.lab.certificates import Identity
from zerortt.lab.embedded import EmbeddedServers, listener
from zerortt.lab.hosts import LabHost
from zerortt.lab.responders import Site
from zerortt.lab.tls13 import Tls13Server
from zerortt.proposals.codes import FOP_COOKIE
from zerortt.proposals.expiringset import ExpiringSet
from zerortt.proposals.fop.queue import NO_COOKIE, SynQueue
from zerortt.proposals.fop.syns import COOKIE_BYTES, Syn
from zerortt.wire.buffer import uint
from zerortt.wire.tls.messages import Extensions
from zerortt.wire.tls.server13 import Server13


class CookieIssuer:
    """Issues cookies and redeems each once. Servers with the same `secret` honour each other's cookies.

    A cookie is one AES block: the second of issue, four random bytes, and a tag over both and the client.
    """

    def __init__(self, secret: bytes, lifetime_s: int) -> None:
        self.lifetime_s = lifetime_s
        keys = sha256(secret).digest()
        self._cipher, self._tag_key = Cipher(algorithms.AES(keys[:16]), modes.ECB()), keys[16:]
        self._spent = ExpiringSet(lifetime_s + 2)

    def issue(self, client: str) -> bytes:
        head = int(time.time()).to_bytes(4) + os.urandom(4)
        return self._cipher.encryptor().update(head + self._tag(head, client))

    def redeem(self, cookie: bytes, client: str) -> bool:
        if len(cookie) != COOKIE_BYTES:
            return False
        plain = self._cipher.decryptor().update(cookie)
        return (
            hmac.compare_digest(plain[8:], self._tag(plain[:8], client))
            and int(time.time()) - int.from_bytes(plain[:4]) <= self.lifetime_s
            and self._spent.add(cookie)
        )

    def _tag(self, head: bytes, client: str) -> bytes:
        return hmac.digest(self._tag_key, head + client.encode(), "sha256")[:8]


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
