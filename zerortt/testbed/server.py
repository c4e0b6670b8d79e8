"""The server's end of the link: nginx and ngtcp2 where they are installed, or else the lab's own servers."""

import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal

import aioquic
from OpenSSL import SSL

from zerortt.errors import RunError
from zerortt.lab import openssl
from zerortt.lab.certificates import CertificateAuthority, Identity
from zerortt.lab.embedded import TFO_QUEUE, EmbeddedServers, listener
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.nameserver import name_server
from zerortt.lab.openssl import dh_parameters
from zerortt.lab.processes import NotStarted, Processes
from zerortt.lab.programs import find_program, nginx_with
from zerortt.lab.quic import QuicServer
from zerortt.lab.responders import Answer, Site, serve_plain_http
from zerortt.lab.tls13 import Tls13Server
from zerortt.testbed import devices, prototypes
from zerortt.testbed.calibration import LinkMeter
from zerortt.testbed.content import NAME, SECOND_NAME, content, path_of
from zerortt.testbed.devices import CLIENT, SERVER
from zerortt.testbed.dtls import DtlsServer
from zerortt.testbed.services import RunningServer, Servers, Service
from zerortt.testbed.stacks.openssl import LIBRARY

_CURVES = {"x25519": "X25519", "p-256": "prime256v1", "dhe": "auto"}
_LIFETIME_S = 7 * 86400


class ServerNode:
    def __init__(self) -> None:
        devices.prepare_namespace()
        self._embedded, self._ca = EmbeddedServers(), CertificateAuthority()
        self._scratch, self._processes = Processes(), Processes()
        self._ports, self._cleanup = count(4001), ExitStack()
        self._servers: dict[Service, RunningServer] = {}
        self._real_servers = True
        self._frontend = name_server((NAME, SECOND_NAME), SERVER)
        self._site = Site(resolve=self._frontend.resolve, pages=_file)
        self._files, self._dh = self._scratch.folder / "files", self._scratch.folder / "dh.pem"
        self._files.mkdir()
        self._dh.write_bytes(dh_parameters(2048))

    def connect(self) -> None:
        devices.bring_up(SERVER)
        self._meter = LinkMeter(SERVER, CLIENT)

    def limit_rate(self, mbit: float | None) -> None:
        devices.limit_rate(mbit)

    def echo(self, timeout_s: float) -> None:
        self._meter.echo(timeout_s)

    def send_burst(self, mbit: float) -> None:
        self._meter.send_burst(mbit)

    def measure_rate(self, mbit: float, timeout_s: float) -> float | None:
        return self._meter.measure_rate(mbit, timeout_s)

    def add_file(self, size: int) -> None:
        if not (path := self._files / path_of(size)[1:]).exists():
            path.write_bytes(content(size))

    def restart_servers(self, real: bool) -> None:
        self._real_servers = real
        self._processes.close()
        self._embedded.close()
        self._cleanup.close()
        self._processes, self._embedded, self._servers = Processes(), EmbeddedServers(), {}

    def serve(self, service: Service, servers: Servers) -> RunningServer:
        if service not in self._servers:
            try:
                pid, implementation = self._start(service, port := next(self._ports), servers)
            except NotStarted as reason:
                raise RunError(f"{reason}. --servers embedded does without it.") from None
            self._servers[service] = RunningServer(SERVER, port, pid, implementation, self._ca.root.pem)
        return self._servers[service]

    def _start(self, service: Service, port: int, servers: Servers) -> tuple[int, str]:
        key: Literal["rsa", "ecdsa"] = "rsa" if service.key == "rsa" else "ecdsa"
        host = LabHost(NAME, Server.NONE, key=key, certificate_of=f"{key}.{NAME}", also=(NAME, SECOND_NAME))
        host = replace(host, hint_s=_LIFETIME_S, token_s=_LIFETIME_S, early_data="on")
        identity = self._ca.identity_of(host)
        (folder := self._processes.folder / str(port)).mkdir()
        pem = identity.write(folder / "identity.pem")
        is_real = self._real_servers
        if is_real and service.kind in ("http", "tls12", "tls13") and (program := find_program("nginx")):
            command = [program, *nginx_with(folder, self._nginx_server(service, port, pem))]
            version = subprocess.run([program, "-v"], capture_output=True, text=True, check=False).stderr
            name = version.partition(": ")[2].strip().replace("/", " ")
            return self._processes.start(command, folder, SERVER, port), name
        if is_real and service.kind in ("quic", "quic-retry") and (program := find_program("gtlsserver")):
            # ngtcp2 paces its first flight by this guess. The usual 333 ms would hold its next one back for 22 ms.
            flags = [f"--initial-rtt={round(max(service.rtt_ms, 10))}ms"]
            flags += ["--validate-addr"] if service.kind == "quic-retry" else []
            command = [program, "--quiet", f"--htdocs={self._files}", *flags, SERVER, str(port), str(pem), str(pem)]
            return self._processes.start(command, folder, SERVER, port, udp=True), "ngtcp2"
        if service.kind in prototypes.KINDS:
            own = prototypes.Prototypes(self._embedded, self._cleanup, self._site)
            return os.getpid(), own.start(service, port, host, identity, pem, servers)
        return os.getpid(), self._embed(service, port, host, identity)

    def _nginx_server(self, service: Service, port: int, pem: Path) -> str:
        listen = f"root {self._files}; listen {SERVER}:{port} fastopen={TFO_QUEUE}"
        if service.kind == "http":
            return f"{listen};"
        # An ECDSA certificate's curve must be among those of TLS 1.2.
        return f"""
            {listen} ssl; ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_dhparam {self._dh};
            ssl_protocols TLSv1.{service.kind[-1]}; ssl_ciphers {service.cipher}; ssl_prefer_server_ciphers on;
            ssl_ecdh_curve {_CURVES[service.exchange]}{":prime256v1" * (service.exchange == "x25519")};
            ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256; ssl_early_data on;
            ssl_session_cache shared:sessions:4m; ssl_session_timeout {_LIFETIME_S}s;
        """

    def _embed(self, service: Service, port: int, host: LabHost, identity: Identity) -> str:
        kind, embedded = service.kind, self._embedded
        if kind == "udp":
            embedded.serve_udp(SERVER, port, self._frontend.on_datagram)
            return "dnspython"
        if kind == "dtls12":
            embedded.serve_udp(SERVER, port, DtlsServer(self._context(service, host, identity)))
            return LIBRARY
        if kind in ("quic", "quic-retry", "doq+h3"):
            host = replace(host, quic="retry" if kind == "quic-retry" else "on")
            embedded.serve_udp(SERVER, port, QuicServer(host, identity, self._site, alpn=("h3", "doq")))
            return f"aioquic {aioquic.__version__}"
        sock = listener(SERVER, port, tfo=True)
        if kind == "http":
            embedded.serve_tcp(sock, partial(serve_plain_http, self._site))
            return "zerortt"
        if kind == "tls12" or service.bulk:
            embedded.serve_tcp(sock, openssl.OpenSslServer([self._context(service, host, identity)], self._site))
            return LIBRARY
        alpn = {"dot": "dot", "doh": "h2"}.get(kind, "http/1.1")
        embedded.serve_tcp(sock, Tls13Server(replace(host, alpn=(alpn,)), identity, self._site))
        return "zerortt"

    def _context(self, service: Service, host: LabHost, identity: Identity) -> SSL.Context:
        versions = ("1.3",) if service.kind == "tls13" else ("1.2",)
        group = "P-256" if service.exchange == "p-256" else None
        host = replace(host, versions=versions, cipher=service.cipher, group=group, dh_bits=2048)
        return openssl.context_of(replace(host, dtls="cookies"), identity, datagrams=service.kind == "dtls12")


def _file(path: str) -> Answer | None:
    size = path.removeprefix("/file")
    return (200, [], content(int(size))) if size.isdigit() else None
