"""The interface of a client under test."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from zerortt.browsers.control import ControlServer, Tab, wait_for
from zerortt.browsers.observer import Observer
from zerortt.browsers.options import MECHANISMS, BrowserOptions
from zerortt.lab.processes import Processes

_QUIC_TRIES = 4

NETWORK_CHANGE_S = 3  # browsers wait for the network to settle before they react


class NotApplicable(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Environment:
    """The servers and settings that a client is tested with. `change_address` gives the client another address."""

    options: BrowserOptions
    address: str
    observer: Observer
    control: ControlServer
    ca_file: Path
    processes: Processes
    change_address: Callable[[], None]


@dataclass(frozen=True, slots=True)
class Visit:
    """A page of `site` loads a resource from `host`, at the port of each mechanism."""

    site: str
    host: str
    ports: dict[str, int]


class Client(ABC):
    """A browser or other client under test. Any method may raise `ClientFailed`."""

    version: str | None = None
    flags: tuple[str, ...] = ()
    mechanisms: tuple[str, ...] = MECHANISMS

    def __init__(self, env: Environment) -> None:
        self.env = env

    @abstractmethod
    def visit(self, visit: Visit) -> None: ...

    @abstractmethod
    def private(self) -> "Client":
        """Open a private window, and return the client that visits in it."""

    @abstractmethod
    def other_application(self) -> "Client":
        """Return another application on the same machine."""

    def restart(self) -> None:  # noqa: B027
        """Quit and start again, if that changes anything for this client."""

    def change_address(self) -> None:
        self.env.change_address()

    def close(self) -> None:  # noqa: B027
        pass


class PageDriven(Client):
    """A browser that takes its commands from the control page."""

    tab: Tab
    timeout_s = 30

    def open(self, opener: Callable[[str], object], timeout_s: float) -> None:
        self.tab, url = self.env.control.new()
        opener(url)
        wait_for(lambda: self.tab.done >= 0, timeout_s, "it did not open the page")

    def visit(self, visit: Visit) -> None:
        """Load a resource for each mechanism. QUIC is retried, as a browser may first have to learn of it over TCP."""
        control, urls = self.env.control, {name: f"https://{visit.host}:{port}/" for name, port in visit.ports.items()}
        control.go(self.tab, visit.site, self.timeout_s)
        control.load(self.tab, list(urls.values()), self.timeout_s)
        for _ in range(_QUIC_TRIES):
            if "quic-token" in urls and not self.env.observer.has_served("quic-token"):
                time.sleep(0.1)
                control.load(self.tab, [urls["quic-token"]], self.timeout_s)
