"""The testbed's processes other than the client, and which of them runs each service."""

import os
from collections.abc import Collection
from typing import get_args

from zerortt.lab.embedded import EmbeddedServers, listener
from zerortt.lab.nameserver import name_server
from zerortt.lab.remote import Remote
from zerortt.proposals.quicsocks.proxy import QuicSocksProxy
from zerortt.proposals.tokens.issuers import TokenResolver
from zerortt.proposals.turbotls.client import TurboClient
from zerortt.testbed import devices
from zerortt.testbed.content import NAME, SECOND_NAME
from zerortt.testbed.devices import CLIENT, HALFWAY, NETWORK, SERVER
from zerortt.testbed.link import LinkEmulator
from zerortt.testbed.server import ServerNode
from zerortt.testbed.services import HalfwayKind, Kind, LocalKind, RunningServer, Servers, Service

_LOOPBACK = "127.0.0.1"


class ProxyNode:
    """Proxies, halfway or beside the client. The node has its own resolver, so that lookups cost no round trip."""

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
            keys = {SECOND_NAME: service.issuer_key("resolver")}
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


class Nodes:
    """The server node, the link emulator, and the proxy nodes that `kinds` need. `method` is how the link delays."""

    def __init__(self, kinds: Collection[Kind], seed: int) -> None:
        self.server_node, self.link = Remote(ServerNode), Remote(LinkEmulator)
        self._proxy_nodes: dict[Kind, Remote[ProxyNode]] = {}
        halfway = Remote(ProxyNode) if set(kinds) & set(get_args(HalfwayKind)) else None
        if halfway:
            halfway.call(ProxyNode.prepare)
            self._proxy_nodes |= dict.fromkeys(get_args(HalfwayKind), halfway)
        if set(kinds) & set(get_args(LocalKind)):
            self._proxy_nodes |= dict.fromkeys(get_args(LocalKind), Remote(ProxyNode, beside=True))
        self.method = self.link.call(
            LinkEmulator.join, [os.getpid(), self.server_node.pid, *([halfway.pid] if halfway else [])], seed
        )
        self.server_node.call(ServerNode.connect, SERVER, CLIENT)
        if halfway:
            halfway.call(ProxyNode.connect)

    def restart_servers(self, real: bool) -> None:
        self.server_node.call(ServerNode.restart_servers, real)
        for node in set(self._proxy_nodes.values()):
            node.call(ProxyNode.restart_servers)

    def serve(self, service: Service, servers: Servers) -> RunningServer:
        if node := self._proxy_nodes.get(service.kind):
            return node.call(ProxyNode.serve, service, servers)
        return self.server_node.call(ServerNode.serve, service, servers)
