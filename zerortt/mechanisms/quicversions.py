"""Asking an endpoint which QUIC versions it speaks."""

import os

from zerortt.model import Endpoint
from zerortt.net.line import Line
from zerortt.wire.quic.versions import pull_versions, push_version_probe


async def offered_versions(line: Line, endpoint: Endpoint, patience_s: float | None = None) -> tuple[int, ...]:
    source_id = os.urandom(8)
    async with line.udp(endpoint) as channel:
        channel.limit(patience_s)
        probe = push_version_probe(os.urandom(8), source_id)
        return await channel.ask(probe, lambda datagram: pull_versions(datagram, source_id))
