"""Clients whose behaviour is known: curl with Fast Open, and three controls of our own."""

import socket
import ssl
import subprocess
from contextlib import suppress
from dataclasses import replace
from typing import Any

from zerortt.browsers.clients import Client, Environment, NotApplicable, Visit
from zerortt.browsers.installed import find_client, version_of
from zerortt.engine.context import build_context
from zerortt.mechanisms import quic, tls12, tls13
from zerortt.mechanisms.base import Mechanism
from zerortt.model import Credential, Endpoint, Failure
from zerortt.net import runclock
from zerortt.net.dialer import Dialer
from zerortt.net.loop import run_blocking
from zerortt.options.base import NetworkOptions
from zerortt.version import __version__
from zerortt.wire.quic.client import Offer

_FASTOPEN_CONNECT = 30
_TLS: dict[str, Mechanism[Any]] = {
    "tls12-id": tls12.WITH_REQUEST,
    "tls12-ticket": replace(tls12.TICKET, sends_request=True),
    "tls13-psk": tls13.PSK,
}


class Linkable(Client):
    """A control that presents a server's first credential wherever and whenever it can."""

    version = __version__
    _uses_tfo = True

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        options = {"allow": env.address, "per_address": 0, "resolver": env.address, "ca_file": None}
        self._network = build_context(NetworkOptions.of(options)).network
        self._stored: dict[object, Credential] = {}

    def visit(self, visit: Visit) -> None:
        for name, port in visit.ports.items():
            endpoint = Endpoint(visit.host, self.env.address, port)
            with suppress(Failure, OSError):
                if name == "tfo":
                    self._request(endpoint)
                else:
                    run_blocking(lambda: self._connect(name, endpoint, self._key(visit, port)))  # noqa: B023

    def private(self) -> Client:
        return self

    def other_application(self) -> Client:
        return self

    def _key(self, visit: Visit, port: int) -> object:
        return visit.host.partition(".")[0], port

    def _presents(self, credential: Credential) -> bool:
        return True

    async def _connect(self, name: str, endpoint: Endpoint, key: object) -> None:
        dialer, stored = Dialer(self._network), self._stored.get(key)
        if stored and self._presents(stored):
            if name in _TLS:
                await _TLS[name].present(dialer, endpoint, stored)
            else:  # The mechanism's own `present` adds a connection without the token.
                await quic.PSK.connect(dialer, endpoint, Offer(token=stored.token))
        elif credentials := (await _TLS.get(name, quic.TOKEN).obtain(dialer, endpoint)).credentials:
            self._stored[key] = credentials[-1]

    def _request(self, endpoint: Endpoint) -> None:
        context = ssl.create_default_context(cafile=self.env.ca_file)
        with socket.socket() as sock:
            sock.setsockopt(socket.IPPROTO_TCP, _FASTOPEN_CONNECT, self._uses_tfo)
            with context.wrap_socket(sock, server_hostname=endpoint.name) as tls:
                tls.settimeout(10)
                tls.connect((endpoint.address, endpoint.port))
                tls.sendall(b"GET / HTTP/1.1\r\n\r\n")
                tls.recv(4096)


class Partitioned(Linkable):
    """A control that presents a credential only for the same host, site and address, and within its hint."""

    _uses_tfo = False

    def private(self) -> Client:
        return type(self)(self.env)

    def other_application(self) -> Client:
        return type(self)(self.env)

    def restart(self) -> None:
        self._stored.clear()

    def change_address(self) -> None:
        super().change_address()
        self._stored.clear()

    def _key(self, visit: Visit, port: int) -> object:
        return visit.site, visit.host, port

    def _presents(self, credential: Credential) -> bool:
        return runclock.now() - credential.issued_at < (credential.hint_s or self.env.options.hint)


class Unlinkable(Partitioned):
    """A control that never presents a credential."""

    def _presents(self, credential: Credential) -> bool:
        return False


class Curl(Client):
    """curl, run anew for each visit, so that only the kernel's TFO cookie can link two."""

    flags = ("--tcp-fastopen", "--cacert")
    mechanisms = ("tfo",)

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self.version = version_of("curl")

    def visit(self, visit: Visit) -> None:
        options = ["--disable", "--tcp-fastopen", "--noproxy", "*", "--max-time", "10"]
        options += ["--cacert", str(self.env.ca_file)]
        url = f"https://{visit.host}:{visit.ports['tfo']}/"
        subprocess.run([find_client("curl") or "curl", *options, url], capture_output=True, check=False)

    def private(self) -> Client:
        raise NotApplicable("curl has no private mode")

    def other_application(self) -> Client:
        """Return a client that has never contacted the server."""
        return Linkable(self.env)
