"""Dialling: every connection passes the policy and the pacer, gets one deadline, and is written down."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from zerortt.model import Endpoint, Failure, Service, Status, family_of
from zerortt.net.channel import Channel, failures, open_socket, route_source
from zerortt.net.pacer import Gates, Pacer
from zerortt.net.policy import Policy


@dataclass(frozen=True, slots=True)
class Network:
    """What all connections of a run share. `query` is the name that resolvers are asked for."""

    policy: Policy
    pacer: Pacer
    name_server_pacer: Pacer
    timeout_s: float
    user_agent: str
    query: str
    doh_path: str
    sources: Sequence[str] = ()
    gates: Gates = field(default_factory=Gates)

    def sources_for(self, address: str) -> list[str]:
        return [source for source in self.sources if family_of(source) == family_of(address)]


@dataclass(slots=True)
class Connection:
    endpoint: Endpoint
    source: str
    time: float
    control: bool
    source_port: int | None = None
    duration_s: float = 0
    failure: Failure | None = None


class Line:
    """The connections made for one purpose, such as presenting one credential."""

    def __init__(self, network: Network, source: str | None = None) -> None:
        self.network = network
        self._source = source
        self.connections: list[Connection] = []
        self._control = False

    def for_control(self) -> "Line":
        """The same line, for connections that only check what another one's result means."""
        line = Line(self.network, self._source)
        line.connections, line._control = self.connections, True
        return line

    @property
    def source(self) -> str:
        """Where the latest connection left from."""
        return self.connections[-1].source

    @asynccontextmanager
    async def dial(self, endpoint: Endpoint, kind: socket.SocketKind, protocol: int = 0) -> AsyncIterator[Channel]:
        """An unconnected socket whose turn has come. Whatever goes wrong inside leaves as a `Failure`."""
        network, address = self.network, endpoint.address
        self._check(endpoint)
        await self.wait_turn(endpoint)
        self._check(endpoint)
        chosen = self._source or next(iter(network.sources_for(address)), None)
        if network.sources and not chosen:
            raise Failure(Status.LOCAL_ERROR, f"no --source is an IPv{endpoint.family} address")
        source = await route_source(address, endpoint.port, chosen)
        with await open_socket(address, kind, protocol) as sock:
            started = time.monotonic()
            connection = Connection(endpoint, source, time.time(), self._control)
            self.connections.append(connection)
            try:
                with failures():
                    if chosen:
                        sock.bind((chosen, 0))
                    yield Channel(sock, started + network.timeout_s)
            except Failure as failure:
                connection.failure = failure
                raise
            except asyncio.CancelledError:
                connection.failure = Failure(Status.LOCAL_ERROR, "interrupted")
                raise
            finally:
                connection.duration_s = time.monotonic() - started
                if kind != socket.SOCK_RAW:
                    connection.source_port = sock.getsockname()[1] or None

    @asynccontextmanager
    async def tcp(self, endpoint: Endpoint) -> AsyncIterator[Channel]:
        async with self.dial(endpoint, socket.SOCK_STREAM) as channel:
            channel.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await channel.connect(endpoint.address, endpoint.port)
            yield channel

    @asynccontextmanager
    async def udp(self, endpoint: Endpoint) -> AsyncIterator[Channel]:
        async with self.dial(endpoint, socket.SOCK_DGRAM) as channel:
            channel.socket.connect((endpoint.address, endpoint.port))
            yield channel

    async def wait_turn(self, endpoint: Endpoint) -> None:
        is_name_server = endpoint.service == Service.NAME_SERVER
        await (self.network.name_server_pacer if is_name_server else self.network.pacer).wait(endpoint.address)

    def _check(self, endpoint: Endpoint) -> None:
        if endpoint.name:
            self.network.policy.check_name(endpoint.name)
        self.network.policy.check_address(endpoint.address)
