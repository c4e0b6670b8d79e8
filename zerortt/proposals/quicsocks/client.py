"""The client: a control connection, and routes that lead through the proxy until the handshake is confirmed."""

import socket

from zerortt.clients.quic import Route
from zerortt.model import Peer
from zerortt.net.channel import socket_family
from zerortt.proposals.quicsocks import socks
from zerortt.wire.buffer import Reader, Refusal
from zerortt.wire.quic.adapter import ObservedClient


class QuicSocks:
    """A control connection to the proxy, good for any number of QUIC connections."""

    def __init__(self, proxy: Peer, timeout_s: float = 10) -> None:
        self._control = socket.create_connection(proxy, timeout_s)
        try:
            self.relay = self._associate()
        except BaseException:
            self._control.close()
            raise

    def route(self, name: str, port: int) -> "ProxiedRoute":
        return ProxiedRoute(self.relay, (name, port))

    def close(self) -> None:
        self._control.close()

    def _associate(self) -> Peer:
        """Send greeting and UDP ASSOCIATE together, as only one method is offered. Return the relay's address."""
        greeting = bytes([socks.VERSION, 1, socks.NO_AUTHENTICATION])
        self._control.sendall(greeting + socks.push_message(socks.ASSOCIATE, ("0.0.0.0", 0)))
        with self._control.makefile("rb") as stream:
            head = stream.read(7)
            if len(head) < 7 or head[1] != socks.NO_AUTHENTICATION or head[3] != socks.SUCCEEDED:
                raise Refusal("the proxy does not serve us")
            return socks.pull_peer(Reader(head[5:] + stream.read(socks.peer_bytes(head[5:]) - 2)))


class ProxiedRoute(Route):
    def __init__(self, relay: Peer, target: Peer) -> None:
        self.socket = socket.socket(socket_family(relay[0]), socket.SOCK_DGRAM)
        self.server: Peer | None = None
        self.has_migrated = False
        self._relay, self._target = relay, target

    def send(self, datagram: bytes) -> None:
        if self.has_migrated and self.server:
            self.socket.sendto(datagram, self.server)
        else:
            self.socket.sendto(socks.push_datagram(self._target, datagram), self._relay)

    def receive(self) -> bytes:
        datagram, sender = self.socket.recvfrom(2048, socket.MSG_DONTWAIT)
        if sender[:2] == self._relay:
            self.server, payload = socks.pull_datagram(datagram)
            if not self.server[1]:
                raise Refusal(f"the proxy cannot or may not reach {self._target[0]}")
            return payload
        return datagram if sender[:2] == self.server else b""

    def on_confirmed(self, quic: ObservedClient) -> None:
        """Migrate to the direct path with a fresh connection ID (RFC 9000, 9.5), if the server allows."""
        if self.has_migrated or not self.server or socket_family(self.server[0]) != self.socket.family:
            return
        if quic.may_migrate:
            quic.change_connection_id()
            quic.send_ping(0)
            self.has_migrated = True
