"""Session IDs and session tickets of TLS 1.0 to 1.2."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from zerortt.mechanisms import tls
from zerortt.mechanisms.base import Outcome, new_credential_id
from zerortt.mechanisms.tls import TlsFacts
from zerortt.mechanisms.tls13 import PSK
from zerortt.model import Credential, Endpoint, Failure
from zerortt.net.channel import failure_of
from zerortt.net.line import Line
from zerortt.wire.tls.client12 import Client12
from zerortt.wire.tls.codes import VERSION_NAMES, Alert, AlertCode
from zerortt.wire.tls.replay12 import Replay12, Session12

_AMBIGUOUS_ALERTS = (AlertCode.HANDSHAKE_FAILURE, AlertCode.INSUFFICIENT_SECURITY)


@dataclass(frozen=True, slots=True)
class Tls12:
    """IDs are tested without the ticket extension, so that neither kind is credited to the other."""

    name: str
    by_ticket: bool
    address_bound: bool = False

    async def obtain(self, line: Line, endpoint: Endpoint) -> Outcome[TlsFacts]:
        try:
            return await tls.with_any_alpn(lambda alpn: self._full_handshake(line, endpoint, alpn))
        except Failure as failure:
            alert = tls.alert_in(failure)
            if alert == AlertCode.PROTOCOL_VERSION:
                return Outcome(supported=False, note=failure.detail)
            # handshake_failure also answers a name that the server does not know. Then TLS 1.3 fails too.
            if alert in _AMBIGUOUS_ALERTS and await _speaks_tls13(line.for_control(), endpoint):
                return Outcome(supported=False, note=f"{failure.detail}, while TLS 1.3 works")
            raise

    async def present(self, line: Line, endpoint: Endpoint, credential: Credential) -> Outcome[TlsFacts]:
        async with line.tcp(endpoint) as channel:
            session = Session12.unpack(credential.state)
            client = Replay12(session, endpoint.name, credential.token, by_ticket=self.by_ticket)
            handshake_ms = await tls.handshake(channel, client, over=lambda: client.declined)
            received_at = time.time()
            await tls.close(channel, client)
        renewed: tuple[Credential, ...] = ()
        if client.established and client.ticket and self.by_ticket:
            fresh = replace(credential, id=new_credential_id(), issuer=endpoint, source=line.source)
            renewed = (replace(fresh, issued_at=received_at, token=client.ticket.ticket, hint_s=client.ticket.hint_s),)
        facts = TlsFacts(handshake_ms=handshake_ms, resumed=client.established)
        return Outcome(accepted=client.established, used_up=client.established, credentials=renewed, facts=facts)

    async def _full_handshake(self, line: Line, endpoint: Endpoint, alpn: Sequence[str]) -> Outcome[TlsFacts]:
        async with line.tcp(endpoint) as channel:
            client = Client12(endpoint.name, alpn, tickets=self.by_ticket)
            try:
                handshake_ms = await tls.handshake(channel, client)
            except Alert as alert:
                if not client.certificate_requested:
                    raise
                wanted = Failure(failure_of(alert).status, f"{alert}: the server wants a client certificate")
                return Outcome(failure=wanted, supported=True, facts=_facts(client, None))
            received_at, facts = time.time(), _facts(client, handshake_ms)
            await tls.close(channel, client)
        assert client.server_hello
        ticket = client.ticket if self.by_ticket else None
        token = ticket.ticket if ticket else b"" if self.by_ticket else client.server_hello.session_id
        if not token:
            return Outcome(supported=True, facts=facts)
        state, hint_s = client.session().pack(), ticket.hint_s if ticket else None
        credential = Credential(
            new_credential_id(),
            self.name,
            endpoint,
            line.source,
            received_at,
            token,
            state,
            facts.alpn,
            hint_s,
        )
        return Outcome(supported=True, credentials=(credential,), facts=facts)


def _facts(client: Client12, handshake_ms: float | None) -> TlsFacts:
    return TlsFacts(
        version=VERSION_NAMES.get(client.server_hello.version) if client.server_hello else None,
        cipher=client.cipher,
        group=client.group,
        alpn=client.alpn,
        handshake_ms=handshake_ms,
        chain=client.chain,
        certificate_requested=client.certificate_requested,
    )


async def _speaks_tls13(line: Line, endpoint: Endpoint) -> bool:
    try:
        return bool((await PSK.obtain(line, endpoint)).supported)
    except Failure:
        return False


SESSION_ID = Tls12("tls12-id", by_ticket=False)
TICKET = Tls12("tls12-ticket", by_ticket=True)
