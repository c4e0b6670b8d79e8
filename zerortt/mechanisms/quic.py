"""QUIC's address tokens (RFC 9000, 8.1.3) and tickets (RFC 9001, 4.5 and 4.6)."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from zerortt.mechanisms import hellos, services
from zerortt.mechanisms.base import Outcome, new_credential_id
from zerortt.mechanisms.quicflow import MOST_AMPLIFICATION, Flow
from zerortt.mechanisms.tls import TlsFacts
from zerortt.model import Credential, Endpoint, Failure, Status
from zerortt.net import runclock
from zerortt.net.dialer import Dialer
from zerortt.wire.buffer import uint
from zerortt.wire.quic.client import Closed, NoCommonVersion, Offer, QuicSession
from zerortt.wire.quic.packets import describe_parameters
from zerortt.wire.quic.versions import MIN_DATAGRAM, pull_versions, push_version_probe, version_name
from zerortt.wire.tls.codes import Alert, AlertCode
from zerortt.wire.tls.groups import Hello, group_name

NEVER_RETRIES = "the server sends no Retry, so what a token does cannot be seen"
NO_LONGER_RETRIES = "a connection without a token drew no Retry either, so what a token does cannot be seen"

_TOKEN = "quic-token"


@dataclass(frozen=True, slots=True, kw_only=True)
class QuicFacts(TlsFacts):
    """One handshake yields tickets and `tokens`. `unsettled` says why one of them may yet have come.

    `closed_over_request` says that HTTP/3 or DoQ closed the connection instead of answering.
    """

    retry: bool | None = None
    has_tickets: bool = False
    tokens: tuple[Credential, ...] = ()
    unsettled: Failure | None = None
    closed_over_request: bool = False
    amplification: float | None = None
    unvalidated_bytes: int | None = None
    parameters: dict[str, int | bool] = field(default_factory=dict)
    versions: tuple[int, ...] | None = None

    @property
    def needs_small_hello(self) -> bool:
        """Whether a hello of two datagrams left open if the server keeps the amplification limit.

        Either one of them was lost, or the flight was within the limit for two datagrams and beyond it for one.
        """
        if self.classic_hello or self.hello_retry or self.version is None:
            return False
        if self.amplification is None:
            return True
        too_much_for_one = (self.unvalidated_bytes or 0) > MOST_AMPLIFICATION * MIN_DATAGRAM
        return too_much_for_one and self.amplification <= MOST_AMPLIFICATION


@dataclass(frozen=True, slots=True)
class QuicTicket:
    """A `timed` one waits for the answer to its request, and never holds its own packets back."""

    name: str
    early_data: bool
    timed: bool = False

    async def obtain(self, dialer: Dialer, endpoint: Endpoint) -> Outcome[QuicFacts]:
        async def attempt(dialer: Dialer, hello: Hello, patience_s: float | None) -> Outcome[QuicFacts]:
            return await self.connect(dialer, endpoint, Offer(hello=hello), patience_s, first=True)

        # Most hosts have no QUIC and stay silent, so both hellos share one timeout.
        outcome = await hellos.obtain_with_either(dialer, attempt, dialer.network.timeout_s * (1 - hellos.CHECK_SHARE))
        facts = outcome.facts
        if facts and facts.closed_over_request and not (self.timed or (outcome.credentials and facts.tokens)):
            with suppress(Failure):
                offer = Offer(hello=Hello.CLASSIC if facts.classic_hello else Hello.HYBRID)
                unasked = await self.connect(dialer, endpoint, offer, ask=False)
                assert unasked.facts
                facts = replace(facts, tokens=unasked.facts.tokens, unsettled=unasked.facts.unsettled)
                return replace(unasked, facts=facts)
        return outcome

    async def present(self, dialer: Dialer, endpoint: Endpoint, credential: Credential) -> Outcome[QuicFacts]:
        if self.early_data and endpoint.host != credential.issuer.host:
            raise Failure(Status.BLOCKED, "early data is never sent under another host's name")
        session = QuicSession.unpack(credential.state)
        age_s = runclock.now() - credential.issued_at
        issued_at = time.time() - age_s  # aioquic takes the age from the wall clock
        offer = Offer(session.version, b"", credential.token, session, issued_at, self.early_data, session.hello)
        try:
            outcome = await self.connect_again(dialer, endpoint, credential, offer)
        except Failure as failure:
            if not (self.early_data and isinstance(failure.__cause__, Closed) and failure.__cause__.by_application):
                raise
            # It closed over the early request. That may have used the ticket up, so only an acceptance counts.
            outcome = await self.connect(dialer, endpoint, offer, ask=False)
            if not (outcome.facts and outcome.facts.early_data_accepted):
                raise
        assert outcome.facts
        accepted = outcome.facts.early_data_accepted if self.early_data else outcome.facts.resumed
        lacks = outcome.facts.resumed and not accepted and outcome.facts.has_tickets and not outcome.credentials
        return replace(outcome, accepted=accepted, used_up=outcome.facts.resumed, lacks_mechanism=lacks)

    async def connect_again(
        self, dialer: Dialer, endpoint: Endpoint, credential: Credential, offer: Offer
    ) -> Outcome[QuicFacts]:
        """Connect with the `offer` of a credential. Only its issuer's name gets a request."""

        async def attempt(dialer: Dialer, hello: Hello, patience_s: float | None) -> Outcome[QuicFacts]:
            own_name = endpoint.host == credential.issuer.host
            return await self.connect(dialer, endpoint, replace(offer, hello=hello), patience_s, ask=own_name)

        return await hellos.present_with_either(dialer, endpoint, credential, offer.hello, attempt)

    async def connect(
        self,
        dialer: Dialer,
        endpoint: Endpoint,
        offer: Offer,
        patience_s: float | None = None,
        *,
        ask: bool = True,
        first: bool = False,
    ) -> Outcome[QuicFacts]:
        """Only a `first` contact may end in "not supported"; later ones fail instead."""
        request = services.request_for(dialer.network, endpoint, 2 if first else 1) if ask else None
        async with dialer.udp(endpoint) as channel:
            flow = Flow(channel, endpoint.host, services.QUIC_ALPN[endpoint.service], request, offer)
            try:
                await flow.shake_hands(measure_amplification=first and not self.timed, patience_s=patience_s)
            except NoCommonVersion as error:
                if not first:
                    raise
                return Outcome(supported=False, note=str(error), facts=QuicFacts(versions=error.versions))
            except Alert as alert:
                if not first or alert.code != AlertCode.NO_APPLICATION_PROTOCOL:
                    raise
                return Outcome(supported=False, note=f"QUIC, but {alert}")
            needs_answer = self.timed or offer.early_data or bool(request and request.times > 1)
            unsettled = await flow.collect(needs_answer=needs_answer)
        tickets = tuple(
            Credential(
                new_credential_id(),
                self.name,
                endpoint,
                dialer.source,
                received_at,
                issued.ticket,
                issued.session.pack(),
                services.QUIC_ALPN[endpoint.service],
                issued.hint_s,
                issued.max_early_data,
            )
            for issued, received_at in zip(flow.client.tickets, flow.ticket_times, strict=False)
            if issued.max_early_data or not self.early_data
        )
        facts = _facts(dialer, endpoint, flow, unsettled)
        return Outcome(failure=None if tickets else unsettled, supported=True, credentials=tickets, facts=facts)


async def with_small_hello(dialer: Dialer, endpoint: Endpoint, facts: QuicFacts) -> Outcome[QuicFacts]:
    """The `facts` of a first contact, with the amplification that a hello of one datagram draws, if that is greater."""
    small = (await PSK.connect(dialer.for_control(), endpoint, Offer(hello=Hello.CLASSIC), ask=False, first=True)).facts
    if small and (small.amplification or 0) > (facts.amplification or 0):
        facts = replace(facts, amplification=small.amplification, unvalidated_bytes=small.unvalidated_bytes)
    return Outcome(facts=facts)


def _facts(dialer: Dialer, endpoint: Endpoint, flow: Flow, unsettled: Failure | None) -> QuicFacts:
    client, handshake = flow.client, flow.client.handshake
    assert handshake
    # A token is for the version that issued it (RFC 9369, 5).
    state = uint(client.quic.version, 4) + uint(client.hello.value, 1)
    tokens = (
        Credential(new_credential_id(), _TOKEN, endpoint, dialer.source, at, token, state, handshake.alpn_protocol)
        for token, at in zip(client.tokens, flow.token_times, strict=False)
        if token
    )
    return QuicFacts(
        version=version_name(client.quic.version),
        cipher=handshake.cipher_suite.name,
        group=group_name(client.quic.group),
        alpn=handshake.alpn_protocol,
        handshake_ms=flow.handshake_ms,
        chain=client.quic.chain,
        certificate_requested=client.quic.certificate_requested,
        hello_retry=client.quic.tls.hello_retry_requested,
        classic_hello=client.hello is Hello.CLASSIC,
        resumed=handshake.session_resumed,
        early_data_accepted=handshake.early_data_accepted,
        answers=tuple(client.answers),
        answer_ms=tuple(flow.answer_ms),
        retry=client.retried,
        has_tickets=bool(flow.ticket_times),
        tokens=tuple(tokens),
        unsettled=unsettled,
        closed_over_request=flow.closed_over_request,
        amplification=flow.amplification,
        unvalidated_bytes=flow.unvalidated_bytes,
        parameters=describe_parameters(client.quic.peer_parameters),
    )


@dataclass(frozen=True, slots=True)
class QuicToken:
    """A token is honoured if it spares the Retry that a connection without one draws."""

    name: str = _TOKEN

    async def obtain(self, dialer: Dialer, endpoint: Endpoint) -> Outcome[QuicFacts]:
        return tokens_of(await PSK.obtain(dialer, endpoint))

    async def present(self, dialer: Dialer, endpoint: Endpoint, credential: Credential) -> Outcome[QuicFacts]:
        version, hello = int.from_bytes(credential.state[:4]), Hello(int.from_bytes(credential.state[4:]))
        offer = Offer(version, credential.token, hello=hello)
        try:
            outcome = tokens_of(await PSK.connect_again(dialer, endpoint, credential, offer))
        except Failure as failure:
            if isinstance(failure.__cause__, Closed) and failure.__cause__.invalid_token:
                return Outcome(accepted=False, note="closed with INVALID_TOKEN")
            raise
        assert outcome.facts
        if outcome.facts.retry:
            return replace(outcome, accepted=False)
        # Servers may retry only under load or once per address, so the first contact proves nothing about this one.
        hello = Hello.CLASSIC if outcome.facts.classic_hello else Hello.HYBRID
        control = await PSK.connect(dialer.for_control(), endpoint, Offer(version, hello=hello), ask=False)
        if not (control.facts and control.facts.retry):
            return Outcome(supported=True, note=NO_LONGER_RETRIES)
        return replace(outcome, accepted=True, used_up=True)


def tokens_of(outcome: Outcome[QuicFacts]) -> Outcome[QuicFacts]:
    """The same handshake, with its tokens as the credentials."""
    if not (outcome.supported and outcome.facts):
        return outcome
    tokens = outcome.facts.tokens
    return replace(outcome, credentials=tokens, failure=None if tokens else outcome.facts.unsettled)


PSK = QuicTicket("quic-psk", early_data=False)
ZERO_RTT = QuicTicket("quic-0rtt", early_data=True)
TOKEN = QuicToken()


async def offered_versions(dialer: Dialer, endpoint: Endpoint, patience_s: float | None = None) -> tuple[int, ...]:
    source_id = os.urandom(8)
    async with dialer.udp(endpoint) as channel:
        channel.limit(patience_s)
        probe = push_version_probe(os.urandom(8), source_id)
        return await channel.ask(probe, lambda datagram: pull_versions(datagram, source_id))
