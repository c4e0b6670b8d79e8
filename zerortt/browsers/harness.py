"""Running the servers and one client at a time, in namespaces or, with `--serve`, on this machine's network."""

import ctypes
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

from zerortt.browsers import verdicts
from zerortt.browsers.clients import NETWORK_CHANGE_S, Client, Environment, NotApplicable
from zerortt.browsers.control import ClientFailed, ControlServer
from zerortt.browsers.installed import Chromium, Firefox
from zerortt.browsers.observer import Observer
from zerortt.browsers.options import MECHANISMS, NAMES, ONE, BrowserOptions
from zerortt.browsers.scenarios import SCRIPTS, Series
from zerortt.browsers.scripted import Curl, Linkable, Partitioned, Unlinkable
from zerortt.browsers.verdicts import INCONCLUSIVE, LINKED, NOT_APPLICABLE, PROTECTED, Verdict
from zerortt.errors import RunError
from zerortt.lab.certificates import CertificateAuthority
from zerortt.lab.embedded import EmbeddedServers, is_tfo_served
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.processes import Processes
from zerortt.lab.programs import run_tool
from zerortt.store.schema import Time
from zerortt.store.trackingtables import BrowserConnection, BrowserTest

CLIENTS: dict[str, Callable[[Environment], Client]] = {
    "chromium": Chromium,
    "firefox": Firefox,
    "curl": Curl,
    "linkable": Linkable,
    "partitioned": Partitioned,
    "unlinkable": Unlinkable,
}

_SERVER = "198.19.0.1"
_NEW_MOUNTS, _BIND, _ALL_PRIVATE = 0x20000, 0x1000, 0x44000


class Harness:
    def __init__(self) -> None:
        self._stack = ExitStack()
        self._connections = count(1)
        self._addresses = (f"198.18.{number}.1" for number in count(1))
        self._own_address: str | None = None
        self._client: Client | None = None

    def close(self) -> None:
        self._stack.close()

    def build_isolated(self, options: BrowserOptions) -> None:
        """Set up the namespace's network and servers. Call this before any thread starts.

        The names come from a hosts file, so that no browser needs a flag for them.
        """
        processes = self._stack.enter_context(closing(Processes()))
        _replace_files(processes.folder, "127.0.0.1 localhost\n" + "".join(f"{_SERVER} {name}\n" for name in NAMES))
        run_tool("ip", "link add name client type veth peer name nowhere")
        for device in ("client", "nowhere"):
            # A link-local address would appear seconds later, and Chromium drops its connections at any new one.
            run_tool("ip", f"link set dev {device} addrgenmode none", must=False)  # a kernel may lack IPv6
            run_tool("ip", f"link set dev {device} up")
        self._change_address()
        self.build(options, _SERVER, processes)

    def build(self, options: BrowserOptions, address: str, processes: Processes) -> Environment:
        ca, self.embedded = CertificateAuthority(), self._stack.enter_context(closing(EmbeddedServers()))
        identity = ca.identity_of(LabHost(ONE, Server.NONE, also=NAMES[1:]))
        (ca_file := processes.folder / "ca.pem").write_bytes(ca.root.pem)
        control = ControlServer(self.embedded, identity, address, options.port + 1)
        observer = Observer(self.embedded, identity, address, options.port + 2, round(options.hint))
        self._env = Environment(options, address, observer, control, ca_file, processes, self._change_address)
        return self._env

    def start_client(self, name: str, kind: Callable[[Environment], Client] | None = None) -> None:
        """Switch to the next client, at a new address, since the kernel keeps TFO cookies by address."""
        if self._client:
            self._client.close()
            self._change_address()
        try:
            self._name, self._client = name, (kind or CLIENTS[name])(self._env)
        except (ClientFailed, OSError) as error:
            raise RunError(f"{name} could not be tested: {error}") from None

    def run_scenario(self, run: int, scenario: str) -> list[BrowserTest | BrowserConnection]:
        assert self._client
        series, instead = Series(scenario, self._client), None
        try:
            SCRIPTS[scenario](series)
        except NotApplicable as reason:
            instead = Verdict(NOT_APPLICABLE, str(reason))
        except (ClientFailed, OSError) as reason:
            instead = Verdict(INCONCLUSIVE, str(reason))
        return [*(self._test(run, series, name, instead) for name in MECHANISMS), *self._seen(run, series)]

    def _test(self, run: int, series: Series, mechanism: str, instead: Verdict | None) -> BrowserTest:
        client = series.client
        if mechanism not in client.mechanisms:
            instead = Verdict(NOT_APPLICABLE, "it keeps nothing itself")
        elif mechanism == "tfo" and not is_tfo_served():
            instead = Verdict(INCONCLUSIVE, "this machine does not serve TFO: set net.ipv4.tcp_fastopen=3")
        verdict = instead or verdicts.judge(series.scenario, mechanism, series.visits, round(self._env.options.hint))
        return BrowserTest(
            run=run,
            browser=self._name,
            version=client.version,
            mechanism=mechanism,
            scenario=series.scenario,
            verdict=verdict.word,
            linked={LINKED: True, PROTECTED: False}.get(verdict.word),
            linked_s=verdict.linked_s,
            detail=verdict.detail,
            flags=client.flags,
        )

    def _seen(self, run: int, series: Series) -> list[BrowserConnection]:
        every = [(visit, seen) for visit, made in enumerate(series.visits, 1) for seen in made if seen.hello_seen]
        numbers, rows = {id(seen): next(self._connections) for _, seen in every}, []
        for at, (visit, seen) in enumerate(every):
            origin = verdicts.origin_of(seen, [earlier for _, earlier in every[:at]])
            rows.append(
                BrowserConnection(
                    run=run,
                    browser=self._name,
                    scenario=series.scenario,
                    visit=visit,
                    connection=numbers[id(seen)],
                    time=Time(seen.time),
                    client=seen.client,
                    mechanism=seen.mechanism,
                    linked_to=numbers.get(id(origin)),
                )
            )
        return rows

    def _change_address(self) -> None:
        """Give the client a new address and remove the old one, as a change of network does."""
        old, self._own_address = self._own_address, next(self._addresses)
        run_tool("ip", f"address add {self._own_address}/24 dev client")
        run_tool("ip", f"route replace local {_SERVER} dev lo src {self._own_address}")
        if old:
            run_tool("ip", f"address delete {old}/24 dev client")
            time.sleep(NETWORK_CHANGE_S)


def _replace_files(folder: Path, hosts: str) -> None:
    """Give this process and its children a private hosts file, and hide system resolvers, which have a route out."""
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int) -> None:
        if result:
            raise RunError(f"cannot give the browsers a hosts file of their own: {os.strerror(ctypes.get_errno())}")

    check(libc.unshare(_NEW_MOUNTS))
    check(libc.mount(b"none", b"/", None, _ALL_PRIVATE, None))
    for name, content in (("hosts", hosts), ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")):
        (folder / name).write_text(content)
        if name == "hosts" or Path("/etc", name).exists():
            check(libc.mount(bytes(folder / name), f"/etc/{name}".encode(), None, _BIND, None))
    if Path("/run/nscd").is_dir():
        check(libc.mount(b"none", b"/run/nscd", b"tmpfs", 0, None))
