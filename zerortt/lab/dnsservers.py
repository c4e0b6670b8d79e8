"""Starting the lab's name servers and resolvers."""

from collections.abc import Sequence
from dataclasses import replace

from zerortt.lab import dnsprograms, zones
from zerortt.lab.embedded import listener
from zerortt.lab.hosts import Instance, LabHost, Server
from zerortt.lab.launcher import Launcher
from zerortt.lab.nameserver import AuthoritativeServer, CachingResolver, DnsFrontend, Respond, remote
from zerortt.lab.processes import NotStarted
from zerortt.lab.quic import QuicServer
from zerortt.lab.responders import Site
from zerortt.lab.tls13 import Tls13Server

_USUAL_PORTS = {"udp": 53, "dot": 853, "doh": 443, "doq": 853}


class DnsServers:
    """The lab's DNS servers. All name servers share a port, as do all resolvers: a scan has one option for each."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        allocator = launcher.allocator
        self.authoritative, self.resolver = allocator.address(), allocator.address()
        self.ns_port = allocator.port(self.authoritative, 53)
        self.ports = {name: allocator.port(self.resolver, usual) for name, usual in _USUAL_PORTS.items()}
        self._knot, self._lame = allocator.address(), allocator.address()
        self._frontend: DnsFrontend | None = None

    def instance(self, host: LabHost) -> Instance:
        """Choose where a resolver will listen. The embedded resolver is the one that scans of the lab use."""
        embedded = host.server == Server.TLS13
        return Instance(host, self.resolver if embedded else self._own_address(), self.ports["doh"])

    def check(self, host: LabHost) -> None:
        """Raise `NotStarted` if the host needs its own name server and there is no address for one."""
        if host.dns in ("knot", "lame"):
            self._own_address()

    def start_knot(self, instances: Sequence[Instance]) -> None:
        program, folder = self._launcher.prepare("knotd", zones.KNOT)
        zone = zones.zone_files(instances, {zones.ROOT: [self.authoritative], zones.KNOT: [self._knot]})[zones.KNOT]
        command = [program, *dnsprograms.knot(self._knot, self.ns_port, folder, zone, instances)]
        self._launcher.processes.start(command, folder, self._knot, self.ns_port)

    def start(self, instances: Sequence[Instance]) -> None:
        hosts = [instance.host for instance in instances]
        servers = {zone: [self.authoritative] for zone in (zones.ROOT, zones.CDN)}
        files = zones.zone_files(
            instances, servers | {zones.LAME: [self._lame, self.authoritative], zones.KNOT: [self._knot]}
        )
        del files[zones.KNOT]
        authoritative = AuthoritativeServer(files, hosts)
        self._serve(self.authoritative, self.ns_port, DnsFrontend(authoritative, hosts))
        if self._launcher.allocator.many_addresses:
            self._serve(self._lame, self.ns_port, DnsFrontend(AuthoritativeServer({}, ())))
        upstream: dict[str, Respond] = dict.fromkeys(files, authoritative)
        self._frontend = DnsFrontend(CachingResolver(upstream | {zones.KNOT: remote(self._knot, self.ns_port)}), hosts)
        self._serve(self.resolver, self.ports["udp"], self._frontend)

    def start_resolver(self, instance: Instance) -> None:
        launcher, host, identity = self._launcher, instance.host, self._launcher.ca.identity_of(instance.host)
        if host.server in dnsprograms.RESOLVERS:
            name, configure = dnsprograms.RESOLVERS[host.server]
            program, folder = launcher.prepare(name, host.name)
            upstream = self.resolver, self.ports["udp"]
            options = configure(instance, folder, identity.write(folder / "identity.pem"), self.ports, upstream)
            launcher.processes.start([program, *options], folder, instance.address, self.ports["dot"])
            return
        assert self._frontend
        site = Site(resolve=self._frontend.resolve)
        for transport, alpn in (("dot", "dot"), ("doh", "h2")):
            server = Tls13Server(replace(host, alpn=(alpn,)), identity, site)
            launcher.embedded.serve_tcp(listener(instance.address, self.ports[transport], tfo=host.tfo), server)
        launcher.embedded.serve_udp(instance.address, self.ports["doq"], QuicServer(host, identity, site))

    def _own_address(self) -> str:
        if not self._launcher.allocator.many_addresses:
            raise NotStarted("a further DNS server needs a loopback address of its own")
        return self._launcher.allocator.address()

    def _serve(self, address: str, port: int, frontend: DnsFrontend) -> None:
        self._launcher.embedded.serve_udp(address, port, frontend.on_datagram)
        self._launcher.embedded.serve_tcp(listener(address, port), frontend.on_stream)
