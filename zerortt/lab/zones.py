"""The lab's DNS records: the zone `test`, and the zones that it delegates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from zerortt.lab.addresses import BLOCKED_ADDRESS
from zerortt.lab.hosts import Fault, Instance
from zerortt.wire.dns import https_name

ROOT, CDN, KNOT, LAME = "test", "cdn.test", "knot.test", "lame.test"
ALIAS_TTL_S = 600
SUBNET = "192.0.2.0/24"


def zone_of(name: str) -> str:
    return next(zone for zone in (CDN, KNOT, LAME, ROOT) if f".{name}".endswith(f".{zone}"))


def owner_of(instance: Instance) -> str:
    """Return the name that holds a host's address records."""
    return f"{instance.host.name.removesuffix('.test')}.{CDN}" if instance.host.dns == "alias" else instance.host.name


def zone_files(instances: Iterable[Instance], servers: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Return the text of each zone's file. `servers` gives the addresses of each zone's name servers."""
    lines: dict[str, list[str]] = defaultdict(list)
    for zone, addresses in servers.items():
        lines[zone] += ["$TTL 3600", f"{zone}. SOA ns1.{zone}. lab.{zone}. 1 3600 600 86400 60"]
        for number, address in enumerate(addresses, 1):
            for where in dict.fromkeys((zone, ROOT)):
                lines[where] += [f"{zone}. NS ns{number}.{zone}.", f"ns{number}.{zone}. A {address}"]
    for name, record in (record for instance in instances for record in _records(instance)):
        lines[zone_of(name)].append(f"{name}. {record}")
    return {zone: "\n".join([*lines[zone], ""]) for zone in servers}


def _records(instance: Instance) -> Iterator[tuple[str, str]]:
    host, name, owner = instance.host, instance.host.name, owner_of(instance)
    if host.fault == Fault.CNAME_LOOP:
        yield from ((name, f"CNAME back.{name}."), (f"back.{name}", f"CNAME {name}."))
    elif host.fault == Fault.NO_ADDRESS:
        yield name, 'TXT "no address"'
    elif host.fault != Fault.NXDOMAIN:
        if owner != name:
            yield name, f"{ALIAS_TTL_S} CNAME via.{name}."
            yield f"via.{name}", f"{2 * ALIAS_TTL_S} CNAME {owner}."
        first = BLOCKED_ADDRESS if host.fault == Fault.BLOCKED else instance.address
        for holder in (owner, *host.also):
            if instance.dead_address:
                yield holder, f"{host.ttl_s} A {instance.dead_address}"
            yield holder, f"{host.ttl_s} {'A' if host.ipv4 else 'AAAA'} {first}"
        yield from ((owner, f"{host.ttl_s} A {address}") for address in instance.extra_addresses)
        if instance.address6:
            yield owner, f"{2 * host.ttl_s} AAAA {instance.address6}"
        if instance.quic_endpoint and host.quic_at == "https-record":
            address, port = instance.quic_endpoint
            yield https_name(owner, instance.port), f"{host.ttl_s} HTTPS 1 quic.{name}. alpn=h3 port={port}"
            yield f"quic.{name}", f"{host.ttl_s} A {address}"
        if host.advertises_h3:
            parameters = f"alpn=h3,h2 ipv4hint={instance.address} ech=AAT+DQAA"
            yield https_name(owner, instance.port), f"{host.ttl_s} HTTPS 1 . {parameters}"
