"""Hosts that are odd but work. Each deserves the verdicts of the same host without its quirk."""

from dataclasses import replace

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
