"""Hosts like those of today's top lists: pools, awkward networks, many TLS stacks, and harmless quirks.

Each of the `ODD_HOSTS` must get the verdicts of the same host without its quirk.
"""

from dataclasses import replace
from typing import Literal

from zerortt.lab.hosts import LabHost, Server

_PLAIN = LabHost("plain.test", Server.TLS13, ("1.3",), session_cache=False, early_data="on", quic="retry")

CERTIFICATE_HOSTS = tuple(
    host
    for quirk in ("ca-false", "critical-false", "latin-1", "printable", "negative-serial")
    for host in (
        LabHost(f"nginx-{quirk}.test", Server.NGINX, certificate_quirk=quirk),
        replace(_PLAIN, name=f"{quirk}.test", certificate_quirk=quirk),
    )
)
HTTP3_HOSTS = (
    replace(_PLAIN, name="h3-upgrade.test", http3_quirk="upgrade"),
    replace(_PLAIN, name="h3-trailing-space.test", http3_quirk="trailing-space"),
)
LARGE_HELLO_HOSTS = (
    replace(_PLAIN, name="large-hello-resets.test", large_hello="resets"),
    replace(_PLAIN, name="large-hello-hangs.test", large_hello="hangs"),
    replace(_PLAIN, name="large-hello-alerts.test", large_hello="alerts"),
)
ODD_HOSTS = (*CERTIFICATE_HOSTS, *HTTP3_HOSTS, *LARGE_HELLO_HOSTS)


def _pool(servers: int, balance: Literal["turns", "random"], common_key: bool) -> LabHost:
    name = f"pool-{servers}-{balance}-{'common-key' if common_key else 'own-keys'}.test"
    key = name if common_key else None
    return LabHost(
        name, Server.NGINX, early_data="on", pool=servers, balance=balance, ticket_key=key, also=(f"www.{name}",)
    )


POOL_HOSTS = tuple(
    _pool(servers, balance, common_key)
    for servers in (2, 4, 8)
    for balance in ("turns", "random")
    for common_key in (False, True)
)
_FRONT = LabHost("front-a.test", Server.NGINX, early_data="on", pool=4, balance="random", covers=("front-b.test",))
# Two balancers on different addresses, before the same four servers.
SHARED_POOL_HOSTS = (_FRONT, replace(_FRONT, name="front-b.test", pool_of=_FRONT.name))
NETWORK_HOSTS = (
    LabHost("first-closed.test", Server.NGINX, early_data="on", tfo=True, first_address="closed", dns="in-order"),
    LabHost("first-drops.test", Server.NGINX, early_data="on", tfo=True, first_address="drops", dns="in-order"),
    LabHost("ipv6-only.test", Server.NGINX, early_data="on", tfo=True, ipv4=False, ipv6=True),
    LabHost("quic-alt-svc.test", Server.NGINX, early_data="on", hint_s=21600, quic="on", quic_at="alt-svc"),
    LabHost("quic-https-record.test", Server.NGINX, early_data="on", hint_s=21600, quic="on", quic_at="https-record"),
    LabHost("three-a-second.test", Server.NGINX, early_data="on", connections_per_s=3),
    LabHost("tfo-pool-4-own-keys.test", Server.OPENSSL, tfo=True, tfo_listeners=4),
    LabHost("tfo-pool-4-common-key.test", Server.OPENSSL, tfo=True, tfo_listeners=4, tfo_common_key=True),
)
# For the hosts before nginx-current.test, these settings describe the library's defaults and change none.
STACK_HOSTS = (
    LabHost("java.test", Server.JAVA, hint_s=86400),
    LabHost("node.test", Server.NODE, session_cache=False),
    LabHost("s2n.test", Server.S2N, session_cache=False),
    # lighttpd turns its library's session cache off. Debian 12's mbedTLS has no TLS 1.3.
    LabHost("wolfssl.test", Server.WOLFSSL, session_cache=False),
    LabHost("mbedtls.test", Server.MBEDTLS, ("1.2",), session_cache=False, hint_s=43200),
    LabHost("nss.test", Server.NSS, session_cache=False, hint_s=172800),
    LabHost("nginx-current.test", Server.CURRENT_NGINX, early_data="on"),
    LabHost(
        "caddy-current.test",
        Server.CURRENT_CADDY,
        session_cache=False,
        hint_s=604800,
        ticket_layout="none",
        quic="on",
        advertises_h3=True,
    ),
)
TOPLIST_HOSTS = (*POOL_HOSTS, *SHARED_POOL_HOSTS, *NETWORK_HOSTS, *STACK_HOSTS, *ODD_HOSTS)
