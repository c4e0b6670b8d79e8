"""Servers and clients for the proposals' tests."""

import socket
import time
from contextlib import contextmanager
from pathlib import Path
from zlib import crc32

from tests.support.isolation import need_program
from tests.support.running import spawn
from zerortt.clients.https import Https
from zerortt.lab.certificates import CertificateAuthority
from zerortt.lab.embedded import listener
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.nameserver import AuthoritativeServer, CachingResolver, DnsFrontend
from zerortt.lab.responders import Site
from zerortt.wire.certificates import Roots

HERE = "127.0.0.1"
AUTHORITY = CertificateAuthority()
ROOTS = AUTHORITY.root.pem
SITE = Site(pages=lambda path: (200, [], path.encode()))


def host_and_identity(name, *covers, **settings):
    """Return a lab host and its key and certificate. The same names get the same certificate."""
    label = f"c{crc32(repr((name, covers, settings.get('certificate'))).encode())}.test"
    host = LabHost(name, Server.NONE, certificate_of=label, covers=(name, *covers), **{"early_data": "on"} | settings)
    return host, AUTHORITY.identity_of(host)


def https(**options):
    return Https(Roots(ROOTS), **options)


def serve_tcp(embedded, handler, address=HERE, port=0):
    sock = listener(address, port, tfo=True)
    peer = sock.getsockname()
    embedded.serve_tcp(sock, handler)
    return peer


def free_port():
    with socket.create_server((HERE, 0)) as sock:
        return sock.getsockname()[1]


def dns_handler(records):
    zone = f"$TTL 60\n@ SOA ns root 1 60 60 60 60\n@ NS ns\n{records}\n"
    return DnsFrontend(CachingResolver({"test": AuthoritativeServer({"test": zone}, ())}))


def serve_dns(embedded, handler):
    return HERE, embedded.serve_udp(HERE, 0, handler)


def advance_clock(monkeypatch, seconds):
    """Move the wall clock on."""
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


def start_ngtcp2(processes, name, *flags, address=HERE):
    """Start ngtcp2's own server and return its port. The server answers the path /N with N bytes."""
    (folder := Path(processes.folder, str(port := free_port()))).mkdir()
    pem = host_and_identity(name)[1].write(folder / "pem")
    command = [need_program("gtlsserver"), "--quiet", *flags, address, str(port), str(pem), str(pem)]
    processes.start(command, folder, address, port, udp=True)
    return port


@contextmanager
def proxy(*words):
    """Run `zerortt proxy`, and yield where it listens."""
    port = free_port()
    with spawn("proxy", *words, "--listen", f"{HERE}:{port}") as child:
        try:
            assert "listening" in child.stderr.readline()
            yield HERE, port
        finally:
            child.terminate()
    assert child.returncode == 130
