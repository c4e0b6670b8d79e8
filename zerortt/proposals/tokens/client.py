"""The client for shared and out-of-band tokens. It prefers a token from the server or its group."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from typing import Any

import dns.asyncresolver
import dns.exception
from cryptography.hazmat.primitives.serialization import Encoding
from dns.rdatatype import RdataType

from zerortt.clients.http3 import Http3
from zerortt.clients.tokens import Token
from zerortt.model import Peer
from zerortt.net.channel import route_source
from zerortt.net.loop import run_blocking
from zerortt.proposals.codes import EXTERNAL_TOKEN, QUICTOKEN, VALIDATION_GROUP
from zerortt.proposals.lookups import await_address, resolver_at
from zerortt.proposals.tokens.issuers import LIFETIME_S
from zerortt.wire.certificates import describe
from zerortt.wire.quic.adapter import ObservedClient

OUT_OF_BAND = 1

_MAX_BYTES = 512  # so that an Initial keeps room for its hello
_TOKEN_WAIT_S = 0.05


class SharingClient(Http3):
    def resolve(self, name: str, resolver: Peer, site: str | None = None) -> str:
        """Look up an address and a token at once. Return the address without waiting long for the token."""
        address, source, token = run_blocking(
            partial(_look_up, resolver_at(dns.asyncresolver.Resolver, resolver), name)
        )
        self._keep_external(name, token, site or name, source, None)
        return address

    def _connection(self, site: str, source: str, presented: Token | None, **arguments: Any) -> ObservedClient:
        def on_token(frame: bytes) -> None:
            end = 1 + int.from_bytes(frame[:1])
            self._keep_external(frame[1:end].decode("ascii", "replace").lower(), frame[end:], site, source, presented)

        quic = super()._connection(site, source, presented, parameters={EXTERNAL_TOKEN: b""}, **arguments)
        quic.on_frame(EXTERNAL_TOKEN, on_token)
        return quic

    def _keep(self, token: Token, quic: ObservedClient, presented: Token | None) -> None:
        if quic.peer_parameters.get(VALIDATION_GROUP) == b"\x01":
            token = replace(token, serves=describe(quic.tls.peer_certificates[0].public_bytes(Encoding.DER)).covers)
        super()._keep(token, quic, presented)

    def _keep_external(self, name: str, value: bytes, site: str, source: str, presented: Token | None) -> None:
        if 0 < len(value) <= _MAX_BYTES:
            self.tokens.keep(Token(value, name.__eq__, site, source, time.time() + LIFETIME_S, OUT_OF_BAND), presented)


async def _look_up(resolver: dns.asyncresolver.Resolver, name: str) -> tuple[str, str, bytes]:
    """Return the name's address, our source address towards it, and the token."""

    async def token() -> bytes:
        try:
            return bytes((await resolver.resolve(f"{name}.", RdataType.make(QUICTOKEN)))[0].data)
        except dns.exception.DNSException:
            return b""

    asking = asyncio.create_task(token())
    try:
        address = await await_address(resolver, name)
        done, _ = await asyncio.wait([asking], timeout=_TOKEN_WAIT_S)
        return address, await route_source(address, 0), asking.result() if done else b""
    finally:
        asking.cancel()
        await asyncio.wait([asking])
