"""`zerortt lab`"""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zerortt.cli.output import print_rows, say
from zerortt.cli.params import Format, RowFormat
from zerortt.errors import InputError
from zerortt.lab.namespace import enter_namespace
from zerortt.store.schema import Column, Kind

if TYPE_CHECKING:
    from zerortt.lab.lab import Lab


def lab(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND", help="What to run inside.")] = None,
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Gets the lists of hosts and ca.pem.")] = Path(
        "results/lab"
    ),
    loopback: Annotated[bool, typer.Option("--loopback", help="Stay out of a namespace.")] = False,
    toplist: Annotated[
        bool, typer.Option("--toplist", help="Also start pools, awkward networks and more TLS stacks: toplist.csv.")
    ] = False,
    form: RowFormat = Format.TABLE,
) -> None:
    """Start servers with known settings, and run a command that scans them.

    Without a command, the lab lists its hosts and stays up until Ctrl-C.

    \b
    Examples:
      zerortt lab -- zerortt scan results/lab/hosts.csv
      zerortt lab --toplist -- zerortt scan results/lab/toplist.csv
      zerortt lab -- bash
    """
    obstacle = "as asked" if loopback else enter_namespace()
    from zerortt.lab.lab import EXTRA_HOSTS, Lab
    from zerortt.lab.toplist import TOPLIST_HOSTS

    extra = (*EXTRA_HOSTS, *(TOPLIST_HOSTS if toplist else ()))
    with Lab(folder, isolated=obstacle is None, study_hosts=extra) as running:
        where = f"on loopback: {obstacle}" if obstacle else "in a namespace with no route out"
        say(f"lab: {len(running.instances)} hosts {where}; listed in {folder / 'hosts.csv'}")
        for reason in dict.fromkeys(running.left_out.values()):
            names = ", ".join(name for name, why in running.left_out.items() if why == reason)
            say(f"lab: left out {names}: {reason}")
        if not running.tfo_served:
            say("lab: no host offers TFO, as this kernel does not serve it (net.ipv4.tcp_fastopen=3 would)")
        if command:
            raise typer.Exit(_run(command, running))
        _describe(running, form)
        while True:
            signal.pause()


def _run(command: list[str], running: "Lab") -> int:
    # The command may be this installation's `zerortt`, whether or not its environment is activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    try:
        child = subprocess.Popen(command, env=os.environ | running.environment | {"PATH": path})
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from error

    def pass_on(number: int, _: object) -> None:
        # A terminal's Ctrl-C reaches the command by itself, and a second one would cut its tidying short.
        if number != signal.SIGINT or not _in_foreground():
            child.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, pass_on)
    status = child.wait()
    return status if status >= 0 else 128 - status


def _in_foreground() -> bool:
    return any(os.isatty(descriptor) and os.tcgetpgrp(descriptor) == os.getpgrp() for descriptor in range(3))


def _describe(running: "Lab", form: Format) -> None:
    names = ("host", "address", "port", "server", "settings")
    rows = (
        (n, s.address, s.port, s.host.server.value, s.host.summary)
        for n, s in (running.instances | running.resolvers).items()
    )
    print_rows([Column(name, Kind.INTEGER if name == "port" else Kind.TEXT, "") for name in names], rows, form)
    sys.stdout.flush()
    entry = ""
    if running.allocator.isolated:
        own_users = Path("/proc/self/uid_map").read_text().split()[2] == "1"
        entry = f"nsenter -t {os.getpid()} -n {'-U --preserve-credentials ' if own_users else ''}"
    settings = " ".join(f"{key}={shlex.quote(value)}" for key, value in running.environment.items())
    say(f"lab: up until Ctrl-C. From another terminal:  {entry}env {settings} zerortt scan {running.list_file}")
