"""Starting and stopping the lab."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

from zerortt.errors import RunError
from zerortt.lab.addresses import ALLOWED, AddressAllocator
from zerortt.lab.dnsservers import DnsServers
from zerortt.lab.embedded import EmbeddedServers, is_tfo_served
from zerortt.lab.hosts import AUDIT_HOSTS, HOSTS, PAGE_HOSTS, RESOLVERS, SITES, STUDY_HOSTS, Instance, LabHost
from zerortt.lab.launcher import Launcher
from zerortt.lab.processes import NotStarted, Processes
from zerortt.lab.toplist import TOPLIST_HOSTS
from zerortt.lab.webservers import start_host

# These hosts are listed in files of their own, not in hosts.csv.
EXTRA_HOSTS = (*STUDY_HOSTS, *PAGE_HOSTS, *AUDIT_HOSTS)


class Lab:
    """A context manager that runs the lab's servers, and writes their lists and the CA's certificate to `folder`.

    `isolated` says that this process has its own network namespace. Labs that run side by side need different values of
    `block`, the second byte of their addresses. `left_out` gives the reason for each host that did not start.
    """

    def __init__(
        self,
        folder: Path,
        *,
        isolated: bool,
        hosts: Iterable[LabHost] = HOSTS,
        study_hosts: Iterable[LabHost] = EXTRA_HOSTS,
        resolvers: Iterable[LabHost] = RESOLVERS,
        block: int = 1,
    ) -> None:
        self.folder = folder.absolute()
        self.list_file = self.folder / "hosts.csv"
        self.resolvers_file = self.folder / "resolvers.csv"
        self.studies_file = self.folder / "studies.csv"
        self.toplist_file = self.folder / "toplist.csv"
        self.ca_file = self.folder / "ca.pem"
        self.allocator = AddressAllocator(isolated, block)
        self.tfo_served = is_tfo_served()
        self.instances: dict[str, Instance] = {}
        self.resolvers: dict[str, Instance] = {}
        self.left_out: dict[str, str] = {}
        self._study_hosts = tuple(study_hosts)
        self._wanted = (*hosts, *self._study_hosts), tuple(resolvers)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                processes = stack.enter_context(closing(Processes()))
                self.launcher = Launcher(self.allocator, stack.enter_context(closing(EmbeddedServers())), processes)
                self.dns = DnsServers(self.launcher)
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
        """The environment variables that point zerortt at the lab."""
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
                self.instances[host.name] = start_host(self.launcher, host)
        for instance in list(self.instances.values()):  # only now, so that all programs start side by side
            with self._or_leave_out(instance.host):
                self.launcher.wait_for(instance.host)
        for host in resolvers:
            with self._or_leave_out(host):
                self.resolvers[host.name] = self.dns.instance(host)
        if behind_knot := [instance for instance in self.instances.values() if instance.host.dns == "knot"]:
            with self._or_leave_out(*(instance.host for instance in behind_knot)):
                self.dns.start_knot(behind_knot)
        self.dns.start([*self.instances.values(), *self.resolvers.values()])
        for instance in list(self.resolvers.values()):
            with self._or_leave_out(instance.host):
                self.dns.start_resolver(instance)

    @contextmanager
    def _or_leave_out(self, *hosts: LabHost) -> Iterator[None]:
        try:
            yield
        except NotStarted as reason:
            for host in hosts:
                self.left_out[host.name] = str(reason)
                self.instances.pop(host.name, None)
                self.resolvers.pop(host.name, None)

    def _write_files(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ca_file.write_bytes(self.launcher.ca.root.pem)
        running = self.instances.values()
        _write_list(self.list_file, (each for each in running if each.host not in self._study_hosts))
        _write_list(self.studies_file, (each for each in running if each.host in STUDY_HOSTS))
        _write_list(self.folder / "audit.csv", (each for each in running if each.host in AUDIT_HOSTS))
        _write_list(self.toplist_file, (each for each in running if each.host in TOPLIST_HOSTS))
        _write_list(self.folder / "sites.csv", (self.instances[name] for name in SITES if name in self.instances))
        _write_list(self.resolvers_file, self.resolvers.values())


def _write_list(path: Path, instances: Iterable[Instance]) -> None:
    names = (name if each.port == 443 else f"{name}:{each.port}" for each in instances for name in each.names)
    path.write_text("".join(f"{rank},{name}\n" for rank, name in enumerate(names, 1)))
