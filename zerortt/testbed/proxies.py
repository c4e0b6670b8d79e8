"""The resolver and proxies that run halfway along the link, or on the client's own machine."""

import os

from zerortt.lab.embedded import EmbeddedServers, listener
from zerortt.lab.nameserver import name_server
from zerortt.proposals.quicsocks.proxy import QuicSocksProxy
from zerortt.proposals.tokens.resolver import TokenResolver
from zerortt.proposals.turbotls.client import TurboClient
from zerortt.testbed import devices
from zerortt.testbed.content import NAME, SECOND_NAME
from zerortt.testbed.devices import HALFWAY, NETWORK, SERVER
from zerortt.testbed.prototypes import issuer_key
from zerortt.testbed.services import RunningServer, Servers, Service

_LOOPBACK = "127.0.0.1"


class ProxyNode:
    """A node with proxies and its own resolver, so that their lookups cost no round trip."""

    def __init__(self) -> None:
        self._embedded, self._address, self._has_resolver = EmbeddedServers(), _LOOPBACK, False

    def prepare(self) -> None:
        devices.prepare_namespace()

    def connect(self) -> None:
        devices.bring_up(HALFWAY)
        self._address = HALFWAY

    def restart_servers(self) -> None:
        self._embedded.close()
        self._embedded, self._has_resolver = EmbeddedServers(), False

    def serve(self, service: Service, servers: Servers) -> RunningServer:
        address = self._address
        if not self._has_resolver:
            keys = {SECOND_NAME: issuer_key(service, "resolver")}
            self._embedded.serve_udp(address, 53, TokenResolver(name_server((NAME, SECOND_NAME), SERVER), keys))
            self._has_resolver = True
        if service.kind == "resolver":
            return RunningServer(address, 53, os.getpid(), "dnspython")
        sock = listener(address, 0)
        if service.kind == "turbotls-client":
            self._embedded.serve_tcp(sock, TurboClient(servers["turbotls-server"].peer))
        else:
            self._embedded.serve_tcp(sock, QuicSocksProxy((address, 53), [NETWORK, _LOOPBACK], [NETWORK]))
        return RunningServer(address, sock.getsockname()[1], os.getpid(), "zerortt")
