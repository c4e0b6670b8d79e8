"""Address lookups with dnspython, at a resolver of the user's choice."""

from typing import TypeVar

import dns.asyncresolver
import dns.exception
import dns.resolver

from zerortt.errors import InputError
from zerortt.model import Peer
from zerortt.wire.dns import UDP_PAYLOAD

R = TypeVar("R", bound=dns.resolver.BaseResolver)

_CACHED_ANSWERS = 10_000


def resolver_at(kind: type[R], server: Peer | None, *, cache: bool = False) -> R:
    """Return a resolver that asks `server`, or by default the system's."""
    try:
        resolver = kind(configure=server is None)
    except dns.exception.DNSException:
        raise InputError("this system names no resolver: give one") from None
    if server:
        resolver.nameservers, resolver.port = [server[0]], server[1]
    resolver.use_edns(0, payload=UDP_PAYLOAD)
    resolver.cache = dns.resolver.LRUCache(_CACHED_ANSWERS) if cache else None
    return resolver


def address_of(resolver: dns.resolver.Resolver, name: str) -> str:
    try:
        return str(resolver.resolve(_absolute(name), "A")[0])
    except dns.exception.DNSException as error:
        raise OSError(f"{name} has no address: {error}") from error


async def await_address(resolver: dns.asyncresolver.Resolver, name: str) -> str:
    try:
        return str((await resolver.resolve(_absolute(name), "A"))[0])
    except dns.exception.DNSException as error:
        raise OSError(f"{name} has no address: {error}") from error


def _absolute(name: str) -> str:
    return name.removesuffix(".") + "."
