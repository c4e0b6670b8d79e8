"""Building DNS queries and reading their answers, with dnspython."""

from dataclasses import dataclass
from typing import Any

import dns.edns
import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.rdataclass
import dns.rrset
from dns.rdatatype import RdataType
from dns.rdtypes.svcbbase import ParamKey

from zerortt.wire.buffer import WireError

MAX_ALIASES = 16
UDP_PAYLOAD = 1232  # avoids fragmentation on any IPv6 path


def make_query(
    name: str,
    kind: RdataType,
    *,
    edns: bool = True,
    fixed_id: bool = False,
    recurse: bool = True,
    subnet: str | None = None,
) -> dns.message.Message:
    """Build a query. `fixed_id` sets the ID to 0, which DoH recommends and DoQ requires (RFC 9250, 4.2.1)."""
    try:
        query = dns.message.make_query(name, kind, id=0 if fixed_id else None, flags=dns.flags.RD if recurse else 0)
    except dns.exception.DNSException as error:
        raise WireError(f"{name} cannot be asked for: {error}") from error
    if edns:
        query.use_edns(0, payload=UDP_PAYLOAD, options=[dns.edns.ECSOption.from_text(subnet)] if subnet else None)
    return query


def pull_answer(data: bytes, query: dns.message.Message) -> dns.message.Message:
    """Decode the answer to `query`. A malformed record is left out and listed in the message's `errors`."""
    try:
        answer = dns.message.from_wire(data, continue_on_error=True)
    except (dns.exception.DNSException, ValueError) as error:
        raise WireError("a malformed DNS message") from error
    if not query.is_response(answer):
        raise WireError("a DNS message that does not answer the question")
    return answer


def is_truncated(answer: dns.message.Message) -> bool:
    return bool(answer.flags & dns.flags.TC)


def is_malformed(answer: dns.message.Message) -> bool:
    return bool(getattr(answer, "errors", None))


def ecs_scope(answer: dns.message.Message) -> int | None:
    return next((option.scopelen for option in answer.options if isinstance(option, dns.edns.ECSOption)), None)


@dataclass(frozen=True, slots=True)
class HttpsRecord:
    """A set of HTTPS records (RFC 9460), taken together. An `alias` overrides the rest."""

    alias: str | None = None
    alpn: tuple[str, ...] = ()
    ech: bool = False
    hints: tuple[str, ...] = ()


def read_https(records: dns.rrset.RRset) -> HttpsRecord:
    ordered = sorted(records, key=lambda record: record.priority)
    if ordered[0].priority == 0:
        return HttpsRecord(alias=name_text(ordered[0].target) if ordered[0].target != dns.name.root else None)

    def values(key: ParamKey, attribute: str) -> list[Any]:
        return [value for record in ordered for value in getattr(record.params.get(key), attribute, ())]

    alpn = (protocol.decode("ascii", "replace") for protocol in values(ParamKey.ALPN, "ids"))
    hints = values(ParamKey.IPV4HINT, "addresses") + values(ParamKey.IPV6HINT, "addresses")
    ech = any(ParamKey.ECH in record.params for record in ordered)
    return HttpsRecord(None, tuple(dict.fromkeys(alpn)), ech, tuple(dict.fromkeys(hints)))


def https_name(name: str, port: int) -> str:
    """Return the name that holds the HTTPS records for a host and port (RFC 9460, 9.1)."""
    return name if port == 443 else f"_{port}._https.{name}"


def name_text(name: dns.name.Name) -> str:
    return name.to_text(omit_final_dot=True).lower()


@dataclass(frozen=True, slots=True)
class Chain:
    """The queried name followed by its aliases, and the last name's records if the answer had any."""

    names: tuple[str, ...]
    records: dns.rrset.RRset | None


def follow(answer: dns.message.Message, names: tuple[str, ...], kind: RdataType) -> Chain:
    """Extend a chain of names by the CNAME records in an answer."""
    name = dns.name.from_text(names[-1])
    while not (records := answer.get_rrset(answer.answer, name, dns.rdataclass.IN, kind)):
        alias = answer.get_rrset(answer.answer, name, dns.rdataclass.IN, RdataType.CNAME)
        if not alias:
            return Chain(names, None)
        name = alias[0].target
        if name_text(name) in names:
            raise WireError("a CNAME loop")
        if len(names) > MAX_ALIASES:
            raise WireError(f"more than {MAX_ALIASES} CNAMEs in a row")
        names += (name_text(name),)
    return Chain(names, records)
