"""Starting the servers of one web host."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from zerortt.lab import faults
from zerortt.lab.addresses import AddressAllocator, can_bind
from zerortt.lab.balancers import start_balancer
from zerortt.lab.certificates import Identity
from zerortt.lab.embedded import StreamHandler, listener, tfo_listeners
from zerortt.lab.hosts import Fault, Instance, LabHost, Server
from zerortt.lab.launcher import Launcher
from zerortt.lab.openssl import OpenSslServer, context_of, dtls_hello_responder
from zerortt.lab.processes import NotStarted
from zerortt.lab.programs import REAL_SERVERS
from zerortt.lab.quic import QuicServer
from zerortt.lab.responders import Site, page_answer
from zerortt.lab.tls13 import Tls13Server


def _check(host: LabHost, allocator: AddressAllocator) -> None:
    """Raise if this system cannot run the host."""
    # gnutls-serv listens on every address, so it needs a port of its own and must not be reachable.
    if host.server == Server.GNUTLS and not allocator.isolated:
        raise NotStarted("gnutls-serv cannot be confined to loopback without a namespace")
    if (host.fault == Fault.BLACK_HOLE or host.first_address == "drops") and sys.platform != "linux":
        raise NotStarted("dropping SYNs needs Linux")
    if host.tfo_listeners > 1 and sys.platform != "linux":
        raise NotStarted("a cookie key for each listener needs Linux")
    if host.first_address != "works" and not allocator.many_addresses:
        raise NotStarted("a second address needs more than one on loopback")
    if not host.ipv4 and not allocator.ipv6:
        raise NotStarted("this system has no IPv6")


def start_host(launcher: Launcher, host: LabHost) -> Instance:
    allocator = launcher.allocator
    _check(host, allocator)
    # Loopback has one IPv6 address, whose usual port is left to the hosts that have both families.
    address = allocator.address() if host.ipv4 else "::1"
    instance = Instance(
        host, address, allocator.port(address, 443 if host.ipv4 and host.server != Server.GNUTLS else None)
    )
    launcher.ports.update(dict.fromkeys(instance.names, instance.port))
    if host.first_address != "works":
        instance = replace(instance, dead_address=_dead_address(launcher, instance))
    if host.server in REAL_SERVERS:
        instance = _start_programs(launcher, instance)
    elif host.server != Server.NONE:
        instance = (
            replace(instance, address6="::1")
            if host.ipv4 and host.ipv6 and can_bind("::1", instance.port)
            else instance
        )
        extra_addresses = (allocator.address() for _ in range(host.addresses - 1)) if allocator.many_addresses else ()
        instance = replace(instance, extra_addresses=tuple(extra_addresses))
        _start_embedded(launcher, instance)
    return instance


def _start_embedded(launcher: Launcher, instance: Instance) -> None:
    host, identity = instance.host, launcher.ca.identity_of(instance.host)
    site = Site(
        f'h3=":{instance.port}"; ma=86400' if host.advertises_h3 else None,
        pages=partial(page_answer, host, launcher.ports),
    )
    tls: dict[Server, Callable[[LabHost, Identity, Site], StreamHandler]] = {
        Server.OPENSSL: OpenSslServer.of,
        Server.TLS13: Tls13Server,
    }
    on_stream: StreamHandler = faults.HANDLERS[host.fault] if host.fault else tls[host.server](host, identity, site)
    on_datagram = QuicServer(host, identity, site) if host.quic != "off" else faults.ON_UDP.get(host.fault)
    if host.dtls != "off":
        on_datagram = dtls_hello_responder(context_of(host, identity, datagrams=True))
    for address in filter(None, (instance.address, instance.address6, *instance.extra_addresses)):
        if host.split_keys:
            on_stream = tls[host.server](host, replace(identity, ticket_secret=b""), site)
        if host.tfo_listeners > 1:
            socks = tfo_listeners(address, instance.port, host.tfo_listeners, common_key=host.tfo_common_key)
        else:
            socks = [listener(address, instance.port, tfo=host.tfo)]
        for sock in socks:
            if host.fault == Fault.BLACK_HOLE:
                faults.drop_syns(sock)
            launcher.embedded.serve_tcp(sock, on_stream)
        if on_datagram:
            launcher.embedded.serve_udp(address, instance.port, on_datagram)


def _start_programs(launcher: Launcher, instance: Instance) -> Instance:
    host, allocator = instance.host, launcher.allocator
    if host.pool > 1 or host.connections_per_s:
        start_balancer(launcher, instance)
    elif host.quic_at == "usual":
        launcher.start_programs([instance])
    else:
        address = allocator.address() if host.quic_at == "https-record" else instance.address
        quic = Instance(replace(host, server=Server.NGTCP2), address, allocator.port(address))
        instance = replace(instance, quic_endpoint=(quic.address, quic.port))
        launcher.start_programs([replace(instance, host=replace(host, quic="off")), quic])
    return instance


def _dead_address(launcher: Launcher, instance: Instance) -> str:
    address = launcher.allocator.address()
    if instance.host.first_address == "drops":
        sock = listener(address, instance.port)
        faults.drop_syns(sock)
        launcher.embedded.serve_tcp(sock, faults.HANDLERS[Fault.BLACK_HOLE])
        launcher.embedded.serve_udp(address, instance.port, faults.ON_UDP[Fault.BLACK_HOLE])
    return address
