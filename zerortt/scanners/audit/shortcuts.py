"""What a host's shortcuts give away, and which it leaves unused."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from zerortt.mechanisms import tls12, tls13
from zerortt.mechanisms.base import Mechanism
from zerortt.model import Failure, Status
from zerortt.scanners.audit.catalogue import Found
from zerortt.scanners.visit import Visit
from zerortt.store.probetables import Quic, Tfo, Tls12, Tls13
from zerortt.units import format_duration

MOST_ADDRESSES = 8

_MOST_AMPLIFICATION = 3


@dataclass(frozen=True, slots=True)
class Scanned:
    tfo: Tfo
    tls12: Tls12
    tls13: Tls13
    quic: Quic
    rtt_ms: float | None

    @property
    def resumes_by(self) -> Mechanism[Any] | None:
        ways = (
            (self.tls13.resumed, tls13.PSK),
            (self.tls12.ticket_resumed, tls12.TICKET),
            (self.tls12.session_id_resumed, tls12.SESSION_ID),
        )
        return next((mechanism for works, mechanism in ways if works), None)


def _lacks_quic(quic: Quic) -> bool:
    """Silence on UDP is what a host without QUIC gives."""
    silences = (Status.TIMEOUT, Status.REFUSED, Status.UNREACHABLE)
    return quic.supported is False or (quic.supported is None and quic.status in silences)


def given_away(found: Scanned, max_hint_s: float) -> Iterator[Found]:
    rows: dict[str, Tls12 | Tls13 | Quic] = {"TLS 1.2": found.tls12, "TLS 1.3": found.tls13, "QUIC": found.quic}
    hints = [
        f"{name} {format_duration(hint)}" for name, row in rows.items() if (hint := row.ticket_hint_s or 0) > max_hint_s
    ]
    if hints:
        yield "long-hint", f"{', '.join(hints)}; the limit is {format_duration(max_hint_s)}"
    trials = {
        "TLS 1.2": (found.tls12.ticket_resumed, found.tls12.ticket_presentations),
        "TLS 1.3": (found.tls13.resumed, found.tls13.presentations),
        "QUIC": (found.quic.resumed, found.quic.presentations),
    }
    if refused := [f"{name} {count} times" for name, (verdict, count) in trials.items() if verdict is False and count]:
        yield "ticket-not-honoured", f"it refused its own fresh ticket: {', '.join(refused)}"
    if early := [name for name, row in (("TLS 1.3", found.tls13), ("QUIC", found.quic)) if row.early_data_accepted]:
        yield "early-data", f"it accepted a request in early data over {' and '.join(early)}"
    if (found.quic.amplification or 0) > _MOST_AMPLIFICATION:
        sent = f"{found.quic.unvalidated_bytes:,} bytes before our address was validated"
        yield "amplification", f"QUIC sent {sent}, {found.quic.amplification:.1f} times ours"
    if found.quic.supported and found.quic.amplification is None:
        yield "amplification-unknown", "QUIC sent its certificate only after our first reply"
    # TFO is no open end: this machine may have none.
    rows = {name: row for name, row in rows.items() if name != "QUIC" or not _lacks_quic(found.quic)}
    if open_ends := [f"{name}: {row.detail}" for name, row in rows.items() if row.status != Status.OK]:
        yield "inconclusive", "; ".join(open_ends)


def left_unused(found: Scanned) -> Iterator[Found]:
    cost = "1 round trip" + ("" if found.rtt_ms is None else f" ({found.rtt_ms:.1f} ms from here)")
    old, new, quic = found.tls12, found.tls13, found.quic
    if new.supported is False:
        yield "no-tls13", f"it has no TLS 1.3, which costs each full handshake {cost}"
    if (new.resumed, old.ticket_resumed, old.session_id_resumed) == (False, False, False):
        yield "no-resumption", f"nothing resumes, which costs a revisit a signature, and in TLS 1.2 {cost}"
    if new.supported and new.early_data_accepted is False:
        yield "no-early-data", f"TLS 1.3 takes no early data, which costs a revisit {cost}"
    if found.tfo.data_accepted is False:
        yield "no-tfo", f"it takes no data in a SYN, which costs a revisit {cost}"
    if _lacks_quic(quic):
        yield "no-quic", f"we got no HTTP/3 ({quic.detail}), which costs each connection {cost}"
    if quic.retry and quic.token_skips_retry is False:
        yield "retry-every-time", f"no token spares QUIC's Retry, which costs a revisit {cost}"


async def across_addresses(visit: Visit, mechanism: Mechanism[Any], tries: int) -> list[Found]:
    """Fresh credentials of the first address at each other one."""
    place, others = visit.place, []
    with suppress(Failure):
        others = await visit.context.resolver.addresses(place.name or place.host, place.family)
    refusing, doubts = [], []
    for address in [each for each in others if each != place.address][: MOST_ADDRESSES - 1]:
        there = visit.to(replace(place, address=address))
        trial = await there.trial(mechanism, await visit.obtain(mechanism), tries, same_credential=True)
        if trial.verdict is False and trial.outcomes:
            refusing.append(address)
        elif not trial.verdict:
            doubts.append(f"resuming at {address}: {trial.failure.detail if trial.failure else 'no credential'}")
    split = f"a {mechanism.name} credential of {place.address} was refused {tries} times at {', '.join(refusing)}"
    return [("resumption-split", split)] * bool(refusing) + [("inconclusive", doubt) for doubt in doubts[:1]]
