"""DNS questions, and what an answer says about a name."""

from dataclasses import dataclass

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.rdataclass
import dns.rrset
from dns.rdatatype import RdataType

from zerortt.wire.buffer import WireError

MAX_ALIASES = 16
UDP_PAYLOAD = 1232  # avoids fragmentation on any IPv6 path


def make_query(name: str, kind: RdataType, *, edns: bool = True) -> dns.message.Message:
    try:
        return dns.message.make_query(name, kind, use_edns=0 if edns else False, payload=UDP_PAYLOAD if edns else None)
    except dns.exception.DNSException as error:
        raise WireError(f"{name} cannot be asked for: {error}") from error


def pull_answer(data: bytes, query: dns.message.Message) -> dns.message.Message:
    """The answer to `query`. A malformed record is left out and listed in the message's `errors`."""
    try:
        answer = dns.message.from_wire(data, continue_on_error=True)
    except (dns.exception.DNSException, ValueError) as error:
        raise WireError("a malformed DNS message") from error
    if not query.is_response(answer):
        raise WireError("a DNS message that does not answer the question")
    return answer


def is_truncated(answer: dns.message.Message) -> bool:
    return bool(answer.flags & dns.flags.TC)


def name_text(name: dns.name.Name) -> str:
    return name.to_text(omit_final_dot=True).lower()


@dataclass(frozen=True, slots=True)
class Chain:
    """The names passed, from the one asked for to the last, and the last one's records if they came along."""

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
