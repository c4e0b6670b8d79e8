"""Does a resolver answer over each transport, how fast, and with which shortcuts?

The shortcuts are found by the web's probes, at another port and under another ALPN.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

from dns.rcode import Rcode
from dns.rdatatype import RdataType

from zerortt.engine.visit import Visit
from zerortt.mechanisms import services
from zerortt.mechanisms.base import Outcome
from zerortt.mechanisms.tls import TlsFacts
from zerortt.mechanisms.tls12 import ASKING
from zerortt.mechanisms.tls13 import PSK
from zerortt.model import Failure, Service, Status
from zerortt.net.dialer import Dialer
from zerortt.net.dnsio import ask_udp
from zerortt.options.studies import ScanOptions
from zerortt.options.values import TRANSPORT_PORTS, transport_ports
from zerortt.scanners.probes import quic, tfo, tls12, tls13
from zerortt.scanners.probes.base import Cost, Probe, ending
from zerortt.store.probetables import Handshake, ResolverTransport
from zerortt.store.schema import Row
from zerortt.wire.dns import make_query


async def _run(visit: Visit, options: ScanOptions) -> Sequence[ResolverTransport]:
    rows = []
    for transport, port in transport_ports(options.transports).items():
        # A listed port is a URL's, unless it is one of those that DNS has to itself.
        listed = visit.place.port if transport == "doh" and visit.place.port not in (53, 853) else None
        port = port or listed or TRANSPORT_PORTS[transport]
        there = visit.at(port, Service.DOH if transport == "doh" else Service.DNS)
        ask = {"udp": _over_udp, "doq": _over_quic}.get(transport, _over_tls)
        rows.append(await ask(there, ResolverTransport(transport=transport, transport_port=port), options.tries))
    return rows


async def _over_udp(visit: Visit, row: ResolverTransport, tries: int | None) -> ResolverTransport:
    seen: list[tuple[str, float | None]] = []

    async def twice(dialer: Dialer) -> Outcome[None]:
        async with dialer.udp(visit.endpoint) as channel:
            for _ in range(2):
                query, resent, started = make_query(dialer.network.query, RdataType.A), False, time.monotonic()

                async def before_resend() -> None:
                    nonlocal resent
                    resent = True
                    await dialer.wait_turn(visit.endpoint)

                answer = await ask_udp(channel, query, before_resend)
                # After a resend, the time is our own timer's.
                seen.append(
                    (Rcode.to_text(answer.rcode()), None if resent else round((time.monotonic() - started) * 1000, 3))
                )
        return Outcome()

    outcome = await visit.call("dns", "query", twice)
    if not seen:
        return replace(row, **ending(outcome.failure))
    return replace(row, answered=True, rcode=seen[0][0], cold_ms=seen[0][1], warm_ms=seen[1][1] if seen[1:] else None)


async def _over_tls(visit: Visit, row: ResolverTransport, tries: int | None) -> ResolverTransport:
    new = await tls13.ask(visit, tries)
    if new.supported is None:
        return replace(row, status=new.status, detail=new.detail)
    first = visit.first_outcomes[PSK.name] if new.supported else await visit.obtain(ASKING, "query")
    old, fast_open = await tls12.ask(visit, tries), await tfo.ask(visit, tries)
    row = replace(
        row,
        tfo=fast_open.data_accepted,
        session_id_resumed=old.session_id_resumed,
        ticket_resumed=old.ticket_resumed,
        resumed=new.resumed,
        early_data_accepted=new.early_data_accepted,
    )
    # A machine without TFO has been warned of, and does not spoil the row.
    parts = (new, old) if fast_open.method is None else (new, old, fast_open)
    return _with_answers(visit, row, first, new if new.supported else old, parts)


async def _over_quic(visit: Visit, row: ResolverTransport, tries: int | None) -> ResolverTransport:
    found = await quic.ask(visit, tries)
    row = replace(
        row,
        resumed=found.resumed,
        early_data_accepted=found.early_data_accepted,
        retry=found.retry,
        new_token=found.new_token,
        token_skips_retry=found.token_skips_retry,
    )
    return _with_answers(visit, row, visit.history[visit.first_own], found, [found])


def _with_answers(
    visit: Visit, row: ResolverTransport, first: Outcome[object], newest: Handshake, parts: Sequence[Row]
) -> ResolverTransport:
    row = replace(
        row,
        ticket_hint_s=newest.ticket_hint_s,
        version=newest.version,
        alpn=newest.alpn,
        certificate=newest.certificate,
        certificate_valid=newest.certificate_valid,
        pool_seen=visit.pool.seen if newest.ticket_issued else None,
    )
    facts, worst = first.facts, next((part for part in parts if part.status != Status.OK), Row())
    if first.supported is False:
        return replace(row, answered=False, detail=first.note)
    if not isinstance(facts, TlsFacts) or not facts.answers:
        return replace(
            row, **ending(first.failure, Failure(Status.REJECTED, "a handshake, but no answer to the query"))
        )
    if (rcode := services.rcode_in(visit.context.network, facts.answers[0])) is None:
        # DoH may well be served under another path, so this is no verdict.
        said = (
            f"HTTP status {facts.http_status} at {visit.context.network.doh_path}" if facts.http_status else "not DNS"
        )
        return replace(row, status=Status.REJECTED, detail=said)
    later = (outcome.facts for outcome in visit.history[visit.first_own :] if isinstance(outcome.facts, TlsFacts))
    resumed_ms = [
        each.answer_ms[0]
        for each in later
        if each.resumed and each.answers and services.rcode_in(visit.context.network, each.answers[0])
    ]
    return replace(
        row,
        status=worst.status,
        detail=worst.detail,
        answered=True,
        rcode=rcode,
        cold_ms=facts.answer_ms[0],
        warm_ms=round(facts.answer_ms[1] - facts.answer_ms[0], 3) if facts.answer_ms[1:] else None,
        resumed_ms=min(resumed_ms, default=None),
    )


def _unreached(failure: Failure, options: ScanOptions) -> Sequence[ResolverTransport]:
    return [ResolverTransport(**ending(failure), transport=name) for name in transport_ports(options.transports)]


def _cost(options: ScanOptions) -> Cost:
    over_tls = [probe.cost(options.tries) for probe in (tfo, tls12, tls13)]
    costs = {"udp": [Cost(1, 1)], "dot": over_tls, "doh": over_tls, "doq": [quic.cost(options.tries)]}
    chosen = [cost for name in transport_ports(options.transports) for cost in costs[name]]
    return Cost(sum(cost.usual for cost in chosen), sum(cost.most for cost in chosen))


PROBE = Probe(("resolver", "tickets", "certificates"), _run, _unreached, _cost)
