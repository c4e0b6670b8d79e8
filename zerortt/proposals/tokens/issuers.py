"""Third parties that issue a server's tokens: their keys, and a resolver that answers QUICTOKEN itself."""

import asyncio
import os
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import dns.exception
import dns.message
import dns.rdata
import dns.rrset

from zerortt.lab.nameserver import DnsFrontend
from zerortt.lab.tokens import TokenCipher
from zerortt.model import Peer
from zerortt.proposals.codes import QUICTOKEN
from zerortt.wire.dns import name_text

LIFETIME_S = 60

_PURPOSE = b"X"


@dataclass(frozen=True, slots=True)
class IssuerKey:
    """One issuer's key. Each token begins with `label`, which tells the server which key to try."""

    label: bytes = field(default_factory=lambda: os.urandom(4))
    key: bytes = field(default_factory=lambda: os.urandom(16), repr=False)

    def issue(self, address: str) -> bytes:
        return self.label + TokenCipher(self.key).seal(_PURPOSE, struct.pack("!d", time.time() + LIFETIME_S), address)

    def verifies(self, token: bytes, address: str) -> bool:
        sealed = token.removeprefix(self.label)
        if not token.startswith(self.label) or not (content := TokenCipher(self.key).open(_PURPOSE, sealed, address)):
            return False
        return len(content) == 8 and 0 < struct.unpack("!d", content)[0] - time.time() <= 2 * LIFETIME_S


class TokenResolver:
    """Issues tokens for the hosts in `keys`, and passes other types of question to `frontend`."""

    def __init__(self, frontend: DnsFrontend, keys: Mapping[str, IssuerKey]) -> None:
        self._frontend, self._keys = frontend, keys

    async def __call__(self, data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
        with suppress(dns.exception.DNSException, IndexError):
            question = (query := dns.message.from_wire(data)).question[0]
            if question.rdtype != QUICTOKEN:
                await self._frontend.on_datagram(data, peer, transport)
                return
            response = dns.message.make_response(query, recursion_available=True)
            if key := self._keys.get(name_text(question.name)):
                token = dns.rdata.GenericRdata(question.rdclass, question.rdtype, key.issue(peer[0]))
                response.answer.append(dns.rrset.from_rdata(question.name, 0, token))  # so that nobody caches it
            transport.sendto(response.to_wire(), peer)
