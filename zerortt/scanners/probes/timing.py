"""How long does the host take to connect and to answer, over each protocol?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from zerortt.engine.visit import TOO_BUSY, Visit
from zerortt.mechanisms import quic, tls12, tls13
from zerortt.mechanisms.base import Mechanism
from zerortt.mechanisms.quic import QuicFacts
from zerortt.model import Failure, Status
from zerortt.net import clock
from zerortt.options.studies import ScanOptions
from zerortt.scanners.probes.base import Cost, Probe, ending
from zerortt.store.timingtables import Timing

_PROTOCOLS: dict[str, Mechanism[Any]] = {
    "tls12": tls12.ASKING,
    "tls13": replace(tls13.PSK, timed=True),
    "quic": replace(quic.PSK, timed=True),
}
_STALL_S = 0.001


async def _run(visit: Visit, options: ScanOptions) -> Sequence[Timing]:
    """The protocols take turns, in a changing order."""
    # The first of each warms both ends up, and is kept only if it is the last.
    rows = [row for protocol in _PROTOCOLS if not (row := await _time(visit, protocol, 1)).supported]
    left = [protocol for protocol in _PROTOCOLS if all(row.protocol != protocol for row in rows)]
    for repeat in range(1, options.repeats + 1):
        rows += [await _time(visit, protocol, repeat) for protocol in left]
        left = [*left[1:], *left[:1]]
    return rows


async def _time(visit: Visit, protocol: str, repeat: int) -> Timing:
    lost_s = clock.lost_s()
    outcome = await visit.obtain(_PROTOCOLS[protocol], "query")
    row, facts = Timing(protocol=protocol, repeat=repeat, supported=outcome.supported), outcome.facts
    if not (outcome.supported and facts and facts.handshake_ms is not None):
        return replace(row, **ending(outcome.failure, note=outcome.note))
    if clock.lost_s() - lost_s > _STALL_S:
        return replace(row, **ending(TOO_BUSY))
    unanswered = outcome.failure or Failure(Status.TIMEOUT, "no answer to the request")
    return replace(
        row,
        **ending(None if facts.answer_ms else unanswered),
        version=facts.version,
        retry=facts.retry if isinstance(facts, QuicFacts) else facts.hello_retry,
        connect_ms=round(facts.handshake_ms + 1000 * visit.connections[-1].tcp_s, 3),
        first_byte_ms=next(iter(facts.answer_ms), None),
    )


def _unreached(failure: Failure, options: ScanOptions) -> Sequence[Timing]:
    return [Timing(**ending(failure), protocol=protocol, repeat=1) for protocol in _PROTOCOLS]


PROBE = Probe(("timing",), _run, _unreached, lambda options: Cost(3 * options.repeats + 3, 8 * options.repeats + 8))
