"""What a client under test must be able to do, and how one with pages makes a visit."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from zerortt.browsers.names import Call
from zerortt.browsers.observer import Observer
from zerortt.browsers.options import MECHANISMS, BrowserOptions
from zerortt.browsers.tabs import Tab, Tabs, wait_for
from zerortt.lab.processes import Processes

_QUIC_TRIES = 4

NOTICE_S = 3  # browsers wait for the network to settle before they react


class NotApplicable(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Scene:
    """`move` gives the client another address."""

    options: BrowserOptions
    address: str
    observer: Observer
    tabs: Tabs
    ca_file: Path
    processes: Processes
    move: Callable[[], None]


class Client(ABC):
    """Each way of going on gives the client that makes the next visit. Any method may raise `Stuck`."""

    version: str | None = None
    flags: tuple[str, ...] = ()
    mechanisms: tuple[str, ...] = MECHANISMS

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    @abstractmethod
    def visit(self, call: Call) -> None: ...

    @abstractmethod
    def private(self) -> "Client":
        """A private window of the running program."""

    @abstractmethod
    def another(self) -> "Client":
        """Another application on the same machine."""

    @abstractmethod
    def restart(self) -> None: ...

    def move(self) -> None:
        self.scene.move()

    def close(self) -> None:  # noqa: B027
        pass


class Paged(Client):
    """A client that is led by its page."""

    tab: Tab
    patience_s = 30

    def open(self, opener: Callable[[str], object], patience_s: float) -> None:
        self.tab, url = self.scene.tabs.new()
        opener(url)
        wait_for(lambda: self.tab.done >= 0, patience_s, "it did not open the page")

    def visit(self, call: Call) -> None:
        """QUIC may take a visit over TCP first, from which the browser learns of it."""
        tabs, urls = self.scene.tabs, {name: f"https://{call.host}:{port}/" for name, port in call.ports.items()}
        tabs.go(self.tab, call.site, self.patience_s)
        tabs.load(self.tab, list(urls.values()), self.patience_s)
        for _ in range(_QUIC_TRIES):
            if "quic-token" in urls and not self.scene.observer.has_served("quic-token"):
                time.sleep(0.1)
                tabs.load(self.tab, [urls["quic-token"]], self.patience_s)
