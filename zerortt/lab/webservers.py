"""Starting the servers of one web host."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from zerortt.lab import faults, programs
from zerortt.lab.authority import Identity
from zerortt.lab.embedded import StreamHandler, listener
from zerortt.lab.ground import can_bind
from zerortt.lab.hosts import Fault, LabHost, Seat, Server
from zerortt.lab.openssl import OpenSslServer, context_of, dtls_greeter
from zerortt.lab.pages import page_answer
from zerortt.lab.processes import NotStarted
from zerortt.lab.quic import QuicServer
from zerortt.lab.responders import Site
from zerortt.lab.stage import Stage
from zerortt.lab.tls13 import Tls13Server


def start_host(stage: Stage, host: LabHost) -> Seat:
    ground = stage.ground
    # gnutls-serv listens on every address, so it needs a port of its own and must not be reachable.
    if host.server == Server.GNUTLS and not ground.isolated:
        raise NotStarted("gnutls-serv cannot be confined to loopback without a namespace")
    if host.fault == Fault.BLACK_HOLE and sys.platform != "linux":
        raise NotStarted("dropping SYNs needs Linux")
    address = ground.address()
    seat = Seat(host, address, ground.port(address, None if host.server == Server.GNUTLS else 443))
    stage.ports.update(dict.fromkeys(seat.names, seat.port))
    if host.server in programs.PROGRAMS:
        _start_program(stage, seat)
    elif host.server != Server.NONE:
        seat = replace(seat, address6="::1") if host.ipv6 and can_bind("::1", seat.port) else seat
        further = (ground.address() for _ in range(host.addresses - 1)) if ground.many_addresses else ()
        seat = replace(seat, further=tuple(further))
        _start_embedded(stage, seat)
    return seat


def _start_embedded(stage: Stage, seat: Seat) -> None:
    host, identity = seat.host, stage.authority.identity_of(seat.host)
    site = Site(
        f'h3=":{seat.port}"; ma=86400' if host.advertises_h3 else None, pages=partial(page_answer, host, stage.ports)
    )
    tls: dict[Server, Callable[[LabHost, Identity, Site], StreamHandler]] = {
        Server.OPENSSL: OpenSslServer.of,
        Server.TLS13: Tls13Server,
    }
    on_stream: StreamHandler = faults.HANDLERS[host.fault] if host.fault else tls[host.server](host, identity, site)
    on_datagram = QuicServer(host, identity, site) if host.quic != "off" else faults.ON_UDP.get(host.fault)
    if host.dtls != "off":
        on_datagram = dtls_greeter(context_of(host, identity, datagrams=True))
    for address in filter(None, (seat.address, seat.address6, *seat.further)):
        if host.split_keys:
            on_stream = tls[host.server](host, replace(identity, ticket_secret=b""), site)
        sock = listener(address, seat.port, tfo=host.tfo)
        if host.fault == Fault.BLACK_HOLE:
            faults.deafen(sock)
        stage.embedded.serve_tcp(sock, on_stream)
        if on_datagram:
            stage.embedded.serve_udp(address, seat.port, on_datagram)


def _start_program(stage: Stage, seat: Seat) -> None:
    name, configure = programs.PROGRAMS[seat.host.server]
    program, folder = stage.prepare(name, seat.host.name)
    if name == "openssl" and not subprocess.check_output([program, "version"]).startswith(b"OpenSSL"):
        raise NotStarted("this openssl is not OpenSSL's")
    pem = stage.authority.identity_of(seat.host).write(folder / "identity.pem")
    command = [program, *configure(seat, folder, pem)]
    stage.processes.start(command, folder, seat.address, seat.port, udp=seat.host.quic != "off")
