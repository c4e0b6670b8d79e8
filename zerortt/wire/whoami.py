"""An authoritative DNS zone that answers every name with the address of the client that asks."""

import re
from dataclasses import dataclass

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rrset
from dns.rcode import Rcode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

_LONG_TTL_S, _PAYLOAD = 86400, 1232


@dataclass(frozen=True, slots=True)
class WhoamiZone:
    """The zone's content. As an exception, the name server's own name resolves to `addresses`."""

    origin: dns.name.Name
    name_server: dns.name.Name
    addresses: tuple[str, ...]

    def answer(self, data: bytes, asker: str) -> tuple[bytes, bytes] | None:
        """Return the full answer and a truncated one no longer than the query, or None if `data` is not a query."""
        try:
            query = dns.message.from_wire(data)
            if query.flags & dns.flags.QR or len(query.question) != 1:
                return None
            response, short = (dns.message.make_response(query, our_payload=_PAYLOAD, pad=0) for _ in range(2))
            self._fill(query, response, asker)
            short.flags = response.flags | dns.flags.TC
            return response.to_wire(), short.to_wire()
        except (dns.exception.DNSException, ValueError):
            return None

    def _fill(self, query: dns.message.Message, response: dns.message.Message, asker: str) -> None:
        name, kind = query.question[0].name, query.question[0].rdtype
        is_ours = name.is_subdomain(self.origin) and query.question[0].rdclass == RdataClass.IN
        if query.opcode() != dns.opcode.QUERY or not is_ours or kind in (RdataType.AXFR, RdataType.IXFR):
            response.set_rcode(Rcode.REFUSED)
            return
        if query.edns > 0:
            response.set_rcode(Rcode.BADVERS)
            return
        response.flags |= dns.flags.AA
        soa = f"{self.name_server} {self.origin} 1 3600 600 86400 0"
        ttl_s, records = self._records(name, asker)
        if name == self.origin and kind in (RdataType.SOA, RdataType.NS):
            ttl_s, records = _LONG_TTL_S, [(kind, soa if kind == RdataType.SOA else str(self.name_server))]
        kind = RdataType.TXT if kind == RdataType.ANY else kind  # one record set will do (RFC 8482, 4.1)
        if texts := [text for each, text in records if each == kind]:
            response.answer.append(dns.rrset.from_text_list(name, ttl_s, RdataClass.IN, kind, texts))
        else:
            response.authority.append(dns.rrset.from_text(self.origin, 0, RdataClass.IN, RdataType.SOA, soa))

    def _records(self, name: dns.name.Name, asker: str) -> tuple[int, list[tuple[RdataType, str]]]:
        label = name.labels[0].lower() if name != self.origin else b""
        if name == self.name_server or (name.parent() == self.origin and re.fullmatch(rb"ns[0-9]*", label)):
            return _LONG_TTL_S, [_address_record(address) for address in self.addresses]
        return _LONG_TTL_S if label.startswith(b"cached") else 0, [_address_record(asker), (RdataType.TXT, asker)]


def _address_record(address: str) -> tuple[RdataType, str]:
    return RdataType.AAAA if ":" in address else RdataType.A, address
