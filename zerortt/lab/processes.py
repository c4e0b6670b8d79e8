"""Child processes that end with the lab, however it ends."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from zerortt.net.channel import socket_family
from zerortt.wire.quic.versions import push_version_probe

_START_S = 20
# A shell that kills its process group when its input ends, which happens even if the lab is killed.
_WATCHDOG = 'read _; trap "" TERM; kill -TERM 0; rm -rf "$1"; kill -KILL 0'


class NotStarted(Exception):
    """A program is missing or did not come up."""


class Processes:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="zerortt-"))
        self._children: list[subprocess.Popen[bytes]] = []
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "watchdog", str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def spawn(self, command: Sequence[str], folder: Path, pipe: socket.socket | None = None) -> subprocess.Popen[bytes]:
        """Start a program with `folder` as its home and its output in `log` there. `pipe` becomes fds 3 and 4."""
        home = {name: str(folder) for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TMPDIR")}
        with (folder / "log").open("wb") as output:
            child = subprocess.Popen(
                ["/bin/sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh", *command] if pipe else command,
                stdin=pipe.fileno() if pipe else subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=os.environ | home,
                process_group=self._watchdog.pid,
            )
        self._children.append(child)
        return child

    def start(self, command: Sequence[str], folder: Path, address: str, port: int, *, udp: bool = False) -> int:
        """Spawn a server, wait until it is up, and return its process ID."""
        return self.wait_until_up(self.spawn(command, folder), folder, address, port, udp=udp)

    def wait_until_up(self, child: subprocess.Popen[bytes], folder: Path, address: str, port: int, *, udp: bool) -> int:
        """Wait until the child accepts TCP connections, or with `udp` answers QUIC. Return its process ID."""
        give_up = time.monotonic() + _START_S
        while child.poll() is None and time.monotonic() < give_up:
            if _answers(address, port, udp):
                return child.pid
            time.sleep(0.01)
        child.kill()
        last_line = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
        program = cast(Sequence[str], child.args)[0]
        raise NotStarted(f"{Path(program).name} did not start: {last_line[:200]}")

    def close(self) -> None:
        for child in self._children:
            child.kill()
        for child in self._children:
            child.communicate()
        self._watchdog.communicate()


def _answers(address: str, port: int, udp: bool) -> bool:
    kind = socket.SOCK_DGRAM if udp else socket.SOCK_STREAM
    with suppress(OSError), socket.socket(socket_family(address), kind) as sock:
        sock.settimeout(0.2)
        sock.connect((address, port))
        if udp:
            sock.send(push_version_probe(bytes(8), bytes(8)))
            sock.recv(2048)
        return True
    return False
