"""The embedded name server, which is also the resolver that scans of the lab use."""

import asyncio
from collections.abc import Iterable, Mapping

import dns.asyncquery
import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.zone
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from zerortt.lab.embedded import Peer
from zerortt.lab.hosts import Fault, LabHost
from zerortt.wire.buffer import vector
from zerortt.wire.dns import name_text


class NameServer:
    """Answers for one zone, and relays questions about the zones in `relay` to their servers."""

    def __init__(self, origin: str, zone_file: str, hosts: Iterable[LabHost], relay: Mapping[str, Peer]) -> None:
        self._zone = dns.zone.from_text(zone_file, origin, relativize=False)
        self._origin = dns.name.from_text(origin)
        self._hosts = {host.name: host for host in hosts}
        self._relay = {dns.name.from_text(zone): server for zone, server in relay.items()}
        self._dropped: set[int] = set()

    async def on_datagram(self, data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
        if answer := await self._reply(data, udp=True):
            transport.sendto(answer, peer)

    async def on_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while True:
            data = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
            writer.write(vector(await self._reply(data, udp=False), 2))

    async def _reply(self, data: bytes, *, udp: bool) -> bytes:
        try:
            query = dns.message.from_wire(data)
            name = query.question[0].name
            for zone, (address, port) in self._relay.items():
                if name.is_subdomain(zone):
                    return (await dns.asyncquery.udp(query, address, 2, port)).to_wire()
            response = dns.message.make_response(query, recursion_available=True)
        except (dns.exception.DNSException, IndexError, OSError):
            return b""
        host = self._hosts.get(name_text(name))
        if host and host.dns == "lossy" and udp and query.id not in self._dropped:
            self._dropped.add(query.id)
            return b""
        if host and host.dns == "truncated" and udp:
            response.flags |= dns.flags.TC
        elif host and host.fault == Fault.SERVFAIL:
            response.set_rcode(Rcode.SERVFAIL)
        elif not name.is_subdomain(self._origin):
            response.set_rcode(Rcode.REFUSED)
        else:
            self._answer(response, name, query.question[0].rdtype)
        return response.to_wire()

    def _answer(self, response: dns.message.Message, name: dns.name.Name, kind: RdataType) -> None:
        response.flags |= dns.flags.AA
        while (alias := self._zone.get_rrset(name, RdataType.CNAME)) and kind != RdataType.CNAME:
            if alias in response.answer:
                return
            response.answer.append(alias)
            name = alias[0].target
        if records := self._zone.get_rrset(name, kind):
            response.answer.append(records)
            return
        response.authority.append(self._zone.find_rrset(self._origin, RdataType.SOA))
        if not self._zone.get_node(name):
            response.set_rcode(Rcode.NXDOMAIN)
