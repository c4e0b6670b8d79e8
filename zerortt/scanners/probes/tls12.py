"""Does the host resume TLS 1.2 sessions, by ID and by ticket?"""

from zerortt.mechanisms.tls12 import SESSION_ID, TICKET
from zerortt.scanners.probes import handshake
from zerortt.scanners.probes.base import Cost, ending, single_row
from zerortt.scanners.visit import Visit
from zerortt.store.probetables import Tls12


async def ask(visit: Visit, tries: int) -> Tls12:
    with_id = await visit.obtain(SESSION_ID)
    by_id = await visit.trial(SESSION_ID, with_id, tries)
    with_ticket = await visit.obtain(TICKET) if with_id.supported and not with_id.failure else with_id
    if with_ticket.credentials:  # An ID has no hint, but servers give it the lifetime of their tickets.
        by_id = by_id.unless_later_than(with_ticket.credentials[0].hint_s)
    by_ticket = await visit.trial(TICKET, with_ticket, tries)
    if tries and handshake.from_one_connection(visit, [TICKET.name]):
        await visit.obtain(TICKET)
    return Tls12(
        **ending(with_id.failure, by_id.failure, with_ticket.failure, by_ticket.failure, note=with_id.note),
        **handshake.handshake_columns(visit, with_id.facts),
        **handshake.ticket_columns(visit, with_ticket, by_ticket, [TICKET.name]),
        supported=with_id.supported,
        session_id_issued=with_id.issued,
        session_id_resumed=by_id.verdict,
        session_id_presentations=len(by_id.outcomes),
        session_id_acceptances=by_id.acceptances,
        ticket_resumed=by_ticket.verdict,
        ticket_presentations=len(by_ticket.outcomes),
        ticket_acceptances=by_ticket.acceptances,
    )


def cost(tries: int) -> Cost:
    return Cost(5, 6 + 2 * tries) if tries else Cost(2, 4)


PROBE = single_row(("tls12", "tickets", "certificates"), Tls12, ask, cost)
