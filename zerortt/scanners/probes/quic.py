"""Does the host speak QUIC, and what do its tokens and tickets save?"""

from dataclasses import replace
from functools import partial

from zerortt.engine.visit import Visit
from zerortt.mechanisms.base import Outcome
from zerortt.mechanisms.quic import (
    NEVER_RETRIES,
    PSK,
    TOKEN,
    ZERO_RTT,
    QuicFacts,
    offered_versions,
    tokens_of,
    with_small_hello,
)
from zerortt.model import Failure, Status
from zerortt.net.dialer import Dialer
from zerortt.scanners import quicsearch
from zerortt.scanners.probes.base import Cost, ending, pool_seen, single_row
from zerortt.scanners.probes.handshake import examine
from zerortt.scanners.trial import Plan, Trial, most_presentations, run_trial
from zerortt.store.probetables import FoundBy, Quic
from zerortt.wire.alternatives import Alternative
from zerortt.wire.quic.versions import is_google, version_name

_NEGOTIATION_PATIENCE_S = 2  # many servers never negotiate, and this one is known to be awake


async def ask(visit: Visit, tries: int | None) -> Quic:
    """The shortcuts, for any service over QUIC."""
    return await _examine(visit, await quicsearch.obtain_anywhere(visit, PSK), tries)


async def _examine(visit: Visit, first: Outcome[QuicFacts], tries: int | None) -> Quic:
    row = Quic(**await examine(visit, first, PSK, ZERO_RTT, tries))
    facts, tokens = first.facts, tokens_of(first)
    if first.supported is not None:
        endpoint = visit.endpoint_for(PSK.name)
        row = replace(row, quic_address=endpoint.address, quic_port=endpoint.port)
    if not (first.supported and facts):
        return replace(row, new_token=first.supported)
    if facts.needs_small_hello:
        measure = partial(with_small_hello, endpoint=visit.endpoint_for(PSK.name), facts=facts)
        facts = (await visit.call(PSK.name, "query", measure)).facts or facts
    row = replace(
        row,
        retry=facts.retry,
        new_token=tokens.issued,
        tokens=None if tokens.failure else len(tokens.credentials),
        token_length=len(tokens.credentials[0].token) if tokens.credentials else None,
        amplification=facts.amplification,
        unvalidated_bytes=facts.unvalidated_bytes,
        transport_parameters=facts.parameters,
    )
    if not facts.retry:
        return _with_status(row, tokens.failure, NEVER_RETRIES if tokens.credentials else None)
    row = await _with_token_verdicts(visit, row, tokens, tries)
    return replace(row, pool_seen=pool_seen(visit, first, tokens))


async def _with_token_verdicts(visit: Visit, row: Quic, tokens: Outcome[QuicFacts], tries: int | None) -> Quic:
    trial = await run_trial(visit, TOKEN, tokens, Plan(tries))
    row = replace(
        row, token_skips_retry=trial.verdict, token_presentations=len(trial.outcomes), token_why_not=trial.why_not
    )
    if not trial.honoured:
        return _with_status(row, tokens.failure or trial.failure, trial.note)
    again = await run_trial(visit, TOKEN, Outcome(credentials=(trial.honoured,)), Plan(tries, same_credential=True))
    elsewhere = await _from_another_address(visit, trial.outcomes[-1], tries)
    bound = None if elsewhere.verdict is None else not elsewhere.verdict
    row = replace(row, token_reusable=again.verdict, token_address_bound=bound)
    return _with_status(row, again.failure or elsewhere.failure, again.note or elsewhere.note)


async def _from_another_address(visit: Visit, latest: Outcome[QuicFacts], tries: int | None) -> Trial[QuicFacts]:
    """With a token never presented, so that single use does not pass for binding."""
    sources = visit.context.network.sources_for(visit.endpoint_for(TOKEN.name).address)
    if len(set(sources)) < 2:
        return Trial()
    fresh = latest if latest.credentials else await visit.obtain(TOKEN)
    if not fresh.credentials:
        return Trial(failure=fresh.failure)
    other = next(source for source in sources if source != sources[0])
    return await run_trial(visit, TOKEN, fresh, Plan(tries, same_credential=True, source=other))


def _with_status(row: Quic, failure: Failure | None, note: str | None = None) -> Quic:
    return row if row.status != Status.OK else replace(row, **ending(failure, note=note or row.detail))


async def _ask_web(visit: Visit, tries: int | None) -> Quic:
    advertised = await quicsearch.find_advertised(visit)
    first = await visit.obtain(PSK)
    found_by = None if first.supported is None else FoundBy.USUAL_PORT
    if quicsearch.may_be_elsewhere(visit, first):
        first, found_by = await quicsearch.obtain_where_advertised(visit, PSK, first, advertised)
    row = await _examine(visit, first, tries)
    versions = await _versions(visit, first)
    return replace(
        row,
        versions=None if versions is None else tuple(map(version_name, versions)),
        google_quic=None if versions is None else any(map(is_google, versions)),
        https_h3=None if advertised.https_record is None else bool(advertised.https_record),
        alt_svc_h3=None if advertised.alt_svc is None else bool(advertised.alt_svc),
        https_endpoints=_as_text(advertised.https_record),
        alt_svc_endpoints=_as_text(advertised.alt_svc),
        found_by=found_by,
    )


def _as_text(alternatives: tuple[Alternative, ...] | None) -> tuple[str, ...] | None:
    return None if alternatives is None else tuple(map(str, alternatives))


async def _versions(visit: Visit, first: Outcome[object]) -> tuple[int, ...] | None:
    """A server of other versions has answered our Initial with its list, so silence needs no second question."""
    if isinstance(first.facts, QuicFacts) and first.facts.versions is not None:
        return first.facts.versions
    if first.failure and not first.supported and first.failure.status not in (Status.REJECTED, Status.PROTOCOL_ERROR):
        return None

    async def negotiate(dialer: Dialer) -> Outcome[tuple[int, ...]]:
        return Outcome(facts=await offered_versions(dialer, visit.endpoint_for(PSK.name), _NEGOTIATION_PATIENCE_S))

    return (await visit.call("quic", "query", negotiate)).facts


def cost(tries: int | None) -> Cost:
    """Tickets are tried alone and with early data, and tokens in three trials, each with its control.

    Each first contact takes up to six connections where the large hello breaks.
    """
    return Cost(2 if tries == 0 else 5, 40 + 2 * quicsearch.MOST_ENDPOINTS + 5 * most_presentations(tries), queries=1)


PROBE = single_row(("quic", "tickets", "certificates"), Quic, _ask_web, cost)
