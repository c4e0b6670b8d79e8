"""Every kind of finding: its severity, why it matters, and the settings that fix it. Ids never change."""

from dataclasses import dataclass

SEVERITIES = ("info", "low", "medium", "high")

# A finding's id and its evidence.
Found = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of finding. One that `is_unanswered` stands for a check that gave no result."""

    severity: str
    why: str
    fix: str
    is_unanswered: bool = False


def _in(nginx: str, haproxy: str, caddy: str, apache: str) -> str:
    return f"nginx: {nginx}; HAProxy: {haproxy}; Caddy: {caddy}; Apache: {apache}"


_CADDY_TICKETS = "in its JSON, apps.tls.session_tickets"
_SUITES = "ECDHE+AESGCM:ECDHE+CHACHA20"
_CIPHERS = _in(
    f"ssl_ciphers {_SUITES}", f"ssl-default-bind-ciphers {_SUITES}", "drop tls ciphers", f"SSLCipherSuite {_SUITES}"
)
_VERSIONS = _in(
    "ssl_protocols TLSv1.2 TLSv1.3",
    "ssl-min-ver TLSv1.2 ssl-max-ver TLSv1.3",
    "protocols tls1.2 tls1.3",
    "SSLProtocol -all +TLSv1.2 +TLSv1.3",
)
_ONE_KEY = _in(
    "the same ssl_session_ticket_key on each server",
    "the same tls-ticket-keys",
    f"{_CADDY_TICKETS}.key_source",
    "the same SSLSessionTicketKeyFile",
)
_UPGRADE = (
    "upgrade the TLS library to OpenSSL 1.1.1 or later, in nginx, HAProxy and Apache alike; Caddy: 2.7.5 or later"
)

KINDS = {
    "unreachable": Kind(
        "high", "Nothing could be checked.", "check the name, the port and the firewall", is_unanswered=True
    ),
    "inconclusive": Kind(
        "low",
        "A finding may be missing.",
        "run the audit again, with a longer --timeout or a lower --per-address",
        is_unanswered=True,
    ),
    "invalid-certificate": Kind(
        "high",
        "Browsers refuse the connection, or teach their users to click past the warning.",
        "get a certificate for this name from a public CA and serve it with its chain (for a private CA: --ca-file); "
        + _in("ssl_certificate", "bind ... crt", "automatic HTTPS, or tls CERT KEY", "SSLCertificateFile"),
    ),
    "family-unchecked": Kind(
        "info",
        "The host may answer differently in that address family.",
        "run the audit from a machine that has both families, or choose one with --ip",
        is_unanswered=True,
    ),
    "tfo-unknown": Kind(
        "info",
        "Whether the host takes data in a SYN went unchecked.",
        "run the audit on Linux, as root or with CAP_NET_RAW; zerortt doctor checks the network",
        is_unanswered=True,
    ),
    "long-hint": Kind(
        "medium",
        "Clients keep tickets that long, and each one links its holder's visits.",
        _in(
            "ssl_session_timeout 10m",
            "tune.ssl.lifetime 600",
            f"{_CADDY_TICKETS}.disabled (its hint is fixed)",
            "SSLSessionCacheTimeout 600",
        ),
    ),
    "stale-ticket-key": Kind(
        "medium",
        "Whoever steals that key can read every TLS 1.2 session that it has sealed.",
        _in(
            "renew ssl_session_ticket_key and reload daily",
            "set ssl tls-key daily",
            f"{_CADDY_TICKETS}.rotation_interval",
            "restart daily, without SSLSessionTicketKeyFile",
        ),
    ),
    "shared-state": Kind(
        "medium",
        "Each of those hosts can open this one's sessions, and link its visitors.",
        _in(
            "an ssl_session_ticket_key and ssl_session_cache for each site",
            "tls-ticket-keys for each bind",
            "an instance for each site",
            "SSLSessionTicketKeyFile in each VirtualHost",
        ),
    ),
    "ticket-not-honoured": Kind(
        "low",
        "Clients show an identifier and still pay for a full handshake.",
        f"turn tickets or the session cache on, and behind a balancer: {_ONE_KEY}",
    ),
    "resumption-split": Kind("low", "A client that comes back to another server pays for a full handshake.", _ONE_KEY),
    "address-down": Kind(
        "low",
        "Clients that try that address first wait, and some give up.",
        "start the server there, or take the address out of DNS",
    ),
    "no-resumption": Kind(
        "info",
        "Every connection pays for a full handshake, and none can be linked by it.",
        _in(
            "ssl_session_tickets on",
            "drop no-tls-tickets",
            f"{_CADDY_TICKETS}.disabled = false",
            "SSLSessionTickets on",
        ),
    ),
    "no-tls13": Kind("low", "TLS 1.3 is sooner, and hides the certificate and new tickets.", _VERSIONS),
    "no-early-data": Kind(
        "info",
        "0-RTT would be sooner, but its requests can be replayed.",
        _in("ssl_early_data on", "allow-0rtt", "only over QUIC", "not available"),
    ),
    "early-data": Kind(
        "info",
        "It saves a round trip, but its requests can be replayed: answer those with side effects by 425.",
        _in(
            "pass Early-Data $ssl_early_data on, or ssl_early_data off",
            "http-request wait-for-handshake",
            "the tls matcher (from 2.9)",
            "not available",
        ),
    ),
    "no-tfo": Kind(
        "info",
        "Fast Open would be sooner, but its cookie shows on the wire and today's browsers do not use it.",
        "net.ipv4.tcp_fastopen=3, and "
        + _in("listen ... fastopen=256", "bind ... tfo", "not available", "not available"),
    ),
    "no-quic": Kind(
        "info",
        "HTTP/3 would be sooner.",
        "open UDP, and " + _in("listen ... quic", "bind quic4@...", "protocols h1 h2 h3", "not available"),
    ),
    "retry-every-time": Kind(
        "info",
        "Retry guards against floods, but a token would spare it to returning clients.",
        _in(
            "quic_retry off, or one quic_host_key on all servers",
            "drop quic-force-retry",
            "retries only under load",
            "not available",
        ),
    ),
    "amplification": Kind(
        "high",
        "With a forged sender, the server floods someone else (RFC 9000, 8.1).",
        "upgrade, shorten the chain, or "
        + _in("quic_retry on", "quic-force-retry", "protocols h1 h2", "not available"),
    ),
    "amplification-unknown": Kind(
        "info",
        "Any reply may validate our address, so its limit for forged senders went unchecked.",
        "none needed; see that the server's documentation promises the limit of RFC 9000, 8.1",
        is_unanswered=True,
    ),
    "old-version": Kind("medium", "Versions before TLS 1.2 are retired (RFC 8996).", _VERSIONS),
    "broken-cipher": Kind("high", "Such a connection can be read or forged.", _CIPHERS),
    "no-aead": Kind("low", "CBC suites have a history of padding oracles.", _CIPHERS),
    "no-forward-secrecy": Kind("medium", "Whoever gets the server's key can read recorded traffic.", _CIPHERS),
    "small-dh-group": Kind(
        "high",
        "Such a group is within reach of precomputation (Logjam).",
        _in(
            "drop ssl_dhparam",
            "tune.ssl.default-dh-param 2048",
            "has no DHE",
            "drop the DH parameters from SSLCertificateFile",
        ),
    ),
    "compression": Kind(
        "high",
        "The lengths of records give secrets away (CRIME).",
        _in("upgrade", "upgrade", "never compresses", "SSLCompression off"),
    ),
    "no-extended-master-secret": Kind("low", "Sessions are not bound to their handshake (RFC 7627).", _UPGRADE),
    "no-secure-renegotiation": Kind("medium", "An attacker may put data in front of a client's (RFC 5746).", _UPGRADE),
    "dtls-without-cookie": Kind(
        "medium",
        "With a forged sender, the server floods someone else (RFC 6347, 4.2.1).",
        "no web server serves DTLS; in the program that does, turn the cookie exchange on (OpenSSL: "
        "SSL_OP_COOKIE_EXCHANGE)",
    ),
}
