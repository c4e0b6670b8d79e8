"""Starting the proposals' servers on the server node."""

import hmac
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import aioquic
import uvicorn

from zerortt.lab.certificates import Identity
from zerortt.lab.embedded import EmbeddedServers, listener
from zerortt.lab.hosts import LabHost
from zerortt.lab.quic import QuicServer
from zerortt.lab.responders import Site
from zerortt.proposals.crossname import CrossNameServer
from zerortt.proposals.fop.server import FopServer
from zerortt.proposals.resolverless.header import HEADER
from zerortt.proposals.resolverless.middleware import DnsRecordMiddleware, Message, Receive, Send
from zerortt.proposals.resolverless.server import serve_asgi
from zerortt.proposals.tokens.issuers import IssuerKey
from zerortt.proposals.tokens.server import SharingValidator
from zerortt.proposals.turbotls.server import TurboServer
from zerortt.testbed.content import NAME, SECOND_NAME
from zerortt.testbed.devices import HALFWAY, SERVER
from zerortt.testbed.services import Servers, Service

KINDS = ("fop", "cross-name", "asgi", "turbotls-server", "quic-group", "quic-neighbour", "quic-member", "quic-load")

_UNFINISHED_BEFORE_RETRY = 100


def issuer_key(service: Service, issuer: str) -> IssuerKey:
    material = hmac.digest(service.secret, issuer.encode(), "sha256")
    return IssuerKey(material[:4], material[16:])


class Prototypes:
    """Starts prototype servers. The caller must close `cleanup` after `embedded`."""

    def __init__(self, embedded: EmbeddedServers, cleanup: ExitStack, site: Site) -> None:
        self._embedded, self._cleanup, self._site = embedded, cleanup, site

    def start(
        self,
        service: Service,
        port: int,
        host: LabHost,
        identity: Identity,
        pem: Path,
        servers: Servers,
    ) -> str:
        """Start a service and return its implementation's name. `servers` are the stack's servers so far."""
        embedded = self._embedded
        if service.kind == "fop":
            (server := FopServer(host, identity, self._site)).listen(embedded, [SERVER], port)
            self._cleanup.callback(server.close)
        elif service.kind == "cross-name":
            embedded.serve_tcp(listener(SERVER, port), CrossNameServer(host, identity, self._site, [SECOND_NAME]))
        elif service.kind == "turbotls-server":
            TurboServer(servers["tls13"].peer).listen(embedded, SERVER, port)
        elif service.kind == "asgi":
            serve_asgi(embedded, DnsRecordMiddleware(self._page, resolver=HALFWAY, wait_s=5), pem, SERVER, port)
            return f"uvicorn {uvicorn.__version__}"
        else:
            host = replace(host, quic="retry", retry_from=_UNFINISHED_BEFORE_RETRY * (service.kind == "quic-load"))
            embedded.serve_udp(
                SERVER, port, QuicServer(host, identity, self._site, ["h3"], validator=_validator(service, host))
            )
            return f"aioquic {aioquic.__version__}"
        return "zerortt"

    async def _page(self, scope: Message, receive: Receive, send: Send) -> None:
        status, _, body = self._site.answer(scope["path"])
        headers = [(b"content-length", b"%d" % len(body))]
        if (b"host", NAME.encode()) in scope["headers"]:
            headers.append((HEADER, f"hostname={SECOND_NAME}".encode()))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def _validator(service: Service, host: LabHost) -> SharingValidator:
    """Return the token validator for a kind of QUIC server.

    The member serves the second name. It shares a key with the group, and honours tokens from the neighbour and the
    resolver.
    """
    group_key, neighbour = issuer_key(service, "group").key, issuer_key(service, "neighbour")
    if service.kind == "quic-member":
        return SharingValidator(host, group_key=group_key, issuers=[neighbour, issuer_key(service, "resolver")])
    if service.kind == "quic-neighbour":
        return SharingValidator(host, issues_for={SECOND_NAME: neighbour})
    if service.kind == "quic-group":
        return SharingValidator(host, group_key=group_key)
    return SharingValidator(replace(host, token_s=0))
