"""The system's Chromium and Firefox, with fresh profiles and as few changes to their defaults as possible."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import abstractmethod
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

from zerortt.browsers.clients import Client, Environment, PageDriven
from zerortt.browsers.control import ClientFailed, wait_for
from zerortt.browsers.observer import LONG_LIVED
from zerortt.browsers.options import NAMES
from zerortt.net.chromium import NAMES as CHROMIUM_NAMES
from zerortt.net.chromium import trust

_START_S = 90
_PROGRAMS = {"chromium": CHROMIUM_NAMES, "firefox": ("firefox", "firefox-esr"), "curl": ("curl",)}
_TRUSTS = "trusts the lab's CA"


def find_client(name: str) -> str | None:
    return next(filter(None, map(shutil.which, _PROGRAMS[name])), None)


def version_of(name: str) -> str:
    done = subprocess.run([find_client(name) or name, "--version"], capture_output=True, text=True, check=False)
    return next((word for word in done.stdout.split() if word[0].isdigit()), "unknown")


class _Browser(PageDriven):
    name: str

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self.version, self._home = version_of(self.name), Path(tempfile.mkdtemp(dir=env.processes.folder))
        self._process: subprocess.Popen[bytes] | None = None
        self._prepare()
        self.open(self._start, _START_S)

    def private(self) -> Client:
        window = copy(self)
        window._process = None
        window.open(self._open_private, _START_S)
        return window

    def other_application(self) -> Client:
        return type(self)(self.env)

    def restart(self) -> None:
        self.close()
        was_killed = self._process and self._process.returncode == -signal.SIGKILL
        self.open(self._start, _START_S)
        if was_killed:
            raise ClientFailed("it did not quit in order, and may not have saved what it would")

    def close(self) -> None:
        """Close the private window, or quit cleanly so that the browser saves its state."""
        if not (process := self._process):
            with suppress(OSError, ClientFailed):
                self._close_private()
            return
        with suppress(OSError, ClientFailed, subprocess.TimeoutExpired):
            self._quit()
            process.wait(_START_S / 3)
        process.kill()
        process.wait()

    def _spawn(self, arguments: list[str], pipe: socket.socket | None = None) -> None:
        self._process = self.env.processes.spawn([find_client(self.name) or self.name, *arguments], self._home, pipe)

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def _start(self, url: str) -> None: ...

    @abstractmethod
    def _open_private(self, url: str) -> None: ...

    @abstractmethod
    def _close_private(self) -> None: ...

    @abstractmethod
    def _quit(self) -> None: ...


class Chromium(_Browser):
    """Headless Chromium. DevTools is used only for the private window and to quit."""

    name = "chromium"

    def _prepare(self) -> None:
        trust(self.env.ca_file, self._home / ".pki" / "nssdb")
        self._switches = ["--headless", "--no-first-run", "--remote-debugging-pipe", *self.env.options.flag]
        self._switches += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        self._switches += ["--no-sandbox"] * (os.geteuid() == 0)
        self.flags = (*self._switches, "--origin-to-force-quic-on, without which a private CA gets no QUIC", _TRUSTS)
        self.flags += ("its private window is an off-the-record context made through DevTools",)
        self._contexts: list[str] = []

    def _start(self, url: str) -> None:
        port, (self._pipe, theirs) = self.env.observer.ports[LONG_LIVED]["quic-token"], socket.socketpair()
        quic = f"--origin-to-force-quic-on={','.join(f'{name}:{port}' for name in NAMES)}"
        self._pipe.settimeout(_START_S)
        with theirs:
            arguments = [*self._switches, quic, f"--user-data-dir={self._home / 'profile'}", url]
            self._spawn(arguments, pipe=theirs)

    def _command(self, method: str, **parameters: object) -> Any:
        self._pipe.sendall(json.dumps({"id": 1, "method": method, "params": parameters}).encode() + b"\0")
        output = b""
        while not output.endswith(b"\0"):
            if not (data := self._pipe.recv(65536)):
                raise ClientFailed("the browser has ended")
            output += data
        return json.loads(output.split(b"\0")[-2]).get("result", {})

    def _open_private(self, url: str) -> None:
        self._contexts.append(context := self._command("Target.createBrowserContext").get("browserContextId"))
        self._command("Target.createTarget", url=url, browserContextId=context)

    def _close_private(self) -> None:
        self._command("Target.disposeBrowserContext", browserContextId=self._contexts.pop())

    def _quit(self) -> None:
        with self._pipe:
            self._command("Browser.close")


class Firefox(_Browser):
    """Headless Firefox. Marionette is used only for the private window and to quit, and changes no preferences."""

    name = "firefox"

    def _prepare(self) -> None:
        trust(self.env.ca_file, profile := self._home / "profile")
        preferences: dict[str, object] = {
            "remote.prefs.recommended": False,
            "marionette.port": 0,
            "network.http.http3.disable_when_third_party_roots_found": False,
        }
        for name, _, value in (pref.partition("=") for pref in self.env.options.pref):
            preferences[name] = (
                json.loads(value) if value in ("true", "false") or value.lstrip("-").isdecimal() else value
            )
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
        (profile / "user.js").write_text("".join(lines))
        self.flags = ("--headless", "--marionette", *(f"{k}={json.dumps(v)}" for k, v in preferences.items()), _TRUSTS)

    def _start(self, url: str) -> None:
        (port_file := self._home / "profile" / "MarionetteActivePort").unlink(missing_ok=True)
        self._spawn(["--headless", "--marionette", "--profile", str(port_file.parent), url])
        wait_for(lambda: port_file.exists() and port_file.read_text().strip(), _START_S, "it did not start")
        self._stream = socket.create_connection(("127.0.0.1", int(port_file.read_text())), _START_S).makefile("rwb")
        self._read_message()
        self._command("WebDriver:NewSession")

    def _read_message(self) -> Any:
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        if not length:
            raise ClientFailed("the browser has ended")
        return json.loads(self._stream.read(int(length)))

    def _command(self, command: str, **parameters: object) -> Any:
        message = json.dumps([0, 1, command, parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read_message()
        if error:
            raise ClientFailed(f"the browser says {error.get('message')}")
        return result

    def _open_private(self, url: str) -> None:
        window = self._command("WebDriver:NewWindow", type="window", private=True)
        self._command("WebDriver:SwitchToWindow", handle=window["handle"])
        self._command("WebDriver:Navigate", url=url)

    def _close_private(self) -> None:
        self._command("WebDriver:SwitchToWindow", handle=self._command("WebDriver:CloseWindow")[0])

    def _quit(self) -> None:
        with self._stream:
            self._command("Marionette:Quit")
