"""Starting HAProxy in TCP mode before a host's servers."""

import random
import socket
from collections.abc import Sequence

from zerortt.lab.hosts import Seat
from zerortt.lab.processes import NotStarted
from zerortt.lab.programs import write
from zerortt.lab.stage import Stage

_BALANCE = {"turns": "roundrobin", "random": "random(1)"}
# HAProxy draws from a ring with 16 points for each unit of weight. Only many points give the servers equal shares.
_WEIGHT = 256
_MOST_DRAWS = 100


def start_balancer(stage: Stage, seat: Seat) -> None:
    """Start the host's servers too, unless they are those of another host."""
    host, ground = seat.host, stage.ground
    program, folder = stage.prepare("haproxy", f"{host.name}-balancer")
    if not host.pool_of:
        addresses = [ground.address() for _ in range(host.pool)]
        servers = [Seat(host, address, ground.port(address)) for address in addresses]
        stage.start_programs(servers)
        stage.pools[host.name] = servers
    if not (behind := stage.pools.get(host.pool_of or host.name)):
        raise NotStarted(f"the servers of {host.pool_of} do not run")
    # Readiness is tested on a port of its own, so that it takes no turn and counts against no limit.
    ready_port = ground.port(seat.address)
    command = [program, "-db", "-f", write(folder / "haproxy.cfg", _config(seat, behind, ready_port))]
    stage.processes.start(command, folder, seat.address, ready_port)
    # Every HAProxy draws the same numbers, so each is moved to another place in them.
    for _ in range(random.randrange(_MOST_DRAWS) if host.balance == "random" else 0):
        socket.create_connection((seat.address, seat.port)).close()


def _config(seat: Seat, servers: Sequence[Seat], ready_port: int) -> str:
    host = seat.host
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
        f"bind {seat.address}:{seat.port} {'tfo' if host.tfo else ''}",
        f"balance {_BALANCE[host.balance]}",
        *(limit if host.connections_per_s else []),
        *(f"server s{n} {server.address}:{server.port} weight {_WEIGHT}" for n, server in enumerate(servers)),
        "frontend ready",
        f"bind {seat.address}:{ready_port}",
        "tcp-request connection reject",
    ]
    return "\n".join([*lines, ""])
