"""What do the name's authoritative servers say: TTLs, the ECS scope, the HTTPS record?"""

from collections.abc import Sequence
from dataclasses import replace

import dns.rrset
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from zerortt.model import Failure, Status
from zerortt.scanners.authority import MAX_SERVERS, Authorities, Word
from zerortt.scanners.options import ScanOptions
from zerortt.scanners.probes.base import Cost, Probe, ending
from zerortt.scanners.visit import Visit
from zerortt.store.probetables import Dns
from zerortt.wire.alternatives import h3_in_https
from zerortt.wire.dns import MAX_ALIASES, ecs_scope, https_name, is_malformed, name_text, read_https

_TYPES = (RdataType.A, RdataType.AAAA, RdataType.HTTPS)


async def _run(visit: Visit, options: ScanOptions) -> Sequence[Dns]:
    name = visit.place.name
    if name is None:
        return _unreached(Failure(Status.NO_ADDRESS, "an address has no records"), options)
    authorities = Authorities(visit, options.ns_port, options.subnet)
    rows: list[Dns] = []
    for kind in _TYPES:
        try:
            asked = https_name(name, visit.place.port) if kind == RdataType.HTTPS else name
            row = await _measure(authorities, asked, kind, visit.place.port)
            # The name under a port's prefix may be missing while the host exists.
            absent = row.status == Status.NXDOMAIN and asked != name and rows[0].status != Status.NXDOMAIN
            rows.append(replace(row, **ending(), present=False) if absent else row)
        except Failure as failure:
            rows.append(Dns(**ending(failure), type=kind.name))
    return rows


async def _measure(authorities: Authorities, name: str, kind: RdataType, port: int) -> Dns:
    """Follow aliases one at a time, each at the servers of its own zone."""
    hops: list[tuple[Word, int]] = []
    pointer: Dns | None = None
    while True:
        word = await authorities.ask(name, kind)
        records = word.records(kind)
        if alias := word.records(RdataType.CNAME):
            name, ttl_s = name_text(alias[0].target), alias.ttl
        elif records and kind == RdataType.HTTPS and (target := read_https(records).alias):
            pointer = pointer or replace(_row(word, kind, records, hops), https_alias=target)
            name, ttl_s = target, records.ttl
        else:
            row = _row(word, kind, records, hops)
            if records and kind == RdataType.HTTPS:
                row = replace(row, h3_endpoints=tuple(map(str, h3_in_https(records, port))))
            # A record in alias mode is an HTTPS record, whether or not its target has one too.
            return row if not pointer else replace(row, https_alias=pointer.https_alias) if row.present else pointer
        hops.append((word, ttl_s))
        if len(hops) > MAX_ALIASES or any(hop.name == name for hop, _ in hops):
            raise Failure(Status.DNS_ERROR, "a CNAME loop")


def _row(word: Word, kind: RdataType, records: dns.rrset.RRset | None, hops: Sequence[tuple[Word, int]]) -> Dns:
    scopes = [scope for hop, _ in hops if (scope := ecs_scope(hop.message)) is not None]
    row = Dns(
        type=kind.name,
        owner=word.name,
        aliases=tuple(hop.name for hop, _ in hops),
        alias_ttl_s=min((ttl_s for _, ttl_s in hops), default=None),
        alias_ecs_scope=max(scopes, default=None),
        zone=word.zone,
        name_server=word.server.name,
        name_server_address=word.server.address,
        subnet_sent=word.subnet_sent,
        edns=word.message.edns >= 0,
    )
    malformed = "a malformed record in the answer" if is_malformed(word.message) else None
    if not records:
        if word.message.rcode() == Rcode.NXDOMAIN:
            return replace(row, status=Status.NXDOMAIN, detail=f"{word.name} does not exist")
        return (
            replace(row, status=Status.PROTOCOL_ERROR, detail=malformed) if malformed else replace(row, present=False)
        )
    row = replace(row, detail=malformed, present=True, ttl_s=records.ttl, ecs_scope=ecs_scope(word.message))
    if kind != RdataType.HTTPS:
        return replace(row, addresses=tuple(record.address for record in records))
    https = read_https(records)
    return replace(row, addresses=https.hints, alpn=https.alpn, ech=https.ech)


def _unreached(failure: Failure, _: ScanOptions) -> Sequence[Dns]:
    return [Dns(**ending(failure), type=kind.name) for kind in _TYPES]


# The worst case is for a name without aliases: every server, three forms of the query, and TCP.
PROBE = Probe(("dns",), _run, _unreached, lambda _: Cost(3, 3 * 4 * MAX_SERVERS, queries=2), needs_address=False)
