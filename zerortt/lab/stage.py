"""What every part of the lab starts its servers with."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from zerortt.lab.authority import Authority
from zerortt.lab.embedded import Embedded
from zerortt.lab.ground import Ground
from zerortt.lab.hosts import Seat
from zerortt.lab.processes import NotStarted, Processes
from zerortt.lab.programs import PROGRAMS, find_program
from zerortt.lab.stacks import STACKS

REAL_SERVERS = PROGRAMS | STACKS


@dataclass(frozen=True, slots=True)
class Stage:
    ground: Ground
    embedded: Embedded
    processes: Processes
    authority: Authority = field(default_factory=Authority)
    ports: dict[str, int] = field(default_factory=dict)
    pools: dict[str, list[Seat]] = field(default_factory=dict)

    def prepare(self, name: str, purpose: str) -> tuple[str, Path]:
        """An installed program, and a folder for it."""
        if not (program := find_program(name)):
            raise NotStarted(f"{name} is not installed")
        folder = self.processes.folder / purpose
        folder.mkdir()
        return program, folder

    def start_programs(self, seats: Sequence[Seat]) -> None:
        """Start a real server for each seat, all at once."""
        spawned = []
        for number, seat in enumerate(seats):
            name, configure = REAL_SERVERS[seat.host.server]
            program, folder = self.prepare(name, f"{seat.host.name}-{number}" if number else seat.host.name)
            if name == "openssl" and not subprocess.check_output([program, "version"]).startswith(b"OpenSSL"):
                raise NotStarted("this openssl is not OpenSSL's")
            pem = self.authority.identity_of(seat.host).write(folder / "identity.pem")
            spawned.append((self.processes.spawn([program, *configure(seat, folder, pem)], folder), folder, seat))
        for child, folder, seat in spawned:
            self.processes.wait_until_up(child, folder, seat.address, seat.port, udp=seat.host.quic != "off")
