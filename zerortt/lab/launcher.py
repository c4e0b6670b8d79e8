"""What every part of the lab starts its servers with."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from zerortt.lab.addresses import AddressAllocator
from zerortt.lab.certificates import CertificateAuthority
from zerortt.lab.embedded import EmbeddedServers
from zerortt.lab.hosts import Instance
from zerortt.lab.processes import NotStarted, Processes
from zerortt.lab.programs import REAL_SERVERS, find_program


@dataclass(frozen=True, slots=True)
class Launcher:
    allocator: AddressAllocator
    embedded: EmbeddedServers
    processes: Processes
    ca: CertificateAuthority = field(default_factory=CertificateAuthority)
    ports: dict[str, int] = field(default_factory=dict)
    pools: dict[str, list[Instance]] = field(default_factory=dict)

    def prepare(self, name: str, purpose: str) -> tuple[str, Path]:
        """An installed program, and a folder for it."""
        if not (program := find_program(name)):
            raise NotStarted(f"{name} is not installed")
        folder = self.processes.folder / purpose
        folder.mkdir()
        return program, folder

    def start_programs(self, instances: Sequence[Instance]) -> None:
        """Start a real server for each seat, all at once."""
        spawned = []
        for number, instance in enumerate(instances):
            name, configure = REAL_SERVERS[instance.host.server]
            program, folder = self.prepare(name, f"{instance.host.name}-{number}" if number else instance.host.name)
            if name == "openssl" and not subprocess.check_output([program, "version"]).startswith(b"OpenSSL"):
                raise NotStarted("this openssl is not OpenSSL's")
            pem = self.ca.identity_of(instance.host).write(folder / "identity.pem")
            spawned.append(
                (self.processes.spawn([program, *configure(instance, folder, pem)], folder), folder, instance)
            )
        for child, folder, instance in spawned:
            self.processes.wait_until_up(
                child, folder, instance.address, instance.port, udp=instance.host.quic != "off"
            )
