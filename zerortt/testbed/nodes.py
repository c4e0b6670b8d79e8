"""The testbed's processes other than the client, and which of them runs each service."""

import os
from collections.abc import Collection

from zerortt.lab.remote import Remote
from zerortt.testbed.link import LinkEmulator
from zerortt.testbed.proxies import ProxyNode
from zerortt.testbed.server import ServerNode
from zerortt.testbed.services import HALFWAY_KINDS, LOCAL_KINDS, Kind, RunningServer, Servers, Service


class Nodes:
    """The server node, the link emulator, and the proxy nodes that `kinds` need. `method` is how the link delays."""

    def __init__(self, kinds: Collection[Kind], seed: int) -> None:
        self.server_node, self.link = Remote(ServerNode), Remote(LinkEmulator)
        self._proxy_nodes: dict[Kind, Remote[ProxyNode]] = {}
        halfway = Remote(ProxyNode) if set(kinds) & set(HALFWAY_KINDS) else None
        if halfway:
            halfway.call(ProxyNode.prepare)
            self._proxy_nodes |= dict.fromkeys(HALFWAY_KINDS, halfway)
        if set(kinds) & set(LOCAL_KINDS):
            self._proxy_nodes |= dict.fromkeys(LOCAL_KINDS, Remote(ProxyNode, beside=True))
        self.method = self.link.call(
            LinkEmulator.join, [os.getpid(), self.server_node.pid, *([halfway.pid] if halfway else [])], seed
        )
        self.server_node.call(ServerNode.connect)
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
