"""The web server's DNS cache, in which an answer serves the clients of its ECS scope (RFC 7871, 7.3)."""

import asyncio
import ipaddress
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass

import dns.asyncquery
import dns.exception
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from zerortt.model import IpNetwork, Peer
from zerortt.proposals.resolverless.header import Record
from zerortt.wire.buffer import WireError
from zerortt.wire.dns import ecs_scope, follow, make_query

_PREFIX_BITS = {4: 24, 6: 56}  # RFC 7871, 11.1
_MAX_KEPT, _MAX_PENDING = 100_000, 200
_LOOKUP_S, _ABSENT_S, _FAILED_S = 3, 60, 5
_REFRESH_AT = 0.8  # of the TTL

_Key = tuple[str, str, IpNetwork | None]


@dataclass(frozen=True, slots=True)
class _Entry:
    address: str | None
    fetched_at: float
    ttl_s: int


def subnet_of(client: str) -> IpNetwork | None:
    try:
        address = ipaddress.ip_address(client)
    except ValueError:
        return None
    address = getattr(address, "ipv4_mapped", None) or address
    return ipaddress.ip_network((address.packed, _PREFIX_BITS[address.version]), strict=False)


class ScopedCache:
    """A DNS cache by client subnet. Responses wait for a lookup only during its first `wait_s`."""

    def __init__(self, resolver: Peer, wait_s: float) -> None:
        self._resolver, self._wait_s = resolver, wait_s
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()
        self._pending: dict[_Key, tuple[asyncio.Task[None], float]] = {}

    def record(self, name: str, kind: str, subnet: IpNetwork | None) -> Record | None:
        """Return a cached address, with what is left of its TTL."""
        entry = self._find(name, kind, subnet)
        if not entry or not entry.address:
            return None
        return Record(entry.address, int(entry.fetched_at + entry.ttl_s - time.monotonic()))

    def fill(self, name: str, kind: str, subnet: IpNetwork | None) -> asyncio.Task[None] | None:
        """Start a lookup if the entry is missing or near expiry. Return the lookup if the caller should wait for it."""
        entry, key = self._find(name, kind, subnet), (name, kind, subnet)
        is_stale = not entry or time.monotonic() > entry.fetched_at + _REFRESH_AT * entry.ttl_s
        if is_stale and key not in self._pending and len(self._pending) < _MAX_PENDING:
            self._pending[key] = asyncio.create_task(self._fetch(*key)), time.monotonic() + self._wait_s
            self._pending[key][0].add_done_callback(lambda _: self._pending.pop(key))
        lookup, overdue_at = self._pending.get(key, (None, 0))
        return lookup if not entry and time.monotonic() < overdue_at else None

    def _find(self, name: str, kind: str, subnet: IpNetwork | None) -> _Entry | None:
        scopes = [subnet.supernet(new_prefix=bits) for bits in range(subnet.prefixlen, -1, -1)] if subnet else [None]
        entries = (self._entries.get((name, kind, scope)) for scope in scopes)
        return next((entry for entry in entries if entry and time.monotonic() < entry.fetched_at + entry.ttl_s), None)

    async def _fetch(self, name: str, kind: str, subnet: IpNetwork | None) -> None:
        began, wanted = time.monotonic(), RdataType.from_text(kind)
        entry, scope = None, subnet
        with suppress(dns.exception.DNSException, WireError, OSError, EOFError):
            query = make_query(name, wanted, subnet=str(subnet) if subnet else None)
            answer, _ = await dns.asyncquery.udp_with_fallback(query, self._resolver[0], _LOOKUP_S, self._resolver[1])
            if answer.rcode() in (Rcode.NOERROR, Rcode.NXDOMAIN):
                records = follow(answer, (name,), wanted).records
                ttl_s = min(each.ttl for each in answer.answer) if records else _ABSENT_S
                entry = _Entry(str(records[0]) if records else None, began, ttl_s)
                scope = subnet and subnet.supernet(new_prefix=min(ecs_scope(answer) or 0, subnet.prefixlen))
        self._entries[name, kind, scope] = (
            entry or self._find(name, kind, subnet) or _Entry(None, time.monotonic(), _FAILED_S)
        )
        self._entries.move_to_end((name, kind, scope))
        if len(self._entries) > _MAX_KEPT:
            self._entries.popitem(last=False)
