"""The embedded authoritative server and caching resolver, with their deliberate faults."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import dns.edns
import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.query
import dns.rdata
import dns.rdataclass
import dns.rrset
import dns.zone
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from zerortt.lab import zones
from zerortt.lab.hosts import Fault, LabHost
from zerortt.model import Peer
from zerortt.wire.buffer import vector
from zerortt.wire.dns import MAX_ALIASES, name_text

Respond = Callable[[dns.message.Message], dns.message.Message]

_BROKEN_HTTPS = bytes.fromhex("0001 00 0005 0009 00")  # its ECH value is shorter than its length says


def _name(query: dns.message.Message) -> str:
    return name_text(query.question[0].name)


class AuthoritativeServer:
    """A name server that refuses names outside its zones. With no zones it is a lame server."""

    def __init__(self, zone_files: Mapping[str, str], hosts: Iterable[LabHost]) -> None:
        self._zones = {name: dns.zone.from_text(text, name, relativize=False) for name, text in zone_files.items()}
        self._hosts = {host.name: host for host in hosts}

    def __call__(self, query: dns.message.Message) -> dns.message.Message:
        name, kind, response = _name(query), query.question[0].rdtype, dns.message.make_response(query)
        host = self._hosts.get(name) or self._hosts.get(name.partition("._https.")[2])
        zone = self._zones.get(zones.zone_of(name)) if f".{name}".endswith(".test") else None
        if host and host.dns == "no-edns" and query.edns >= 0:
            response.use_edns(False)
            response.set_rcode(Rcode.FORMERR)
        elif host and host.fault == Fault.SERVFAIL:
            response.set_rcode(Rcode.SERVFAIL)
        elif host and host.dns == "malformed" and kind == RdataType.HTTPS:
            response.flags |= dns.flags.AA
            broken = dns.rdata.GenericRdata(dns.rdataclass.IN, kind, _BROKEN_HTTPS)
            response.answer.append(dns.rrset.from_rdata(query.question[0].name, 60, broken))
        elif zone:
            _answer(zone, query.question[0].name, kind, response)
            if host and host.ecs_scope is not None:
                _echo_subnet(query, response, host.ecs_scope)
        else:
            response.set_rcode(Rcode.REFUSED)
        return response


def _answer(zone: dns.zone.Zone, name: dns.name.Name, kind: RdataType, response: dns.message.Message) -> None:
    response.flags |= dns.flags.AA
    if records := zone.get_rrset(name, kind) or zone.get_rrset(name, RdataType.CNAME):
        response.answer.append(records)
        return
    assert zone.origin
    response.authority.append(zone.find_rrset(zone.origin, RdataType.SOA))
    if not zone.get_node(name) and not any(known.is_subdomain(name) for known in zone.nodes):
        response.set_rcode(Rcode.NXDOMAIN)


def _echo_subnet(query: dns.message.Message, response: dns.message.Message, scope: int) -> None:
    for option in query.options:
        if isinstance(option, dns.edns.ECSOption):
            response.use_edns(0, options=[dns.edns.ECSOption(option.address, option.srclen, scope)])


def remote(address: str, port: int) -> Respond:
    return lambda query: dns.query.udp(query, address, 2, port)


class CachingResolver:
    """A resolver that follows aliases across the zones of `servers`, and counts TTLs down."""

    def __init__(self, servers: Mapping[str, Respond]) -> None:
        self._servers = servers
        self._cache: dict[tuple[str, RdataType], tuple[dns.rrset.RRset, float]] = {}

    def __call__(self, query: dns.message.Message) -> dns.message.Message:
        name, kind = _name(query), query.question[0].rdtype
        response = dns.message.make_response(query, recursion_available=True)
        for _ in range(MAX_ALIASES):
            rcode, records = self._look_up(name, kind)
            response.set_rcode(rcode)
            if records is None or records in response.answer:
                break
            response.answer.append(records)
            if records.rdtype != RdataType.CNAME or kind == RdataType.CNAME:
                break
            name = name_text(records[0].target)
        return response

    def _look_up(self, name: str, kind: RdataType) -> tuple[Rcode, dns.rrset.RRset | None]:
        cached, expiry = self._cache.get((name, kind), (None, 0))
        if cached is not None and (left_s := int(expiry - time.monotonic())) > 0:
            return Rcode.NOERROR, dns.rrset.from_rdata_list(cached.name, left_s, list(cached))
        server = self._servers.get(zones.zone_of(name)) if f".{name}".endswith(".test") else None
        if server is None:
            return Rcode.REFUSED, None
        answer = server(dns.message.make_query(name, kind))
        records = next(iter(answer.answer), None)
        if records is not None:
            self._cache[name, kind] = records, time.monotonic() + records.ttl
        return answer.rcode(), records


class DnsFrontend:
    """The UDP and TCP side of a DNS server. It truncates or drops answers as each host's `dns` setting says."""

    def __init__(self, respond: Respond, hosts: Iterable[LabHost] = ()) -> None:
        self._respond = respond
        self._quirks = {host.name: host.dns for host in hosts}
        self._dropped: set[int] = set()
        self._turns: Counter[dns.name.Name] = Counter()

    def resolve(self, data: bytes, *, udp: bool = False) -> bytes:
        try:
            query = dns.message.from_wire(data)
            quirk = self._quirks.get(_name(query)) if udp else None
            if quirk == "lossy" and query.id not in self._dropped:
                self._dropped.add(query.id)
                return b""
            if quirk != "truncated":
                return self._answer(query).to_wire(want_shuffle=False)
            response = dns.message.make_response(query)
            response.flags |= dns.flags.TC
            return response.to_wire()
        except (dns.exception.DNSException, IndexError, OSError):
            return b""

    def _answer(self, query: dns.message.Message) -> dns.message.Message:
        """Answer a query. A resolver gives one address at a time, unless the host is set to `in-order`."""
        response = self._respond(query)
        if response.flags & dns.flags.RA and self._quirks.get(_name(query)) != "in-order":
            response.answer = [self._in_turn(records) for records in response.answer]
        return response

    def _in_turn(self, records: dns.rrset.RRset) -> dns.rrset.RRset:
        """Reduce several A records to the one whose turn it is."""
        if records.rdtype != RdataType.A or len(records) == 1:
            return records
        self._turns[records.name] += 1
        ordered = sorted(records, key=str)
        return dns.rrset.from_rdata(records.name, records.ttl, ordered[self._turns[records.name] % len(ordered)])

    async def on_datagram(self, data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
        if answer := self.resolve(data, udp=True):
            transport.sendto(answer, peer)

    async def on_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while True:
            data = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
            writer.write(vector(self.resolve(data), 2))


def name_server(names: Iterable[str], address: str) -> DnsFrontend:
    """Return an authoritative server for `test` in which all the names have one address."""
    zone = "$TTL 60\n@ SOA ns root 1 60 60 60 60\n@ NS ns\n" + "".join(f"{name}. A {address}\n" for name in names)
    return DnsFrontend(AuthoritativeServer({"test": zone}, ()))
