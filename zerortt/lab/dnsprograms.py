"""Configuring real third-party name servers and resolvers."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from zerortt.lab import zones
from zerortt.lab.embedded import TFO_QUEUE
from zerortt.lab.hosts import Instance, Server
from zerortt.lab.programs import Command, write
from zerortt.model import Peer


def knot(address: str, port: int, folder: Path, zone_file: str, instances: Sequence[Instance]) -> Command:
    """Configure Knot. Its geoip module answers for hosts with an ECS scope, within that prefix of the lab's subnet."""
    tailored = [instance for instance in instances if instance.host.ecs_scope]
    network = zones.SUBNET.partition("/")[0]
    views = "".join(f"{s.host.name}:\n  - net: {network}/{s.host.ecs_scope}\n    A: {s.address}\n" for s in tailored)
    module = f"""
mod-geoip:
  - id: views
    config-file: {write(folder / "views", views)}
    ttl: {min((instance.host.ttl_s for instance in tailored), default=0)}
    mode: subnet
"""
    config = f"""
server:
  listen: {address}@{port}
  rundir: {folder}
  udp-workers: 1
  tcp-workers: 1
  edns-client-subnet: on
database:
  storage: {folder}
{module if tailored else ""}
zone:
  - domain: {zones.KNOT}
    file: {write(folder / "zone", zone_file)}
    {"module: mod-geoip/views" if tailored else ""}
"""
    return ["-c", write(folder / "knot.conf", config)]


def _unbound(instance: Instance, folder: Path, pem: Path, ports: Mapping[str, int], upstream: Peer) -> Command:
    """Configure Unbound as a cache for the lab's zones. It refuses all other names, so it never asks the root."""
    config = f"""
server:
  {" ".join(f"interface: {instance.address}@{ports[name]}" for name in ("udp", "dot", "doh"))}
  tls-port: {ports["dot"]}
  https-port: {ports["doh"]}
  tls-service-key: "{pem}"
  tls-service-pem: "{pem}"
  directory: "{folder}"
  username: ""
  chroot: ""
  pidfile: ""
  use-syslog: no
  do-ip6: no
  do-not-query-localhost: no
  module-config: "iterator"
  local-zone: "." refuse
  local-zone: "test." transparent
forward-zone:
  name: "."
  forward-addr: {upstream[0]}@{upstream[1]}
"""
    return ["-d", "-c", write(folder / "unbound.conf", config)]


def _dnsdist(instance: Instance, folder: Path, pem: Path, ports: Mapping[str, int], upstream: Peer) -> Command:
    host = instance.host
    settings = f"tcpFastOpenQueueSize={TFO_QUEUE if host.tfo else 0}, sessionTickets={str(host.tickets).lower()}"
    settings += f", sessionTimeout={host.hint_s}, numberOfStoredSessions={1000 * host.session_cache}"
    config = f"""
        setSecurityPollSuffix("")
        setMaxTCPClientThreads(1)
        setLocal("{instance.address}:{ports["udp"]}")
        addTLSLocal("{instance.address}:{ports["dot"]}", "{pem}", "{pem}", {{{settings}}})
        addDOHLocal("{instance.address}:{ports["doh"]}", "{pem}", "{pem}", "/dns-query", {{{settings}}})
        newServer({{address="{upstream[0]}:{upstream[1]}", checkName="test."}}):setUp()
    """
    return ["--supervised", "--disable-syslog", "-C", write(folder / "dnsdist.conf", config)]


RESOLVERS: dict[Server, tuple[str, Callable[[Instance, Path, Path, Mapping[str, int], Peer], Command]]] = {
    Server.UNBOUND: ("unbound", _unbound),
    Server.DNSDIST: ("dnsdist", _dnsdist),
}
