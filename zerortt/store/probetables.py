"""The rows of connections and of a scan's probes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated as Doc
from typing import Any

from zerortt.store.schema import Row, Time

PENDING = "pending"
POOL_SEEN = "Whether the address and port had by then shown several servers; null if it issued nothing."

_WHY_NOT = "Why {} is false: `no_protocol`, `nothing_issued` or `refused`."


class WhyNot(StrEnum):
    """The reason behind a false verdict."""

    NO_PROTOCOL = "no_protocol"
    NOTHING_ISSUED = "nothing_issued"
    REFUSED = "refused"


class FoundBy(StrEnum):
    """How a host's QUIC endpoint became known."""

    USUAL_PORT = "usual_port"
    HTTPS_RECORD = "https_record"
    ALT_SVC = "alt_svc"


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt(Row):
    """One row per connection."""

    source: Doc[str, "The local address."]
    mechanism: Doc[str, "The shortcut it was made for."]
    verb: Doc[
        str,
        "`obtain`, `present`, `query`, `ping`, a crawl's `load`, or `control` for one that checks another's result. "
        "`pending` stands for the connections of a step that is under way, or was killed.",
    ]
    credential_id: Doc[str | None, "The credential presented, or the last one obtained."] = None
    age_s: Doc[float | None, "The credential's age when the connection began."] = None
    accepted: Doc[bool | None, "Whether the server honoured the credential."] = None
    source_port: Doc[int | None, "The local port."] = None
    duration_ms: Doc[float, "From opening the socket to closing it."]
    via: Doc[str | None, "The name that Alt-Svc or an HTTPS record gave for this address."] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Tfo(Row):
    """TCP Fast Open, one row per target."""

    supported: Doc[bool | None, "Whether the host offers a cookie."] = None
    cookie_length: Doc[int | None, "In bytes."] = None
    data_accepted: Doc[bool | None, "Whether it acknowledged data in a SYN with that cookie."] = None
    method: Doc[str | None, "`raw` or `kernel`; null where this machine has neither."] = None
    option_dropped: Doc[bool | None, "Whether it answers a plain SYN but not one with the option."] = None
    experimental_option: Doc[bool | None, "Whether the cookie came under option 254, not 34; raw only."] = None
    presentations: Doc[int, "SYNs with data that were answered."] = 0
    acceptances: Doc[int, "How many of them had their data accepted."] = 0
    why_not: Doc[WhyNot | None, _WHY_NOT.format("`data_accepted`")] = None
    pool_seen: Doc[bool | None, POOL_SEEN] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Handshake(Row):
    supported: Doc[bool | None, "Whether the host speaks this protocol."] = None
    ticket_issued: Doc[bool | None, "Whether a full handshake yields a ticket."] = None
    ticket_hint_s: Doc[int | None, "The first ticket's claimed lifetime. 0 is unspecified in 1.2, discard in 1.3."] = (
        None
    )
    ticket_length: Doc[int | None, "Of the first ticket, in bytes."] = None
    ticket_renewed: Doc[bool | None, "Whether resuming by ticket yields a new one."] = None
    key_name: Doc[bytes | None, "The ticket key's name, 4 or 16 bytes, borne out by two connections."] = None
    ticket_layout: Doc[str | None, "`key_name`, `handle`, `header` or `no_common_name`; null if unknown."] = None
    version: Doc[str | None, "As negotiated."] = None
    cipher: Doc[str | None, "The cipher suite, under OpenSSL's name."] = None
    group: Doc[str | None, "The key exchange group."] = None
    alpn: Doc[str | None, "The application protocol chosen from those offered."] = None
    handshake_ms: Doc[float | None, "The full handshake, without TCP's."] = None
    certificate: Doc[bytes | None, "The leaf's SHA-256: `fingerprint` in `certificates`."] = None
    certificate_valid: Doc[bool | None, "Chain, dates, name and signature. Revocation is not checked."] = None
    certificate_error: Doc[str | None, "Why it is not valid."] = None
    client_certificate_requested: Doc[bool | None, "Whether the server asked for one."] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Tls12(Handshake):
    """TLS 1.2, or 1.0 and 1.1 where that is all the host has. One row per target."""

    session_id_issued: Doc[bool | None, "Whether a handshake without the ticket extension yields an ID."] = None
    session_id_resumed: Doc[bool | None, "Whether that ID resumed."] = None
    session_id_presentations: Doc[int, "Presentations of an ID that were answered."] = 0
    session_id_acceptances: Doc[int, "How many of them resumed."] = 0
    ticket_resumed: Doc[bool | None, "Whether a ticket resumed."] = None
    ticket_presentations: Doc[int, "Presentations of a ticket that were answered."] = 0
    ticket_acceptances: Doc[int, "How many of them resumed."] = 0
    session_id_why_not: Doc[WhyNot | None, _WHY_NOT.format("`session_id_resumed`")] = None
    ticket_why_not: Doc[WhyNot | None, _WHY_NOT.format("`ticket_resumed`")] = None
    pool_seen: Doc[bool | None, POOL_SEEN] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Handshake13(Handshake):
    tickets: Doc[int | None, "How many tickets the full handshake yielded."] = None
    max_early_data: Doc[int | None, "The bytes of early data that its tickets allow."] = None
    resumed: Doc[bool | None, "Whether a ticket resumed."] = None
    presentations: Doc[int, "Presentations without early data that were answered."] = 0
    acceptances: Doc[int, "How many of them resumed."] = 0
    early_data_accepted: Doc[bool | None, "Whether TLS accepted a request in early data."] = None
    early_data_presentations: Doc[int, "Presentations with early data that were answered."] = 0
    early_data_acceptances: Doc[int, "How many of them had it accepted."] = 0
    early_data_http_status: Doc[int | None, "The answer to that request; 425 means that HTTP refused it."] = None
    http_status: Doc[int | None, "The answer to `HEAD /` after the full handshake."] = None
    hello_retry: Doc[bool | None, "Whether the full handshake took a HelloRetryRequest."] = None
    classic_hello: Doc[bool | None, "Whether it breaks on a post-quantum hello, and was sent a classic one."] = None
    why_not: Doc[WhyNot | None, _WHY_NOT.format("`resumed`")] = None
    early_data_why_not: Doc[WhyNot | None, _WHY_NOT.format("`early_data_accepted`")] = None
    pool_seen: Doc[bool | None, POOL_SEEN] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Tls13(Handshake13):
    """TLS 1.3, one row per target."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Quic(Handshake13):
    """HTTP/3 over QUIC, one row per target. `version` is QUIC's."""

    retry: Doc[bool | None, "Whether a first contact draws a Retry."] = None
    new_token: Doc[bool | None, "Whether the server sends NEW_TOKEN."] = None
    tokens: Doc[int | None, "How many the first connection yielded."] = None
    token_length: Doc[int | None, "Of the first one, in bytes."] = None
    token_skips_retry: Doc[bool | None, "Whether a token spares the Retry; null where there is no Retry."] = None
    token_reusable: Doc[bool | None, "Whether the same token does so a second time."] = None
    token_address_bound: Doc[bool | None, "Whether it fails from the second `--source` address."] = None
    token_presentations: Doc[int, "Presentations behind `token_skips_retry` that were answered."] = 0
    versions: Doc[tuple[str, ...] | None, "Offered in version negotiation; null if there was none."] = None
    google_quic: Doc[bool | None, "Whether one of them is Google QUIC."] = None
    amplification: Doc[float | None, "Bytes that the server sent per byte received, before our first reply."] = None
    unvalidated_bytes: Doc[int | None, "How many bytes that was."] = None
    transport_parameters: Doc[Mapping[str, Any] | None, "Numbers by name; `true` for the others."] = None
    https_h3: Doc[bool | None, "Whether the DNS HTTPS record advertises h3."] = None
    alt_svc_h3: Doc[bool | None, "Whether Alt-Svc over TCP advertises h3."] = None
    token_why_not: Doc[WhyNot | None, _WHY_NOT.format("`token_skips_retry`")] = None
    https_endpoints: Doc[tuple[str, ...] | None, "Where the HTTPS records put h3, as `HOST:PORT`."] = None
    alt_svc_endpoints: Doc[tuple[str, ...] | None, "Where Alt-Svc puts it."] = None
    found_by: Doc[FoundBy | None, "What led to QUIC: `usual_port`, `https_record` or `alt_svc`."] = None
    quic_address: Doc[str | None, "The address at which QUIC answered."] = None
    quic_port: Doc[int | None, "And the port."] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Dns(Row):
    """What the authoritative servers say, one row per target and record type."""

    type: Doc[str, "`A`, `AAAA` or `HTTPS`."]
    ttl_s: Doc[int | None, "The original TTL of the record at `owner`."] = None
    ecs_scope: Doc[int | None, "The scope returned with it for `--subnet`; null if the answer has no ECS."] = None
    present: Doc[bool | None, "Whether there is such a record."] = None
    owner: Doc[str | None, "The name whose record was measured: the end of any chain of aliases."] = None
    aliases: Doc[tuple[str, ...] | None, "The names that led there."] = None
    alias_ttl_s: Doc[int | None, "The shortest TTL among those aliases."] = None
    alias_ecs_scope: Doc[int | None, "The longest ECS scope among them."] = None
    zone: Doc[str | None, "The zone of `owner`."] = None
    name_server: Doc[str | None, "The server that answered."] = None
    name_server_address: Doc[str | None, "Its address."] = None
    subnet_sent: Doc[bool | None, "Whether the query that it answered carried the subnet."] = None
    edns: Doc[bool | None, "Whether its answer used EDNS."] = None
    addresses: Doc[tuple[str, ...] | None, "The addresses, or an HTTPS record's address hints."] = None
    alpn: Doc[tuple[str, ...] | None, "The protocols in the HTTPS records."] = None
    https_alias: Doc[str | None, "The name that an HTTPS record in alias mode points to."] = None
    ech: Doc[bool | None, "Whether they carry an ECH configuration."] = None
    h3_endpoints: Doc[tuple[str, ...] | None, "Where they put h3, as `HOST:PORT`."] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ResolverTransport(Row):
    """Resolvers, one row per target and transport. A mechanism that the transport lacks is null."""

    transport: Doc[str, "`udp`, `dot`, `doh` or `doq`."]
    transport_port: Doc[int | None, "The port contacted."] = None
    answered: Doc[bool | None, "Whether a DNS answer came, whatever its code."] = None
    rcode: Doc[str | None, "That code; `REFUSED` is a resolver that does not serve us."] = None
    cold_ms: Doc[float | None, "From opening a new connection to the first answer."] = None
    warm_ms: Doc[float | None, "A second query on that connection."] = None
    resumed_ms: Doc[float | None, "The fastest first answer on a resumed TLS 1.3 or QUIC connection."] = None
    tfo: Doc[bool | None, "Whether SYN data is accepted."] = None
    session_id_resumed: Doc[bool | None, "TLS 1.2, by ID."] = None
    ticket_resumed: Doc[bool | None, "TLS 1.2, by ticket."] = None
    resumed: Doc[bool | None, "TLS 1.3 or QUIC."] = None
    early_data_accepted: Doc[bool | None, "Whether a query in early data is accepted."] = None
    retry: Doc[bool | None, "As in `quic`."] = None
    new_token: Doc[bool | None, "As in `quic`."] = None
    token_skips_retry: Doc[bool | None, "As in `quic`."] = None
    ticket_hint_s: Doc[int | None, "The hint of the newest version spoken."] = None
    version: Doc[str | None, "That version."] = None
    alpn: Doc[str | None, "The application protocol chosen."] = None
    certificate: Doc[bytes | None, "The leaf's SHA-256."] = None
    certificate_valid: Doc[bool | None, "For the name or address as listed."] = None
    pool_seen: Doc[bool | None, POOL_SEEN] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Ticket:
    """One row per ticket received, up to eight from one connection."""

    mechanism: Doc[str, "The shortcut it serves."]
    credential_id: Doc[str, "As in `attempts`."]
    connection: Doc[int, "Tickets of one target with the same number came on the same connection."]
    length: Doc[int, "In bytes."]
    prefix: Doc[bytes, "Its first 32 bytes, or its first half if that is less."]
    hint_s: Doc[int | None, "The lifetime it claims."]
    max_early_data: Doc[int, "The bytes of early data it allows."]


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredCertificate:
    """One row per leaf certificate, shared by all runs. Validity depends on the name, so probe rows hold it."""

    fingerprint: Doc[bytes, "SHA-256 of the DER form."]
    names: Doc[tuple[str, ...], "Its DNS names and addresses."]
    subject: Doc[str | None, "As in RFC 4514."]
    issuer: Doc[str | None, "As in RFC 4514."]
    not_before: Doc[Time | None, "The start of its validity."]
    not_after: Doc[Time | None, "Its expiry."]
