"""Starting and stopping the lab."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

from zerortt.errors import RunError
from zerortt.lab.dnsservers import DnsServers
from zerortt.lab.embedded import Embedded
from zerortt.lab.ground import ALLOWED, Ground
from zerortt.lab.hosts import AUDIT_HOSTS, HOSTS, PAGE_HOSTS, RESOLVERS, SITES, STUDY_HOSTS, LabHost, Seat
from zerortt.lab.processes import NotStarted, Processes
from zerortt.lab.stage import Stage
from zerortt.lab.toplist import TOPLIST_HOSTS
from zerortt.lab.webservers import start_host
from zerortt.net.kernelsyn import fastopen_sysctl

# Those that have lists of their own, and are not in hosts.csv.
FURTHER_HOSTS = (*STUDY_HOSTS, *PAGE_HOSTS, *AUDIT_HOSTS)

_TFO_SERVER_ENABLED = 0x2


class Lab:
    """`isolated` says that this process has a network namespace to itself. Labs side by side differ in `block`.

    `folder` gets the lists and the CA's certificate. `left_out` gives the reason by host name.
    """

    def __init__(
        self,
        folder: Path,
        *,
        isolated: bool,
        hosts: Iterable[LabHost] = HOSTS,
        study_hosts: Iterable[LabHost] = FURTHER_HOSTS,
        resolvers: Iterable[LabHost] = RESOLVERS,
        block: int = 1,
    ) -> None:
        self.folder = folder.absolute()
        self.list_file = self.folder / "hosts.csv"
        self.resolvers_file = self.folder / "resolvers.csv"
        self.studies_file = self.folder / "studies.csv"
        self.toplist_file = self.folder / "toplist.csv"
        self.ca_file = self.folder / "ca.pem"
        self.ground = Ground(isolated, block)
        self.tfo_served = bool(fastopen_sysctl() & _TFO_SERVER_ENABLED)
        self.seats: dict[str, Seat] = {}
        self.resolvers: dict[str, Seat] = {}
        self.left_out: dict[str, str] = {}
        self._study_hosts = tuple(study_hosts)
        self._wanted = (*hosts, *self._study_hosts), tuple(resolvers)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                processes = stack.enter_context(closing(Processes()))
                self.stage = Stage(self.ground, stack.enter_context(closing(Embedded())), processes)
                self.dns = DnsServers(self.stage)
                self._start(*self._wanted)
                self._write_files()
            except OSError as error:
                raise RunError(f"cannot start the lab: {error}") from error
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def resolver(self) -> str:
        return f"{self.dns.resolver}:{self.dns.ports['udp']}"

    @property
    def environment(self) -> dict[str, str]:
        """What points zerortt at the lab."""
        return {
            "ZERORTT_LAB": str(self.folder),
            "ZERORTT_RESOLVER": self.resolver,
            "ZERORTT_ALLOW": ",".join(ALLOWED),
            "ZERORTT_CA_FILE": str(self.ca_file),
            "ZERORTT_NS_PORT": str(self.dns.ns_port),
            "ZERORTT_TRANSPORTS": ",".join(f"{name}:{port}" for name, port in self.dns.ports.items()),
        }

    def _start(self, hosts: Iterable[LabHost], resolvers: Iterable[LabHost]) -> None:
        for host in hosts:
            with self._or_leave_out(host):
                self.dns.check(host)
                self.seats[host.name] = start_host(self.stage, host)
        for host in resolvers:
            with self._or_leave_out(host):
                self.resolvers[host.name] = self.dns.seat(host)
        if behind_knot := [seat for seat in self.seats.values() if seat.host.dns == "knot"]:
            with self._or_leave_out(*(seat.host for seat in behind_knot)):
                self.dns.start_knot(behind_knot)
        self.dns.start([*self.seats.values(), *self.resolvers.values()])
        for seat in list(self.resolvers.values()):
            with self._or_leave_out(seat.host):
                self.dns.start_resolver(seat)

    @contextmanager
    def _or_leave_out(self, *hosts: LabHost) -> Iterator[None]:
        try:
            yield
        except NotStarted as reason:
            for host in hosts:
                self.left_out[host.name] = str(reason)
                self.seats.pop(host.name, None)
                self.resolvers.pop(host.name, None)

    def _write_files(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ca_file.write_bytes(self.stage.authority.root.pem)
        lists = {
            self.list_file: [seat for seat in self.seats.values() if seat.host not in self._study_hosts],
            self.studies_file: [seat for seat in self.seats.values() if seat.host in STUDY_HOSTS],
            self.folder / "audit.csv": [seat for seat in self.seats.values() if seat.host in AUDIT_HOSTS],
            self.toplist_file: [seat for seat in self.seats.values() if seat.host in TOPLIST_HOSTS],
            self.folder / "sites.csv": [self.seats[name] for name in SITES if name in self.seats],
            self.resolvers_file: list(self.resolvers.values()),
        }
        for path, seats in lists.items():
            names = (name if seat.port == 443 else f"{name}:{seat.port}" for seat in seats for name in seat.names)
            path.write_text("".join(f"{rank},{name}\n" for rank, name in enumerate(names, 1)))
