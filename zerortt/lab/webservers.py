"""Starting the servers of one web host."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from zerortt.lab import faults
from zerortt.lab.authority import Identity
from zerortt.lab.balancers import start_balancer
from zerortt.lab.embedded import StreamHandler, listener, tfo_listeners
from zerortt.lab.ground import Ground, can_bind
from zerortt.lab.hosts import Fault, LabHost, Seat, Server
from zerortt.lab.openssl import OpenSslServer, context_of, dtls_greeter
from zerortt.lab.pages import page_answer
from zerortt.lab.processes import NotStarted
from zerortt.lab.quic import QuicServer
from zerortt.lab.responders import Site
from zerortt.lab.stage import REAL_SERVERS, Stage
from zerortt.lab.tls13 import Tls13Server


def _check(host: LabHost, ground: Ground) -> None:
    """Raise if this system cannot run the host."""
    # gnutls-serv listens on every address, so it needs a port of its own and must not be reachable.
    if host.server == Server.GNUTLS and not ground.isolated:
        raise NotStarted("gnutls-serv cannot be confined to loopback without a namespace")
    if (host.fault == Fault.BLACK_HOLE or host.first_address == "drops") and sys.platform != "linux":
        raise NotStarted("dropping SYNs needs Linux")
    if host.tfo_listeners > 1 and sys.platform != "linux":
        raise NotStarted("a cookie key for each listener needs Linux")
    if host.first_address != "works" and not ground.many_addresses:
        raise NotStarted("a second address needs more than one on loopback")
    if not host.ipv4 and not ground.ipv6:
        raise NotStarted("this system has no IPv6")


def start_host(stage: Stage, host: LabHost) -> Seat:
    ground = stage.ground
    _check(host, ground)
    # Loopback has one IPv6 address, whose usual port is left to the hosts that have both families.
    address = ground.address() if host.ipv4 else "::1"
    seat = Seat(host, address, ground.port(address, 443 if host.ipv4 and host.server != Server.GNUTLS else None))
    stage.ports.update(dict.fromkeys(seat.names, seat.port))
    if host.first_address != "works":
        seat = replace(seat, dead_address=_dead_address(stage, seat))
    if host.server in REAL_SERVERS:
        seat = _start_programs(stage, seat)
    elif host.server != Server.NONE:
        seat = replace(seat, address6="::1") if host.ipv4 and host.ipv6 and can_bind("::1", seat.port) else seat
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
        if host.tfo_listeners > 1:
            socks = tfo_listeners(address, seat.port, host.tfo_listeners, common_key=host.tfo_common_key)
        else:
            socks = [listener(address, seat.port, tfo=host.tfo)]
        for sock in socks:
            if host.fault == Fault.BLACK_HOLE:
                faults.deafen(sock)
            stage.embedded.serve_tcp(sock, on_stream)
        if on_datagram:
            stage.embedded.serve_udp(address, seat.port, on_datagram)


def _start_programs(stage: Stage, seat: Seat) -> Seat:
    host, ground = seat.host, stage.ground
    if host.pool > 1 or host.connections_per_s:
        start_balancer(stage, seat)
    elif host.quic_at == "usual":
        stage.start_programs([seat])
    else:
        address = ground.address() if host.quic_at == "https-record" else seat.address
        quic = Seat(replace(host, server=Server.NGTCP2), address, ground.port(address))
        seat = replace(seat, quic_endpoint=(quic.address, quic.port))
        stage.start_programs([replace(seat, host=replace(host, quic="off")), quic])
    return seat


def _dead_address(stage: Stage, seat: Seat) -> str:
    address = stage.ground.address()
    if seat.host.first_address == "drops":
        sock = listener(address, seat.port)
        faults.deafen(sock)
        stage.embedded.serve_tcp(sock, faults.HANDLERS[Fault.BLACK_HOLE])
        stage.embedded.serve_udp(address, seat.port, faults.ON_UDP[Fault.BLACK_HOLE])
    return address
