"""Does the host speak QUIC, and what do its tokens and tickets save?"""

from dataclasses import replace

from dns.rdatatype import RdataType

from zerortt.mechanisms import tls12, tls13
from zerortt.mechanisms.base import Outcome
from zerortt.mechanisms.quic import NEVER_RETRIES, PSK, TOKEN, ZERO_RTT, QuicFacts, tokens_of
from zerortt.mechanisms.quicversions import offered_versions
from zerortt.mechanisms.tls import TlsFacts
from zerortt.model import Failure, Status
from zerortt.net.line import Line
from zerortt.scanners.probes.base import Cost, ending, single_row
from zerortt.scanners.probes.resumption import examine
from zerortt.scanners.visit import Trial, Visit
from zerortt.store.probetables import Quic
from zerortt.wire.dns import https_name, read_https
from zerortt.wire.exchange import advertises_h3
from zerortt.wire.quic.versions import is_google, version_name

_NEGOTIATION_PATIENCE_S = 2  # many servers never negotiate, and this one is known to be awake
_MAX_HTTPS_ALIASES = 4


async def ask(visit: Visit, tries: int) -> Quic:
    """The shortcuts, for any service over QUIC."""
    first = await visit.obtain(PSK)
    row = Quic(**await examine(visit, first, PSK, ZERO_RTT, tries))
    facts, tokens = first.facts, tokens_of(first)
    if not (first.supported and facts):
        return replace(row, new_token=first.supported)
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
    trial = await visit.trial(TOKEN, tokens, tries)
    row = replace(row, token_skips_retry=trial.verdict, token_presentations=len(trial.outcomes))
    if not trial.verdict:
        return _with_status(row, tokens.failure or trial.failure)
    again = await visit.trial(TOKEN, tokens, tries)
    elsewhere = await _from_another_address(visit, trial.outcomes[-1], tries)
    bound = None if elsewhere.verdict is None else not elsewhere.verdict
    row = replace(row, token_reusable=again.verdict, token_address_bound=bound)
    return _with_status(row, again.failure or elsewhere.failure)


async def _from_another_address(visit: Visit, latest: Outcome[QuicFacts], tries: int) -> Trial[QuicFacts]:
    """With a token never presented, so that single use does not pass for binding."""
    sources = visit.context.network.sources_for(visit.endpoint.address)
    if len(set(sources)) < 2:
        return Trial()
    fresh = latest if latest.credentials else await visit.obtain(TOKEN)
    if not fresh.credentials:
        return Trial(failure=fresh.failure)
    return await visit.trial(TOKEN, fresh, tries, next(source for source in sources if source != sources[0]))


def _with_status(row: Quic, failure: Failure | None, note: str | None = None) -> Quic:
    return row if row.status != Status.OK else replace(row, **ending(failure, note=note))


async def _ask_web(visit: Visit, tries: int) -> Quic:
    row = await ask(visit, tries)
    versions = await _versions(visit, visit.first_outcomes[PSK.name])
    return replace(
        row,
        versions=None if versions is None else tuple(map(version_name, versions)),
        google_quic=None if versions is None else any(map(is_google, versions)),
        https_h3=await _https_record_has_h3(visit),
        alt_svc_h3=await _alt_svc_has_h3(visit),
    )


async def _versions(visit: Visit, first: Outcome[object]) -> tuple[int, ...] | None:
    """A server of other versions has answered our Initial with its list, so silence needs no second question."""
    if isinstance(first.facts, QuicFacts) and first.facts.versions is not None:
        return first.facts.versions
    if first.failure and not first.supported and first.failure.status not in (Status.REJECTED, Status.PROTOCOL_ERROR):
        return None

    async def negotiate(line: Line) -> Outcome[tuple[int, ...]]:
        return Outcome(facts=await offered_versions(line, visit.endpoint, _NEGOTIATION_PATIENCE_S))

    return (await visit.call("quic", "query", negotiate)).facts


async def _https_record_has_h3(visit: Visit) -> bool | None:
    if not visit.place.name:
        return None
    name = https_name(visit.place.name, visit.place.port)
    try:
        for _ in range(_MAX_HTTPS_ALIASES):
            records = (await visit.context.resolver.lookup(name, RdataType.HTTPS)).records
            if not records:
                return False
            if not (https := read_https(records)).alias:
                return "h3" in https.alpn
            name = https.alias
    except Failure as failure:
        return False if failure.status == Status.NXDOMAIN else None
    return None


async def _alt_svc_has_h3(visit: Visit) -> bool | None:
    """From the answer that the tls13 probe got. Without that probe, or without TLS 1.3, it asks itself."""
    over_tcp = visit.first_outcomes.get(tls13.PSK.name) or await visit.obtain(tls13.PSK, "query")
    if over_tcp.supported is False:
        over_tcp = await visit.obtain(tls12.ASKING, "query")
    facts = over_tcp.facts
    return advertises_h3(facts.answers[0].alt_svc) if isinstance(facts, TlsFacts) and facts.answers else None


def cost(tries: int) -> Cost:
    return Cost(5 if tries else 2, 8 + 12 * tries, queries=1)


PROBE = single_row(("quic", "tickets", "certificates"), Quic, _ask_web, cost)
