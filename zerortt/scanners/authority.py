"""Asking a name's authoritative servers, whose TTLs have not run down in a cache."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import dns.flags
import dns.message
import dns.name
import dns.rdataclass
import dns.rrset
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from zerortt.mechanisms.base import Outcome
from zerortt.model import Endpoint, Failure, Service, Status
from zerortt.net.channel import failures
from zerortt.net.dnsio import ask_tcp, ask_udp
from zerortt.net.line import Line
from zerortt.net.zones import Zone
from zerortt.scanners.visit import Visit
from zerortt.wire.dns import is_truncated, make_query, name_text

MAX_SERVERS = 4

_MAX_REFERRALS = 4
_DISLIKES_THE_QUERY = (Rcode.FORMERR, Rcode.NOTIMP, Rcode.REFUSED, Rcode.SERVFAIL, Rcode.BADVERS)


@dataclass(frozen=True, slots=True)
class Word:
    """An authoritative answer about one name."""

    name: str
    message: dns.message.Message
    zone: str
    server: Endpoint
    subnet_sent: bool

    def records(self, kind: RdataType) -> dns.rrset.RRset | None:
        """Only the name's own: what follows an alias may come from another zone, or from a cache."""
        return self.message.get_rrset(self.message.answer, dns.name.from_text(self.name), dns.rdataclass.IN, kind)


class Authorities:
    """One target's questions. It learns which servers are silent, and which cannot take EDNS."""

    def __init__(self, visit: Visit, port: int, subnet: str | None) -> None:
        self._visit = visit
        self._port = port
        self._subnet = subnet
        self._silent: dict[str, Failure] = {}
        self._answering: set[str] = set()
        self._without_edns: set[str] = set()

    async def ask(self, name: str, kind: RdataType) -> Word:
        context = self._visit.context
        context.network.policy.check_name(name)
        with failures():
            zone = await context.zones.zone_of(name)
            for _ in range(_MAX_REFERRALS):
                result = await self._ask_zone(zone, name, kind)
                if isinstance(result, Word):
                    return result
                zone = result
        raise Failure(Status.DNS_ERROR, "too many referrals")

    async def _ask_zone(self, zone: Zone, name: str, kind: RdataType) -> Word | Zone:
        problems: list[Failure] = []
        async for server in self._servers(zone, problems):
            try:
                answer, subnet_sent = await self._ask_server(server, name, kind)
            except Failure as failure:
                problems.append(Failure(failure.status, f"{server.host}: {failure.detail}", failure.cause))
                continue
            if answer.flags & dns.flags.AA and answer.rcode() in (Rcode.NOERROR, Rcode.NXDOMAIN):
                return Word(name, answer, zone.name, server, subnet_sent)
            if below := _referral(answer, zone, name):
                return below
            said = Rcode.to_text(answer.rcode()) if answer.rcode() else "without authority"
            problems.append(Failure(Status.DNS_ERROR, f"{server.host} is lame: it answered {said}"))
        raise problems[-1]

    async def _servers(self, zone: Zone, problems: list[Failure]) -> AsyncIterator[Endpoint]:
        """Starting with another one for each target, so that the load spreads. Second addresses come last."""
        start, spare, left = self._visit.place.target % len(zone.servers), [], MAX_SERVERS
        for server in (zone.servers[start:] + zone.servers[:start])[:MAX_SERVERS]:
            try:
                first, *others = (
                    Endpoint(server, a, self._port, Service.NAME_SERVER) for a in await self._addresses(server)
                )
            except Failure as failure:
                ours = failure.status in (Status.BLOCKED, Status.LOCAL_ERROR)
                problems.append(Failure(failure.status if ours else Status.DNS_ERROR, f"{server}: {failure.detail}"))
                continue
            spare += others
            left -= 1
            yield first
        for endpoint in spare[:left]:
            yield endpoint

    async def _addresses(self, server: str) -> list[str]:
        """In the target's family if the server has that, else in the other."""
        zones, family = self._visit.context.zones, self._visit.place.family
        try:
            return await zones.addresses_of(server, family)
        except Failure as failure:
            if failure.status != Status.NO_ADDRESS:
                raise
            return await zones.addresses_of(server, 4 if family == 6 else 6)

    async def _ask_server(self, server: Endpoint, name: str, kind: RdataType) -> tuple[dns.message.Message, bool]:
        """Plainer and plainer: with the subnet, with bare EDNS, and without (RFC 7871, 7.1.3; RFC 6891, 7)."""
        address = server.address
        if address in self._silent:
            raise self._silent[address]
        if address not in self._without_edns:
            for subnet in dict.fromkeys((self._subnet, None)):
                try:
                    answer = await self._exchange(server, make_query(name, kind, recurse=False, subnet=subnet))
                except Failure as failure:
                    if failure.status != Status.TIMEOUT or address in self._answering:
                        raise
                    continue
                if answer.rcode() not in _DISLIKES_THE_QUERY:
                    return answer, subnet is not None
        try:
            answer = await self._exchange(server, make_query(name, kind, recurse=False, edns=False))
        except Failure as failure:
            if address not in self._answering:
                self._silent[address] = failure
            raise
        if answer.rcode() not in _DISLIKES_THE_QUERY:
            self._without_edns.add(address)
        return answer, False

    async def _exchange(self, server: Endpoint, query: dns.message.Message) -> dns.message.Message:
        async def work(line: Line) -> Outcome[dns.message.Message]:
            async with line.udp(server) as channel:
                answer = await ask_udp(channel, query, lambda: line.wait_turn(server))
            self._answering.add(server.address)
            if is_truncated(answer):
                async with line.tcp(server) as channel:
                    answer = await ask_tcp(channel, query)
            return Outcome(facts=answer)

        outcome = await self._visit.call("dns", "query", work)
        if outcome.facts is None:
            assert outcome.failure
            raise outcome.failure
        return outcome.facts


def _referral(answer: dns.message.Message, zone: Zone, name: str) -> Zone | None:
    for records in answer.authority:
        below = name_text(records.name)
        on_the_way = f".{name}".endswith(f".{below}") and below.endswith(f".{zone.name}")
        if records.rdtype == RdataType.NS and records and on_the_way and answer.rcode() == Rcode.NOERROR:
            return Zone(below, tuple(sorted(name_text(record.target) for record in records)))
    return None
