"""Starting and stopping the lab."""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from zerortt.errors import RunError
from zerortt.lab import faults, programs, zones
from zerortt.lab.authority import Authority
from zerortt.lab.embedded import Embedded, Peer, StreamHandler, listener
from zerortt.lab.ground import ALLOWED, Ground, can_bind
from zerortt.lab.hosts import HOSTS, Fault, LabHost, Seat, Server
from zerortt.lab.nameserver import NameServer
from zerortt.lab.openssl import OpenSslServer
from zerortt.lab.processes import NotStarted, Processes
from zerortt.lab.tls13 import Tls13Server
from zerortt.net.kernelsyn import fastopen_sysctl

_TFO_SERVER_ENABLED = 0x2


class Lab:
    """`isolated` says that this process has a network namespace to itself. Labs side by side differ in `block`.

    `folder` gets the list of hosts and the CA's certificate. `left_out` gives the reason by host name.
    """

    def __init__(self, folder: Path, *, isolated: bool, hosts: Iterable[LabHost] = HOSTS, block: int = 1) -> None:
        self.folder = folder.absolute()
        self.list_file = self.folder / "hosts.csv"
        self.ca_file = self.folder / "ca.pem"
        self.ground = Ground(isolated, block)
        self.tfo_served = bool(fastopen_sysctl() & _TFO_SERVER_ENABLED)
        self.seats: dict[str, Seat] = {}
        self.left_out: dict[str, str] = {}
        self.resolver = ""
        self._hosts = tuple(hosts)
        self._authority = Authority()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                self._processes = Processes()
                stack.callback(self._processes.close)
                self._embedded = Embedded()
                stack.callback(self._embedded.close)
                self._start()
            except OSError as error:
                raise RunError(f"cannot start the lab: {error}") from error
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def environment(self) -> dict[str, str]:
        """What points zerortt at the lab."""
        return {
            "ZERORTT_LAB": str(self.folder),
            "ZERORTT_RESOLVER": self.resolver,
            "ZERORTT_ALLOW": ",".join(ALLOWED),
            "ZERORTT_CA_FILE": str(self.ca_file),
        }

    def _start(self) -> None:
        for host in self._hosts:
            try:
                self.seats[host.name] = self._start_host(host)
            except NotStarted as reason:
                self.left_out[host.name] = str(reason)
        self._start_dns()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ca_file.write_bytes(self._authority.root.pem)
        names = (name if seat.port == 443 else f"{name}:{seat.port}" for name, seat in self.seats.items())
        self.list_file.write_text("".join(f"{rank},{name}\n" for rank, name in enumerate(names, 1)))

    def _start_host(self, host: LabHost) -> Seat:
        address = self.ground.address()
        # gnutls-serv listens on every address, so it needs a port of its own and must not be reachable.
        if host.server == Server.GNUTLS and not self.ground.isolated:
            raise NotStarted("gnutls-serv cannot be confined to loopback without a namespace")
        if host.fault == Fault.BLACK_HOLE and sys.platform != "linux":
            raise NotStarted("dropping SYNs needs Linux")
        seat = Seat(host, address, self.ground.port(address, None if host.server == Server.GNUTLS else 443))
        if host.server in programs.PROGRAMS:
            self._start_program(seat)
        elif host.server != Server.NONE:
            if host.ipv6 and can_bind("::1", seat.port):
                seat = replace(seat, address6="::1")
            handler = self._handler(host)
            for where in filter(None, (seat.address, seat.address6)):
                sock = listener(where, seat.port, tfo=host.tfo)
                if host.fault == Fault.BLACK_HOLE:
                    faults.deafen(sock)
                self._embedded.serve_tcp(sock, handler)
        return seat

    def _handler(self, host: LabHost) -> StreamHandler:
        if host.server == Server.FAULT:
            return faults.HANDLERS[host.fault]
        identity = self._authority.identity_of(host)
        return OpenSslServer(host, identity) if host.server == Server.OPENSSL else Tls13Server(host, identity)

    def _start_program(self, seat: Seat) -> None:
        name, configure = programs.PROGRAMS[seat.host.server]
        program, folder = self._prepare(name, seat.host.name)
        if name == "openssl" and not subprocess.check_output([program, "version"]).startswith(b"OpenSSL"):
            raise NotStarted("this openssl is not OpenSSL's")
        pem = self._authority.identity_of(seat.host).write(folder / "identity.pem")
        self._processes.start([program, *configure(seat, folder, pem)], folder, seat.address, seat.port)

    def _prepare(self, name: str, purpose: str) -> tuple[str, Path]:
        if not (program := programs.find_program(name)):
            raise NotStarted(f"{name} is not installed")
        folder = self._processes.folder / purpose
        folder.mkdir()
        return program, folder

    def _start_dns(self) -> None:
        relay: dict[str, Peer] = {}
        if behind_knot := [seat for seat in self.seats.values() if seat.host.dns == "knot"]:
            try:
                relay[zones.KNOT_ZONE] = self._start_knot(behind_knot)
            except NotStarted as reason:
                for seat in behind_knot:
                    self.left_out[self.seats.pop(seat.host.name).host.name] = str(reason)
        address = self.ground.address()
        port = self.ground.port(address, 53)
        zone = zones.zone_file("test", address, (s for s in self.seats.values() if s.host.dns != "knot"))
        server = NameServer("test", zone, self._hosts, relay)
        self._embedded.serve_udp(address, port, server.on_datagram)
        self._embedded.serve_tcp(listener(address, port), server.on_stream)
        self.resolver = f"{address}:{port}"

    def _start_knot(self, seats: list[Seat]) -> Peer:
        program, folder = self._prepare("knotd", zones.KNOT_ZONE)
        address = self.ground.address()
        port = self.ground.port(address, 53)
        zone = zones.zone_file(zones.KNOT_ZONE, address, seats)
        self._processes.start(
            [program, *programs.knot(address, port, folder, zones.KNOT_ZONE, zone)], folder, address, port
        )
        return address, port
