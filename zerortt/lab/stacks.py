"""Configuring servers on further TLS libraries. Each keeps its library's defaults."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import pkcs12

from zerortt.lab.hosts import Seat, Server
from zerortt.lab.processes import NotStarted
from zerortt.lab.programs import CURRENT, Command, write

_SOURCES = Path(__file__).with_name("servers")
_PASSWORD = "zerortt"


def _java(seat: Seat, folder: Path, pem: Path) -> Command:
    key = serialization.load_pem_private_key(pem.read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey)
    certificate = x509.load_pem_x509_certificate(pem.read_bytes())
    encryption = serialization.BestAvailableEncryption(_PASSWORD.encode())
    store = folder / "identity.p12"
    store.write_bytes(pkcs12.serialize_key_and_certificates(b"lab", key, certificate, None, encryption))
    properties = [f"-Djavax.net.ssl.keyStore={store}", f"-Djavax.net.ssl.keyStorePassword={_PASSWORD}"]
    if seat.host.rotation_s:
        properties.append(f"-Djdk.tls.server.statelessKeyTimeout={seat.host.rotation_s:.0f}")
    small = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx128m"]
    return [*small, *properties, str(_SOURCES / "Server.java"), seat.address, str(seat.port)]


def _node(seat: Seat, folder: Path, pem: Path) -> Command:
    return [str(_SOURCES / "server.cjs"), seat.address, str(seat.port), str(pem)]


def _s2n(seat: Seat, folder: Path, pem: Path) -> Command:
    if not (library := CURRENT / "lib" / "libs2n.so").exists():
        raise NotStarted(f"{library} is not installed")
    return ["-I", str(_SOURCES / "s2n.py"), str(library), seat.address, str(seat.port), str(pem)]


def _lighttpd(module: str, seat: Seat, folder: Path, pem: Path) -> Command:
    (folder / "pages").mkdir()
    write(folder / "pages" / "index.html", "lab")
    config = f"""
        server.modules = ("{module}")
        server.bind = "{seat.address}"
        server.port = {seat.port}
        server.document-root = "{folder}/pages"
        index-file.names = ("index.html")
        ssl.engine = "enable"
        ssl.pemfile = "{pem}"
    """
    return ["-D", "-f", write(folder / "lighttpd.conf", config)]


STACKS: dict[Server, tuple[str, Callable[[Seat, Path, Path], Command]]] = {
    Server.JAVA: ("java", _java),
    Server.NODE: ("node", _node),
    Server.S2N: (sys.executable, _s2n),
    Server.WOLFSSL: ("lighttpd", partial(_lighttpd, "mod_wolfssl")),
    Server.MBEDTLS: ("lighttpd", partial(_lighttpd, "mod_mbedtls")),
    Server.NSS: ("lighttpd", partial(_lighttpd, "mod_nss")),
}
