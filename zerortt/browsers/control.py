"""The control page, which polls us for commands so that any browser can be led through the visits."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from zerortt.browsers.options import ONE
from zerortt.lab.certificates import Identity
from zerortt.lab.embedded import EmbeddedServers, listener
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.responders import Answer, Site
from zerortt.lab.tls13 import Tls13Server

_PAGE = b"""<!doctype html><meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<title>zerortt</title><p>zerortt is testing this browser. Keep this page in front, and follow the terminal.</p>
<script>
const asked = new URLSearchParams(location.search);
const load = url => new Promise(done => {
  const image = new Image();
  image.onload = image.onerror = done;
  setTimeout(done, 5000);
  image.src = url;
});
(async () => {
  asked.set("agent", navigator.userAgent);
  for (;;) {
    const answer = fetch("/next?" + asked, {signal: AbortSignal.timeout?.(5000)});
    const command = await answer.then(r => r.json()).catch(() => ({}));
    if (command.go) return location.replace(command.go);
    if (command.load) asked.set("done", (await Promise.all(command.load.map(load)), command.number));
    else await new Promise(done => setTimeout(done, 80));
  }
})();
</script>"""


class ClientFailed(Exception):
    """The client did not carry out a step. The message says which."""


@dataclass(slots=True)
class Tab:
    """A browser tab that shows the control page. `number` is of the last command sent, `done` of the last completed."""

    key: str
    number: int = 0
    done: int = -1
    command: dict[str, object] | None = None
    agent: str | None = None
    address: str | None = None


def wait_for(condition: Callable[[], object], timeout_s: float, what: str) -> None:
    give_up = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > give_up:
            raise ClientFailed(what)
        time.sleep(0.01)


class ControlServer:
    def __init__(self, embedded: EmbeddedServers, identity: Identity, address: str, port: int) -> None:
        self._tabs: dict[str, Tab] = {}
        self._port = port

        async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            site = Site(pages=lambda path: self._answer(path, writer.get_extra_info("peername")[0]))
            await Tls13Server(LabHost(ONE, Server.TLS13, tickets=False), identity, site)(reader, writer)

        embedded.serve_tcp(listener(address, port), handle)

    def new(self) -> tuple[Tab, str]:
        """Register a tab, and return it with the URL to open in it."""
        tab = Tab(key := secrets.token_hex(3))
        self._tabs[key] = tab
        return tab, f"https://{ONE}:{self._port}/?tab={key}"

    def go(self, tab: Tab, site: str, timeout_s: float) -> None:
        self._run_command(tab, {"go": f"https://{site}:{self._port}/?tab={tab.key}&done={tab.number + 1}"}, timeout_s)

    def load(self, tab: Tab, urls: list[str], timeout_s: float) -> None:
        self._run_command(tab, {"load": [f"{url}?{secrets.token_hex(4)}" for url in urls]}, timeout_s)

    def _run_command(self, tab: Tab, command: dict[str, object], timeout_s: float) -> None:
        tab.number += 1
        tab.command = command | {"number": tab.number}
        wait_for(lambda: tab.done == tab.number, timeout_s, "the page stopped answering")

    def _answer(self, path: str, address: str) -> Answer | None:
        url, fresh = urlsplit(path), [("cache-control", "no-store")]
        asked = {name: values[0] for name, values in parse_qs(url.query).items()}
        if not (tab := self._tabs.get(asked.get("tab", ""))):
            return None
        if url.path != "/next":
            return 200, [("content-type", "text/html"), *fresh], _PAGE
        done = asked.get("done", "0")
        tab.agent, tab.address = asked.get("agent", "")[:300], address
        tab.done = max(tab.done, int(done) if done.isdecimal() and len(done) < 9 else 0)
        command = tab.command if tab.command and tab.command["number"] != tab.done else {}
        return 200, fresh, json.dumps(command).encode()
