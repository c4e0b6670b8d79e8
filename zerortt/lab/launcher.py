"""Starting third-party servers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen, check_output

from zerortt.lab.addresses import AddressAllocator
from zerortt.lab.certificates import CertificateAuthority
from zerortt.lab.embedded import EmbeddedServers
from zerortt.lab.hosts import Instance, LabHost, Server
from zerortt.lab.processes import NotStarted, Processes
from zerortt.lab.programs import REAL_SERVERS, find_program


@dataclass(frozen=True, slots=True)
class Launcher:
    """The resources that a lab's servers share: addresses, event loop, child processes and CA."""

    allocator: AddressAllocator
    embedded: EmbeddedServers
    processes: Processes
    ca: CertificateAuthority = field(default_factory=CertificateAuthority)
    ports: dict[str, int] = field(default_factory=dict)
    pools: dict[str, list[Instance]] = field(default_factory=dict)
    _starting: dict[str, list[tuple[Popen[bytes], Path, Instance]]] = field(default_factory=dict)

    def prepare(self, name: str, purpose: str) -> tuple[str, Path]:
        """Return the path of an installed program and a new folder for it, or raise `NotStarted`."""
        if not (program := find_program(name)):
            raise NotStarted(f"{name} is not installed")
        folder = self.processes.folder / purpose
        folder.mkdir()
        return program, folder

    def start_programs(self, instances: Sequence[Instance]) -> None:
        """Spawn a third-party server for each instance. Follow it with `wait_for`."""
        for number, instance in enumerate(instances):
            host = instance.host
            name, configure = REAL_SERVERS[host.server]
            program, folder = self.prepare(name, f"{host.name}-{number}" if number else host.name)
            if host.server == Server.S_SERVER and not check_output([program, "version"]).startswith(b"OpenSSL"):
                raise NotStarted("this openssl is not OpenSSL's")
            pem = self.ca.identity_of(host).write(folder / "identity.pem")
            child = self.processes.spawn([program, *configure(instance, folder, pem)], folder)
            self._starting.setdefault(host.name, []).append((child, folder, instance))

    def wait_for(self, host: LabHost) -> None:
        """Wait until the servers spawned for a host answer, or raise `NotStarted`."""
        for child, folder, instance in self._starting.pop(host.name, ()):
            self.processes.wait_until_up(
                child, folder, instance.address, instance.port, udp=instance.host.quic != "off"
            )
