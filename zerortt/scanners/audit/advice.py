"""Finding old versions and weak suites that a server accepts, as far as Gaminara's advice can be checked."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from zerortt.engine.visit import Visit
from zerortt.mechanisms import tls
from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.model import Failure, Status
from zerortt.net.dialer import Dialer
from zerortt.scanners.audit.findings import Found
from zerortt.units import counted
from zerortt.wire.tls import offers, suites12
from zerortt.wire.tls.codes import TLS11, TLS12, VERSION_NAMES, Extension
from zerortt.wire.tls.offers import Choice, Offer12

CONNECTIONS, MOST_CONNECTIONS = 7, 19

_DTLS_PATIENCE_S = 2


async def against_advice(visit: Visit, min_dh_bits: int, control: Mechanism[Any] | None) -> AsyncIterator[Found]:
    """Offer old versions and weak suites, and yield a finding for each that the server takes.

    Some servers refuse by hanging up, but so does a rate limit. A hang-up is therefore a refusal only if it comes again
    after the `control`, a handshake that has worked before.
    """
    doubts: list[str] = []
    answered: list[str] = []

    async def ask(suites: Sequence[int], version: int, compress: bool) -> tuple[Choice | None, Failure | None]:
        offer = Offer12(visit.endpoint.name, suites, version, compress=compress)
        failure = (await visit.call("tls12", "query", lambda dialer: _make(dialer, visit, offer))).failure
        return offer.choice, failure

    async def choice(
        suites: Sequence[int], *checks: str, version: int = TLS12, compress: bool = False
    ) -> Choice | None:
        chosen, failure = await ask(suites, version, compress)
        refusals = [Status.REJECTED]
        if failure and failure.status == Status.RESET and control and (await visit.obtain(control)).supported:
            again, failure = await ask(suites, version, compress)
            chosen, refusals = again or chosen, [Status.REJECTED, Status.RESET]
        if failure and failure.status not in refusals:
            doubts.append(failure.detail)
        else:
            answered.extend(checks)
        return chosen

    of_hello = ("compression", "no-extended-master-secret", "no-secure-renegotiation")
    if usual := await choice(suites12.EVERY_SUITE, *of_hello, compress=True):
        if usual.compresses:
            yield "compression", "it chose DEFLATE"
        if Extension.EXTENDED_MASTER_SECRET not in usual.extensions:
            yield "no-extended-master-secret", "its hello lacks the extension, which we offered"
        if Extension.RENEGOTIATION_INFO not in usual.extensions:
            yield "no-secure-renegotiation", "its hello lacks renegotiation_info, which we offered"
    if (old := await choice(suites12.EVERY_SUITE, "old-version", version=TLS11)) and old.version < TLS12:
        yield "old-version", f"it agreed to {VERSION_NAMES.get(old.version, hex(old.version))}"
    if broken := await choice(tuple(suites12.BROKEN), "broken-cipher"):
        yield "broken-cipher", f"it agreed to {suites12.NAMES[broken.suite]}: {suites12.BROKEN[broken.suite]}"
    if cbc := await choice(suites12.WITHOUT_AEAD, "no-aead"):
        yield "no-aead", f"it agreed to the CBC suite {suites12.NAMES[cbc.suite]}"
    if static := await choice(suites12.WITHOUT_FORWARD_SECRECY, "no-forward-secrecy"):
        yield "no-forward-secrecy", f"it agreed to {suites12.NAMES[static.suite]}, whose key exchange is static"
    if (dhe := await choice(suites12.FINITE_FIELD, "small-dh-group")) and dhe.dh_bits and dhe.dh_bits < min_dh_bits:
        yield (
            "small-dh-group",
            f"its prime for {suites12.NAMES[dhe.suite]} has {dhe.dh_bits} bits, and the limit is {min_dh_bits}",
        )
    if doubts:
        yield "inconclusive", f"{counted(len(doubts), 'offer')} of older TLS ended with: {doubts[0]}"
    for name in answered:
        yield name, None


async def dtls_findings(visit: Visit) -> tuple[bool, list[Found]]:
    """Return whether the port speaks DTLS, and the findings about it."""

    async def ask(dialer: Dialer) -> Outcome[bool]:
        async with dialer.udp(visit.endpoint) as channel:
            channel.limit(_DTLS_PATIENCE_S)
            return Outcome(facts=await channel.ask(offers.push_dtls_hello(visit.endpoint.name), offers.asks_for_cookie))

    asks = (await visit.call("dtls", "query", ask)).facts
    found: Found = ("dtls-without-cookie", None if asks else "it answered a first hello with its own")
    return asks is not None, [found] * (asks is not None)


async def _make(dialer: Dialer, visit: Visit, offer: Offer12) -> Outcome[None]:
    async with dialer.tcp(visit.endpoint) as channel:
        await tls.handshake(channel, offer)
        await tls.close(channel, offer)
    return Outcome()
