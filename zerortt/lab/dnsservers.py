"""Starting the lab's name servers and resolvers."""

from collections.abc import Sequence
from dataclasses import replace

from zerortt.lab import dnsprograms, zones
from zerortt.lab.embedded import listener
from zerortt.lab.hosts import LabHost, Seat, Server
from zerortt.lab.nameserver import Authoritative, CachingResolver, Front, Respond, remote
from zerortt.lab.processes import NotStarted
from zerortt.lab.quic import QuicServer
from zerortt.lab.responders import Site
from zerortt.lab.stage import Stage
from zerortt.lab.tls13 import Tls13Server

_USUAL_PORTS = {"udp": 53, "dot": 853, "doh": 443, "doq": 853}


class DnsServers:
    """Name servers share one port and resolvers share theirs, since a scan takes each as one option."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        ground = stage.ground
        self.authority, self.resolver = ground.address(), ground.address()
        self.ns_port = ground.port(self.authority, 53)
        self.ports = {name: ground.port(self.resolver, usual) for name, usual in _USUAL_PORTS.items()}
        self._knot, self._lame = ground.address(), ground.address()
        self._front: Front | None = None

    def seat(self, host: LabHost) -> Seat:
        """Where a resolver will listen. The embedded one is the resolver that scans of the lab use."""
        embedded = host.server == Server.TLS13
        return Seat(host, self.resolver if embedded else self._own_address(), self.ports["doh"])

    def check(self, host: LabHost) -> None:
        """Raise if the host's name needs a server of its own that cannot be had."""
        if host.dns in ("knot", "lame"):
            self._own_address()

    def start_knot(self, seats: Sequence[Seat]) -> None:
        program, folder = self._stage.prepare("knotd", zones.KNOT)
        zone = zones.zone_files(seats, {zones.ROOT: [self.authority], zones.KNOT: [self._knot]})[zones.KNOT]
        command = [program, *dnsprograms.knot(self._knot, self.ns_port, folder, zone, seats)]
        self._stage.processes.start(command, folder, self._knot, self.ns_port)

    def start(self, seats: Sequence[Seat]) -> None:
        hosts = [seat.host for seat in seats]
        servers = {zone: [self.authority] for zone in (zones.ROOT, zones.CDN)}
        files = zones.zone_files(seats, servers | {zones.LAME: [self._lame, self.authority], zones.KNOT: [self._knot]})
        del files[zones.KNOT]
        authoritative = Authoritative(files, hosts)
        self._serve(self.authority, self.ns_port, Front(authoritative, hosts))
        if self._stage.ground.many_addresses:
            self._serve(self._lame, self.ns_port, Front(Authoritative({}, ())))
        upstream: dict[str, Respond] = dict.fromkeys(files, authoritative)
        self._front = Front(CachingResolver(upstream | {zones.KNOT: remote(self._knot, self.ns_port)}), hosts)
        self._serve(self.resolver, self.ports["udp"], self._front)

    def start_resolver(self, seat: Seat) -> None:
        stage, host, identity = self._stage, seat.host, self._stage.authority.identity_of(seat.host)
        if host.server in dnsprograms.RESOLVERS:
            name, configure = dnsprograms.RESOLVERS[host.server]
            program, folder = stage.prepare(name, host.name)
            upstream = self.resolver, self.ports["udp"]
            options = configure(seat, folder, identity.write(folder / "identity.pem"), self.ports, upstream)
            stage.processes.start([program, *options], folder, seat.address, self.ports["dot"])
            return
        assert self._front
        site = Site(resolve=self._front.resolve)
        for transport, alpn in (("dot", "dot"), ("doh", "h2")):
            server = Tls13Server(replace(host, alpn=(alpn,)), identity, site)
            stage.embedded.serve_tcp(listener(seat.address, self.ports[transport], tfo=host.tfo), server)
        stage.embedded.serve_udp(seat.address, self.ports["doq"], QuicServer(host, identity, site))

    def _own_address(self) -> str:
        if not self._stage.ground.many_addresses:
            raise NotStarted("a further DNS server needs a loopback address of its own")
        return self._stage.ground.address()

    def _serve(self, address: str, port: int, front: Front) -> None:
        self._stage.embedded.serve_udp(address, port, front.on_datagram)
        self._stage.embedded.serve_tcp(listener(address, port), front.on_stream)
