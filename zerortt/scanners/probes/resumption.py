"""Trying TLS 1.3 tickets, first alone and then with early data."""

from dataclasses import replace

from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.mechanisms.tls import TlsFacts
from zerortt.model import Failure, Status
from zerortt.scanners.probes import handshake
from zerortt.scanners.probes.base import Ending, ending, pool_seen
from zerortt.scanners.serverpools import REFUSALS_BY_ISSUER
from zerortt.scanners.trial import Plan, Trial, again_at_pool, run_trial
from zerortt.scanners.visit import Visit
from zerortt.store.probetables import WhyNot

_DISCARDED = "its tickets have a lifetime of 0, which tells clients to discard them"  # RFC 8446, 4.6.1


class ResumptionColumns(Ending, handshake.HandshakeColumns, handshake.TicketColumns):
    supported: bool | None
    tickets: int | None
    max_early_data: int | None
    resumed: bool | None
    presentations: int
    acceptances: int
    early_data_accepted: bool | None
    early_data_presentations: int
    early_data_acceptances: int
    early_data_http_status: int | None
    http_status: int | None
    hello_retry: bool | None
    classic_hello: bool | None
    why_not: WhyNot | None
    early_data_why_not: WhyNot | None
    pool_seen: bool | None


async def examine(
    visit: Visit,
    obtained: Outcome[TlsFacts],
    psk: Mechanism[TlsFacts],
    zero_rtt: Mechanism[TlsFacts],
    tries: int | None,
) -> ResumptionColumns:
    usable = replace(obtained, credentials=tuple(ticket for ticket in obtained.credentials if ticket.hint_s != 0))
    note = _DISCARDED if obtained.credentials and not usable.credentials else obtained.note
    plain = await run_trial(visit, psk, usable, Plan(tries))
    early = await _try_early_data(visit, usable, plain, zero_rtt, tries)
    resumed_early = any(outcome.used_up for outcome in early.outcomes)
    if early.verdict is False and early.outcomes and not resumed_early and plain.verdict is not False:
        # A pool's miss says nothing about early data.
        never_resumed = Failure(Status.REJECTED, "no ticket with early data was resumed")
        early = Trial(outcomes=early.outcomes, failure=never_resumed)
    mechanisms = [psk.name, zero_rtt.name]
    if tries != 0 and handshake.from_one_connection(visit, mechanisms):
        await visit.obtain(psk)
    answer = early.outcomes[-1].facts if early.verdict else None
    return ResumptionColumns(
        **ending(obtained.failure, None if resumed_early else plain.failure, early.failure, note=note),
        **handshake.handshake_columns(visit, obtained.facts),
        **handshake.ticket_columns(visit, obtained, plain, mechanisms),
        supported=obtained.supported,
        tickets=len(obtained.credentials) if obtained.supported and not obtained.failure else None,
        max_early_data=max((ticket.max_early_data for ticket in obtained.credentials), default=None),
        resumed=resumed_early or plain.verdict,
        presentations=len(plain.outcomes),
        acceptances=plain.acceptances,
        early_data_accepted=early.verdict,
        early_data_presentations=len(early.outcomes),
        early_data_acceptances=early.acceptances,
        early_data_http_status=answer.http_status if answer else None,
        http_status=obtained.facts.http_status if obtained.facts else None,
        hello_retry=obtained.facts.hello_retry if obtained.supported and obtained.facts else None,
        classic_hello=obtained.facts.classic_hello if obtained.supported and obtained.facts else None,
        why_not=None if resumed_early else plain.why_not,
        early_data_why_not=early.why_not,
        pool_seen=pool_seen(visit, obtained),
    )


async def _try_early_data(
    visit: Visit,
    obtained: Outcome[TlsFacts],
    plain: Trial[TlsFacts],
    zero_rtt: Mechanism[TlsFacts],
    tries: int | None,
) -> Trial[TlsFacts]:
    """With a ticket never presented before, since tickets can be single-use."""
    offered = [ticket for outcome in (obtained, *plain.outcomes) for ticket in outcome.credentials]
    if tries == 0 or not any(ticket.max_early_data for ticket in offered):
        return await run_trial(visit, zero_rtt, replace(obtained, credentials=()), Plan(tries))
    # Only the newest connection's tickets will do: some servers drop a session's others when one is used.
    newest = plain.outcomes[-1].credentials if plain.outcomes else ()
    fresh = tuple(ticket for ticket in newest if ticket.max_early_data)
    # Where nothing resumes, chance has been ruled out already.
    plan = Plan(tries or REFUSALS_BY_ISSUER) if plain.verdict is False else Plan(tries)
    source = Outcome(credentials=fresh) if fresh else await visit.obtain(zero_rtt)
    if not (source.credentials or source.failure):  # An earlier server allowed early data, and this one does not.
        visit.pool.missed = True
    return await run_trial(visit, zero_rtt, await again_at_pool(visit, zero_rtt, source), plan)
