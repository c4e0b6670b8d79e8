"""The columns that all TLS probes share, and the tickets and certificates stored beside them."""

from collections.abc import Sequence
from typing import TypedDict

from zerortt.mechanisms.base import Outcome
from zerortt.mechanisms.tls import TlsFacts
from zerortt.model import Credential
from zerortt.net import runclock
from zerortt.scanners.trial import Trial
from zerortt.scanners.visit import Visit
from zerortt.store.probetables import StoredCertificate, Ticket
from zerortt.store.schema import Time
from zerortt.wire.certificates import describe
from zerortt.wire.tickets import Layout, Sample, infer_key_name, ticket_prefix

_TICKETS_PER_CONNECTION = 8


class HandshakeColumns(TypedDict, total=False):
    version: str | None
    cipher: str | None
    group: str | None
    alpn: str | None
    handshake_ms: float | None
    certificate: bytes
    certificate_valid: bool
    certificate_error: str | None
    client_certificate_requested: bool


class TicketColumns(TypedDict):
    ticket_issued: bool | None
    ticket_hint_s: int | None
    ticket_length: int | None
    ticket_renewed: bool | None
    key_name: bytes | None
    ticket_layout: Layout | None


def handshake_columns(visit: Visit, facts: TlsFacts | None) -> HandshakeColumns:
    """Also keeps the certificate."""
    if facts is None:
        return {}
    columns = HandshakeColumns(
        version=facts.version,
        cipher=facts.cipher,
        group=facts.group,
        alpn=facts.alpn,
        handshake_ms=facts.handshake_ms,
        client_certificate_requested=facts.certificate_requested,
    )
    if not facts.chain:
        return columns
    fingerprint = keep_certificate(visit, facts.chain[0])
    problem = certificate_problem(visit, facts)
    return columns | HandshakeColumns(
        certificate=fingerprint, certificate_valid=problem is None, certificate_error=problem
    )


def certificate_problem(visit: Visit, facts: TlsFacts) -> str | None:
    """Why the handshake's chain is not valid for the host, or None."""
    unsigned = "the handshake is not signed by the certificate's key" if facts.signature_valid is False else None
    return visit.context.roots.problem(facts.chain, visit.endpoint.host, runclock.now()) or unsigned


def ticket_columns(
    visit: Visit, obtained: Outcome[TlsFacts], trial: Trial[TlsFacts], mechanisms: Sequence[str]
) -> TicketColumns:
    """Also keeps the tickets of `mechanisms`."""
    keep_tickets(visit, mechanisms)
    layout, key_name = infer_key_name(samples_of(visit, mechanisms))
    first = next(iter(obtained.credentials), None)
    return TicketColumns(
        ticket_issued=obtained.issued,
        ticket_hint_s=first.hint_s if first else None,
        ticket_length=len(first.token) if first else None,
        ticket_renewed=trial.outcomes[-1].issued if trial.verdict else None,
        key_name=key_name,
        ticket_layout=layout,
    )


def keep_tickets(visit: Visit, mechanisms: Sequence[str]) -> None:
    for connection, ticket in tickets_of(visit, mechanisms):
        if ticket.id in visit.kept_tickets:
            continue
        visit.kept_tickets.add(ticket.id)
        row = Ticket(
            mechanism=ticket.mechanism,
            credential_id=ticket.id,
            connection=connection,
            length=len(ticket.token),
            prefix=ticket_prefix(ticket.token),
            hint_s=ticket.hint_s,
            max_early_data=ticket.max_early_data,
        )
        visit.keep(row, ticket.issued_at)


def samples_of(visit: Visit, mechanisms: Sequence[str]) -> list[Sample]:
    return [Sample(number, len(t.token), ticket_prefix(t.token)) for number, t in tickets_of(visit, mechanisms)]


def tickets_of(visit: Visit, mechanisms: Sequence[str]) -> list[tuple[int, Credential]]:
    """Each with the number of its connection."""
    return [
        (connection, ticket)
        for connection, outcome in enumerate(visit.history[visit.first_own :], visit.first_own + 1)
        for ticket in outcome.credentials[:_TICKETS_PER_CONNECTION]
        if ticket.mechanism in mechanisms
    ]


def from_one_connection(visit: Visit, mechanisms: Sequence[str]) -> bool:
    """Whether a key name still lacks its second witness."""
    return len({connection for connection, _ in tickets_of(visit, mechanisms)}) == 1


def keep_certificate(visit: Visit, der: bytes) -> bytes:
    """Gives its fingerprint."""
    leaf = describe(der)
    not_before, not_after = (None if t is None else Time(t) for t in (leaf.not_before, leaf.not_after))
    visit.keep(
        StoredCertificate(
            fingerprint=leaf.fingerprint,
            names=leaf.names,
            subject=leaf.subject,
            issuer=leaf.issuer,
            not_before=not_before,
            not_after=not_after,
        )
    )
    return leaf.fingerprint
