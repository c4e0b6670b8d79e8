"""A resolver that answers QUICTOKEN itself, with a token for whoever asks."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import dns.exception
import dns.message
import dns.rdata
import dns.rrset

from zerortt.lab.nameserver import DnsFrontend
from zerortt.model import Peer
from zerortt.proposals.codes import QUICTOKEN
from zerortt.proposals.tokens.issuers import IssuerKey
from zerortt.wire.dns import name_text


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
