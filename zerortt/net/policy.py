"""Which names and addresses may be contacted."""

import ipaddress
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address

from zerortt.model import Failure, IpNetwork, OptOuts, Status

REREAD_S = 60
_CACHE_SIZE = 16384

# The IANA special-purpose registries, multicast, and all of IPv6 outside global unicast.
_SPECIAL = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24
    192.31.196.0/24 192.52.193.0/24 192.88.99.0/24 192.168.0.0/16 192.175.48.0/24 198.18.0.0/15
    198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
    ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 2620:4f:8000::/48 3fff::/20
"""
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Ranges:
    """A set of IP networks. Testing an address costs one look-up per prefix length."""

    def __init__(self, networks: Iterable[IpNetwork]) -> None:
        self._prefixes: dict[tuple[int, int], set[int]] = {}
        for network in networks:
            shift = network.max_prefixlen - network.prefixlen
            self._prefixes.setdefault((network.version, shift), set()).add(int(network.network_address) >> shift)

    def __contains__(self, address: IPv4Address | IPv6Address) -> bool:
        version, number = address.version, int(address)
        return any(v == version and number >> shift in known for (v, shift), known in self._prefixes.items())


SPECIAL = Ranges(map(ipaddress.ip_network, _SPECIAL.split()))


class Policy:
    """Blocks opt-outs, and special-purpose addresses outside `allow`. `reread` updates the opt-outs every minute."""

    def __init__(
        self,
        allow: Sequence[str],
        opt_outs: OptOuts,
        reread: Callable[[OptOuts], OptOuts] = lambda known: known,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._allowed = Ranges(map(ipaddress.ip_network, allow))
        self._reread = reread
        self._clock = clock
        self.adopt(opt_outs)

    @property
    def opt_outs(self) -> OptOuts:
        """The current opt-outs. The object stays the same until they are reread."""
        self._refresh()
        return self._opt_outs

    def adopt(self, opt_outs: OptOuts) -> None:
        self._opt_outs = opt_outs
        self._opted_out = Ranges(opt_outs.networks)
        self._read_at = self._clock()
        self._block_reason = lru_cache(maxsize=_CACHE_SIZE)(self._find_block_reason)

    def check_name(self, name: str) -> None:
        if domains := self.opt_outs.domains:
            labels = name.split(".")
            if any(".".join(labels[at:]) in domains for at in range(len(labels))):
                raise Failure(Status.BLOCKED, f"{name} has opted out")

    def has_opted_out(self, address: IPv4Address | IPv6Address) -> bool:
        return bool(self.opt_outs.networks) and (address in self._opted_out or _embedded(address) in self._opted_out)

    def check_address(self, address: str) -> None:
        self._refresh()
        if reason := self._block_reason(address):
            raise Failure(Status.BLOCKED, reason)

    def _refresh(self) -> None:
        if self._clock() - self._read_at >= REREAD_S:
            self.adopt(self._reread(self._opt_outs))

    def _find_block_reason(self, address: str) -> str | None:
        parsed = ipaddress.ip_address(address)
        if self.has_opted_out(parsed):
            return f"{address} has opted out"
        if parsed in SPECIAL and parsed not in self._allowed:
            return f"{address} is a special-purpose address; --allow opens its range"
        return None


def _embedded(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Return the IPv4 address embedded in an IPv6 address, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
