"""What every part of the lab starts its servers with."""

from dataclasses import dataclass, field
from pathlib import Path

from zerortt.lab.authority import Authority
from zerortt.lab.embedded import Embedded
from zerortt.lab.ground import Ground
from zerortt.lab.processes import NotStarted, Processes
from zerortt.lab.programs import find_program


@dataclass(frozen=True, slots=True)
class Stage:
    ground: Ground
    embedded: Embedded
    processes: Processes
    authority: Authority = field(default_factory=Authority)
    ports: dict[str, int] = field(default_factory=dict)

    def prepare(self, name: str, purpose: str) -> tuple[str, Path]:
        """An installed program, and a folder for it."""
        if not (program := find_program(name)):
            raise NotStarted(f"{name} is not installed")
        folder = self.processes.folder / purpose
        folder.mkdir()
        return program, folder
