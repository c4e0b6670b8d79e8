"""Asking an endpoint which QUIC versions it speaks."""

import os

from zerortt.model import Endpoint
from zerortt.net.dialer import Dialer
from zerortt.wire.quic.versions import pull_versions, push_version_probe


async def offered_versions(dialer: Dialer, endpoint: Endpoint, patience_s: float | None = None) -> tuple[int, ...]:
    source_id = os.urandom(8)
    async with dialer.udp(endpoint) as channel:
        channel.limit(patience_s)
        probe = push_version_probe(os.urandom(8), source_id)
        return await channel.ask(probe, lambda datagram: pull_versions(datagram, source_id))
