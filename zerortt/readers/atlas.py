"""Parsing RIPE Atlas ping and DNS results of any firmware version."""

import base64
import ipaddress
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean
from typing import Any

import dns.exception
import dns.message
import dns.rcode
from dns.rdatatype import RdataType

from zerortt.errors import InputError
from zerortt.readers.jsontext import as_list, as_number, as_text, dig, elements
from zerortt.readers.names import BadValue, parse_address
from zerortt.readers.text import Text

# Beside any name with "whoami" in it, these answer with the address of whoever asks.
_WHOAMI_NAMES = ("o-o.myaddr.l.google.com", "resolver.dnscrypt.info", "google-pdns-info.andzinski.pl")
_PRIVATE = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16 224.0.0.0/3 ::/3 fc00::/6
"""
_PRIVATE_NETWORKS = [ipaddress.ip_network(network) for network in _PRIVATE.split()]


@dataclass(frozen=True, slots=True)
class Reply:
    """One ping or query of an Atlas probe, with either its `rtt_ms` or the `reason` why it has none.

    `question` is there only if one set of records answered it. Behind an alias, `ttl_s` would be that of the last set,
    which may have been cached while the others were not.
    """

    probe_id: int | None
    measurement_id: int | None
    is_ping: bool
    probe_address: str | None = None
    time: float | None = None
    target: str | None = None
    rtt_ms: float | None = None
    reason: str | None = None
    detail: str | None = None
    echoes: int | None = None
    rcode: str | None = None
    ttl_s: int | None = None
    outward: str | None = None
    question: str | None = None

    def met_cache(self, full_ttl_s: int | None) -> bool:
        """Whether the TTL has run down from that of another answer to the question, by more than a lookup explains."""
        if not (self.question and self.ttl_s and full_ttl_s and self.rtt_ms is not None):
            return False
        return full_ttl_s - self.ttl_s > 1 + self.rtt_ms / 1000


@lru_cache(maxsize=2**16)
def is_private(address: str) -> bool:
    """Return whether an address is local to some network, so that it has no AS and no probe would ping it."""
    parsed = ipaddress.ip_address(address)
    return any(parsed in network for network in _PRIVATE_NETWORKS)


def read_replies(text: Text, whoami: Sequence[str] = ()) -> list[Reply]:
    results = list(elements(text))
    if not any(dig(result, "prb_id") is not None for result in results):
        cause = "it has no entry with a prb_id"
        if results and (dig(results[0], "error") or dig(results[0], "errors")):
            cause = f"it is an error message ({error_text(results[0])})"
        raise InputError(f"{text.label} holds no Atlas results: {cause}. Download a measurement's results.")
    return [reply for result in results for reply in replies_in(result, whoami)]


def error_text(body: Any) -> str:
    """Return the text of an error response from the Atlas API, whichever shape it has."""
    if isinstance(body, dict):
        parts = (value for key, value in body.items() if key not in ("status", "code", "title", "source"))
        return error_text(list(parts)) or as_text(body.get("title"))
    if isinstance(body, list):
        return "; ".join(dict.fromkeys(filter(None, map(error_text, body))))
    return " ".join(re.sub("<[^>]*>", " ", as_text(body)[:5000]).split())[:300]


def replies_in(result: Any, whoami: Sequence[str] = ()) -> Iterator[Reply]:
    """Yield the replies in one Atlas result: one for each resolver if the probe asked its own.

    `whoami` adds names, or their zones, that answer with the address of whoever asks.
    """
    probe, measurement = (as_number(dig(result, key)) for key in ("prb_id", "msm_id"))
    kind = dig(result, "type") or ("ping" if dig(result, "avg") is not None else "dns")
    sources = (_address(dig(result, key)) for key in ("from", "src_addr"))
    blank = Reply(
        probe_id=None if probe is None else int(probe),
        measurement_id=None if measurement is None else int(measurement),
        is_ping=kind == "ping",
        probe_address=next((address for address in sources if address and not is_private(address)), None),
    )
    for entry in as_list(dig(result, "resultset")) or [result]:
        time = as_number(dig(entry, "time")) or as_number(dig(result, "timestamp")) or 0
        target = next(filter(None, (_address(dig(entry, key)) for key in ("dst_addr", "addr", "dst_name"))), None)
        reply = replace(blank, target=target, time=time if 0 < time < 2**33 else None)
        if probe is None:
            yield replace(reply, reason="malformed", detail="no probe is named")
        elif kind not in ("ping", "dns"):
            yield replace(reply, reason="unsupported", detail=f"a measurement of type {str(kind)[:30]!r}")
        else:
            yield _ping(reply, entry) if reply.is_ping else _query(reply, entry, whoami)


def _ping(reply: Reply, entry: Any) -> Reply:
    packets = as_list(dig(entry, "result"))
    echoes = [as_number(dig(packet, "rtt")) for packet in packets if not dig(packet, "dup") and not dig(packet, "late")]
    if times := [rtt for rtt in echoes if rtt is not None and rtt >= 0]:
        return replace(reply, rtt_ms=round(fmean(times), 3), echoes=len(times))
    # The earliest firmware gives only a summary.
    if not packets and (mean := as_number(dig(entry, "avg")) or 0) > 0:
        return replace(reply, rtt_ms=round(mean, 3), echoes=int(as_number(dig(entry, "rcvd")) or 0) or None)
    errors = [dig(entry, key) for key in ("dnserr", "err", "error")] + [dig(packet, "error") for packet in packets]
    if error := next(filter(None, errors), None):
        return _failed(reply, error)
    return replace(reply, reason="timeout", detail="no echo")


def _query(reply: Reply, entry: Any, whoami: Sequence[str]) -> Reply:
    if error := dig(entry, "error"):
        return _failed(reply, error)
    if (rtt_ms := as_number(dig(entry, "result", "rt"))) is None or rtt_ms < 0:
        return replace(reply, reason="malformed", detail="no response time")
    reply = replace(reply, rtt_ms=rtt_ms)
    try:
        message = dns.message.from_wire(base64.b64decode(as_text(dig(entry, "result", "abuf"))), continue_on_error=True)
    except (dns.exception.DNSException, ValueError):
        return reply
    ttl_s = message.answer[-1].ttl if message.answer else None
    reply = replace(reply, rcode=dns.rcode.to_text(message.rcode()), ttl_s=ttl_s)
    name = message.question[0].name.to_text(omit_final_dot=True).lower() if message.question else ""
    if name and sum(records.rdtype != RdataType.RRSIG for records in message.answer) == 1:
        reply = replace(reply, question=f"{name} {message.question[0].rdtype.name}")
    if "whoami" in name or any(f".{name}".endswith(f".{known}") for known in (*_WHOAMI_NAMES, *whoami)):
        return replace(reply, outward=_outward_address(message))
    return reply


def _outward_address(message: dns.message.Message) -> str | None:
    """Return the resolver's outward address from the answer to a whoami query.

    A TXT answer may also hold a client subnet. Akamai marks the resolver's address with "ns".
    """
    kinds = (RdataType.A, RdataType.AAAA, RdataType.TXT)
    texts = [record.to_text() for records in message.answer if records.rdtype in kinds for record in records]
    texts.sort(key=lambda text: not text.startswith('"ns"'))
    found = (_address(word) for text in texts for word in re.findall(r"[\w.:/]+", text))
    return next((address for address in found if address and not is_private(address)), None)


def _failed(reply: Reply, error: Any) -> Reply:
    detail = as_text(error) or json.dumps(error)
    return replace(reply, reason="timeout" if "timeout" in detail.lower() else "error", detail=detail[:200])


def _address(value: Any) -> str | None:
    with suppress(BadValue):
        return parse_address(as_text(value).partition("%")[0])
    return None
