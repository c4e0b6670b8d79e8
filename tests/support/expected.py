"""The verdicts that a host's settings imply, as the columns of each table."""

from zerortt.lab.hosts import Fault, LabHost, Server
from zerortt.model import Status

Columns = dict[str, object]

_NEVER_CONNECTS = {
    Fault.CLOSED: Status.REFUSED,
    Fault.BLACK_HOLE: Status.TIMEOUT,
    Fault.NXDOMAIN: Status.NXDOMAIN,
    Fault.NO_ADDRESS: Status.NO_ADDRESS,
    Fault.SERVFAIL: Status.DNS_ERROR,
    Fault.CNAME_LOOP: Status.DNS_ERROR,
    Fault.BLOCKED: Status.BLOCKED,
}
_FAILS = _NEVER_CONNECTS | {
    Fault.SILENT: Status.TIMEOUT,
    Fault.DRIP: Status.TIMEOUT,
    Fault.ENDLESS: Status.PROTOCOL_ERROR,
    Fault.PLAIN_HTTP: Status.PROTOCOL_ERROR,
    Fault.RESET: Status.RESET,
}
VERDICTS = {
    "tfo": ("supported", "data_accepted"),
    "tls12": ("supported", "session_id_resumed", "ticket_resumed"),
    "tls13": ("supported", "resumed", "early_data_accepted"),
    "quic": ("supported", "new_token", "resumed", "early_data_accepted"),
}
_ON_UDP = {Fault.ENDLESS: Status.PROTOCOL_ERROR, Fault.PLAIN_HTTP: Status.PROTOCOL_ERROR}
_GOOGLE = ["Q046", "Q050", "draft-29"]
_NGINX = (Server.NGINX, Server.CURRENT_NGINX)
# Without a cache, these servers still hand out session IDs.
_ALWAYS_IDS = (*_NGINX, Server.NODE, Server.S2N, Server.WOLFSSL, Server.MBEDTLS, Server.NSS)
# These servers' hint is what is left of the key's life, or differs between releases.
_OWN_HINT = (Server.S2N, Server.NODE)
_CADDY = (Server.CADDY, Server.CURRENT_CADDY)


def expected(host: LabHost, *, tries: int | None, tfo_served: bool) -> dict[str, Columns]:
    """Return the columns that a scan of the host must give, by table.

    `tfo_served` says whether the kernel lets listeners use TFO. `tries` is at least 1, or None for the default rule,
    under which every pool resumes but for the rule's stated chance. With a fixed number, the columns that a random pool
    leaves to chance are left out.
    """
    if host.server == Server.NGTCP2:
        return {table: _all(table, None, Status.REFUSED) for table in VERDICTS} | {"quic": _quic(host)}
    tls = {"tls12": _tls12(host, tries), "tls13": _tls13(host, tries)}
    return {"tfo": _tfo(host, tries, tfo_served), **tls, "quic": _quic(host)}


def _all(table: str, verdict: bool | None, status: Status = Status.OK) -> Columns:
    return {"status": status.value, **dict.fromkeys(VERDICTS[table], verdict)}


def _at_issuer(host: LabHost, tries: int | None, columns: dict[str, bool]) -> Columns:
    """Return the verdicts for credentials that only the issuing server of a pool honours."""
    if tries is not None and host.pool > 1 and host.balance == "random":
        return {name: False for name, honoured in columns.items() if not honoured}
    return {name: honoured and (tries is None or tries >= host.pool) for name, honoured in columns.items()}


def _by_ticket(host: LabHost, tries: int | None, columns: dict[str, bool]) -> Columns:
    return dict(columns) if host.tickets and host.ticket_key else _at_issuer(host, tries, columns)


def _tfo(host: LabHost, tries: int | None, served: bool) -> Columns:
    if host.fault and host.fault in _NEVER_CONNECTS:
        return _all("tfo", None, _NEVER_CONNECTS[host.fault])
    columns = _all("tfo", host.tfo and served) | {"cookie_length": 8 if host.tfo and served else None}
    if tries is not None and host.tfo_listeners > 1 and not host.tfo_common_key:
        del columns["data_accepted"]
    return columns


def _no_session(table: str, host: LabHost, spoken: bool) -> Columns | None:
    if host.fault:
        return _all(table, None, _FAILS[host.fault])
    if not spoken:
        return _all(table, False)
    if host.client_certificate == "required":
        return _all(table, None, Status.REJECTED) | {"supported": True}
    return None


def _spoken(host: LabHost, version: str) -> Columns:
    return {
        "status": Status.OK.value,
        "supported": True,
        "version": f"TLSv{version}",
        "certificate_valid": host.certificate == "valid",
        "client_certificate_requested": host.client_certificate != "off",
        **({"group": host.group} if host.group else {}),
    }


def _hint(host: LabHost, hint_s: int | None) -> Columns:
    return {} if host.server in _OWN_HINT else {"ticket_hint_s": hint_s}


def _tls12(host: LabHost, tries: int | None) -> Columns:
    older = [version for version in host.versions if version != "1.3"]
    if columns := _no_session("tls12", host, bool(older)):
        return columns
    return _spoken(host, max(older)) | {
        "session_id_issued": host.session_cache or host.server in _ALWAYS_IDS,
        **_at_issuer(host, tries, {"session_id_resumed": host.session_cache}),
        "ticket_issued": host.tickets,
        **_by_ticket(host, tries, {"ticket_resumed": host.tickets}),
        # Go leaves the TLS 1.2 hint unspecified.
        **_hint(host, (0 if host.server in _CADDY else host.hint_s) if host.tickets else None),
    }


def _tls13(host: LabHost, tries: int | None) -> Columns:
    if columns := _no_session("tls13", host, "1.3" in host.versions):
        return columns
    # With tickets off, OpenSSL issues handles to its cache. nginx does so even without one.
    handles = host.server in _NGINX or (host.server == Server.OPENSSL and host.session_cache)
    resumes = host.tickets or (handles and host.session_cache)
    return _spoken(host, "1.3") | {
        "ticket_issued": host.tickets or handles,
        **_by_ticket(host, tries, {"resumed": resumes, "early_data_accepted": host.early_data in ("on", "425")}),
        **_hint(host, host.hint_s if host.tickets or handles else None),
        **({"early_data_http_status": 425} if host.early_data == "425" else {}),
    }


def _quic(host: LabHost) -> Columns:
    if host.quic == "off":
        status = (_NEVER_CONNECTS | _ON_UDP).get(host.fault) if host.fault else None
        return _all("quic", None, status or Status.REFUSED) | {"retry": None, "token_skips_retry": None}
    versions = {"google": _GOOGLE, "all": ["v1", "v2", *_GOOGLE]}.get(host.quic_versions, [host.quic_versions])
    # Caddy's versions, and whether it takes early data, are its own choice and have no setting.
    offered: Columns = {} if host.server in _CADDY else {"versions": versions}
    offered["google_quic"] = host.quic_versions in ("google", "all")
    if host.quic_versions == "google":
        return _all("quic", False) | offered
    skips = (host.token_s > 0 and not host.token_ignored) if host.quic == "retry" else None
    return offered | {
        "status": Status.OK.value,
        "supported": True,
        "version": "v2" if host.quic_versions == "v2" else "v1",
        "certificate_valid": True,
        "http_status": 200,
        **({"group": host.group} if host.group else {}),
        "retry": host.quic == "retry",
        "new_token": host.token_s > 0,
        "token_skips_retry": skips,
        "token_reusable": not host.single_use if skips else None,
        "resumed": host.tickets,
        "early_data_accepted": host.early_data == "on" or host.server in _CADDY,
        "ticket_hint_s": host.hint_s if host.tickets else None,
        "https_h3": host.advertises_h3 or host.quic_at == "https-record",
        "alt_svc_h3": None if host.server == Server.NGTCP2 else host.advertises_h3 or host.quic_at == "alt-svc",
    }
