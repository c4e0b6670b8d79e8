"""Does the host resume TLS 1.2 sessions, by ID and by ticket?"""

from zerortt.engine.visit import Visit
from zerortt.mechanisms.base import Outcome
from zerortt.mechanisms.tls import TlsFacts
from zerortt.mechanisms.tls12 import SESSION_ID, TICKET
from zerortt.scanners.probes import handshake
from zerortt.scanners.probes.base import Cost, ending, pool_seen, single_row
from zerortt.scanners.trial import Plan, Trial, again_at_pool, most_presentations, run_trial
from zerortt.store.probetables import Tls12


async def ask(visit: Visit, tries: int | None) -> Tls12:
    """Tickets go first, because their key names can show a pool and session IDs cannot."""
    with_ticket, by_ticket = await _try_tickets(visit, tries)
    knew_of_pool = visit.pool.seen
    with_id = with_ticket
    if with_ticket.supported and not with_ticket.failure:
        with_id = await again_at_pool(visit, SESSION_ID, await visit.obtain(SESSION_ID))
    # An ID has no hint, but servers give it the lifetime of their tickets.
    hint_s = with_ticket.credentials[0].hint_s if with_ticket.credentials else None
    by_id = await run_trial(visit, SESSION_ID, with_id, Plan(tries, hint_s=hint_s))
    if tries is None and by_ticket.verdict is False and visit.pool.seen and not knew_of_pool:
        with_ticket, by_ticket = await _try_tickets(visit, tries)
    return Tls12(
        **ending(with_ticket.failure, by_ticket.failure, with_id.failure, by_id.failure, note=with_ticket.note),
        **handshake.handshake_columns(visit, with_ticket.facts),
        **handshake.ticket_columns(visit, with_ticket, by_ticket, [TICKET.name]),
        supported=with_ticket.supported,
        session_id_issued=with_id.issued,
        session_id_resumed=by_id.verdict,
        session_id_presentations=len(by_id.outcomes),
        session_id_acceptances=by_id.acceptances,
        session_id_why_not=by_id.why_not,
        ticket_resumed=by_ticket.verdict,
        ticket_presentations=len(by_ticket.outcomes),
        ticket_acceptances=by_ticket.acceptances,
        ticket_why_not=by_ticket.why_not,
        pool_seen=pool_seen(visit, with_ticket, with_id),
    )


async def _try_tickets(visit: Visit, tries: int | None) -> tuple[Outcome[TlsFacts], Trial[TlsFacts]]:
    obtained = await again_at_pool(visit, TICKET, await visit.obtain(TICKET))
    trial = await run_trial(visit, TICKET, obtained, Plan(tries))
    if tries != 0 and handshake.from_one_connection(visit, [TICKET.name]):
        await visit.obtain(TICKET)
    return obtained, trial


def cost(tries: int | None) -> Cost:
    """At worst, both kinds are refused before a pool shows, and again after."""
    return Cost(2, 4) if tries == 0 else Cost(5, 26 + 3 * most_presentations(tries))


PROBE = single_row(("tls12", "tickets", "certificates"), Tls12, ask, cost)
