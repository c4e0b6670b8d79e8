"""Getting a web host's answer to `HEAD /`."""

from dataclasses import replace

from zerortt.engine.visit import Visit
from zerortt.mechanisms import tls12, tls13
from zerortt.mechanisms.base import Outcome
from zerortt.mechanisms.tls import TlsFacts
from zerortt.model import Failure, Status
from zerortt.wire.exchange import Answer

_WAITING = replace(tls13.PSK, timed=True)


async def head(visit: Visit) -> Answer:
    """Send `HEAD /` over TLS 1.3, or over TLS 1.2 if the host has only that. Raise `Failure` if no answer comes."""
    outcome = await visit.obtain(_WAITING, "query")
    if outcome.supported is False:
        outcome = await visit.obtain(tls12.WITH_REQUEST, "query")
    if answer := _answer_in(outcome):
        return answer
    if outcome.failure:
        raise outcome.failure
    # The mechanisms wait for an answer until half the time is up.
    has_waited = visit.connections[-1].duration_s >= visit.context.network.timeout_s / 2
    raise Failure(Status.TIMEOUT if has_waited else Status.REJECTED, outcome.note or "no HTTP answer to HEAD /")


async def earlier_head(visit: Visit) -> Answer | None:
    """Return the answer that the visit's first TLS 1.3 connection got. Connect again only if there is none."""
    outcome: Outcome[object] = visit.first_outcomes.get(tls13.PSK.name) or await visit.obtain(tls13.PSK, "query")
    if outcome.supported is False:
        outcome = await visit.obtain(tls12.WITH_REQUEST, "query")
    elif outcome.facts and not (_answer_in(outcome) or outcome.failure):
        outcome = await visit.obtain(_WAITING, "query")  # The tickets came, and we left before a slow answer did.
    return _answer_in(outcome)


def _answer_in(outcome: Outcome[object]) -> Answer | None:
    return outcome.facts.answers[0] if isinstance(outcome.facts, TlsFacts) and outcome.facts.answers else None
