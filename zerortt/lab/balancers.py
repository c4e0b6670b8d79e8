"""Starting HAProxy in TCP mode before a host's servers."""

import random
import socket
from collections.abc import Sequence

from zerortt.lab.hosts import Instance
from zerortt.lab.launcher import Launcher
from zerortt.lab.processes import NotStarted
from zerortt.lab.programs import write

_BALANCE = {"turns": "roundrobin", "random": "random(1)"}
# HAProxy draws from a ring with 16 points for each unit of weight. Only many points give the servers equal shares.
_WEIGHT = 256
_MAX_DRAWS = 100


def start_balancer(launcher: Launcher, instance: Instance) -> None:
    """Start the host's servers too, unless they are those of another host."""
    host, allocator = instance.host, launcher.allocator
    program, folder = launcher.prepare("haproxy", f"{host.name}-balancer")
    if not host.pool_of:
        addresses = [allocator.address() for _ in range(host.pool)]
        servers = [Instance(host, address, allocator.port(address)) for address in addresses]
        launcher.start_programs(servers)
        launcher.pools[host.name] = servers
    if not (behind := launcher.pools.get(host.pool_of or host.name)):
        raise NotStarted(f"the servers of {host.pool_of} do not run")
    # Readiness is tested on a port of its own, so that it takes no turn and counts against no limit.
    ready_port = allocator.port(instance.address)
    command = [program, "-db", "-f", write(folder / "haproxy.cfg", _config(instance, behind, ready_port))]
    launcher.processes.start(command, folder, instance.address, ready_port)
    # Every HAProxy draws the same numbers, so each is moved to another place in them.
    for _ in range(random.randrange(_MAX_DRAWS) if host.balance == "random" else 0):
        socket.create_connection((instance.address, instance.port)).close()


def _config(instance: Instance, servers: Sequence[Instance], ready_port: int) -> str:
    host = instance.host
    limit = [
        "stick-table type ip size 100 expire 10s store conn_rate(1s)",
        "tcp-request connection track-sc0 src",
        f"tcp-request connection reject if {{ sc0_conn_rate gt {host.connections_per_s} }}",
    ]
    lines = [
        "global",
        "maxconn 400",
        "nbthread 1",
        "defaults",
        "mode tcp",
        *(f"timeout {what} 30s" for what in ("connect", "client", "server")),
        "listen pool",
        f"bind {instance.address}:{instance.port} {'tfo' if host.tfo else ''}",
        f"balance {_BALANCE[host.balance]}",
        *(limit if host.connections_per_s else []),
        *(f"server s{n} {server.address}:{server.port} weight {_WEIGHT}" for n, server in enumerate(servers)),
        "frontend ready",
        f"bind {instance.address}:{ready_port}",
        "tcp-request connection reject",
    ]
    return "\n".join([*lines, ""])
