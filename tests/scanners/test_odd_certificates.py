"""Certificates that OpenSSL accepts and `cryptography` does not, with `openssl verify` as the witness."""

import ssl
import subprocess
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import certifi
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from tests.support.isolation import need_program
from tests.support.running import by_host, export, lab_of, list_entry, zerortt
from zerortt.lab.certificates import sign, with_quirk
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.toplist import CERTIFICATE_HOSTS
from zerortt.wire.buffer import WireError
from zerortt.wire.certificates import Roots, describe
from zerortt.wire.der import Element, Tag, pull_element

QUIRKS = ("ca-false", "critical-false", "latin-1", "printable", "negative-serial")
ORGANIZATIONS = {"latin-1": ",O=Müller", "printable": ",O=*_lab"}
ON_NGTCP2 = [LabHost(f"ngtcp2-{quirk}.test", Server.NGTCP2, (), quic="on", certificate_quirk=quirk) for quirk in QUIRKS]
HOSTS = (*CERTIFICATE_HOSTS, *ON_NGTCP2)
TABLES = {Server.NGINX: ("tls12", "tls13"), Server.TLS13: ("tls13", "quic"), Server.NGTCP2: ("quic",)}


def openssl_accepts(folder, leaf, intermediate, root):
    for name, der in {"leaf": leaf, "intermediate": intermediate, "root": root}.items():
        (folder / name).write_text(ssl.DER_cert_to_PEM_cert(der))
    options = ["-purpose", "sslserver", "-no-CApath", "-no-CAstore", "-CAfile", "root", "-untrusted", "intermediate"]
    return not subprocess.run([need_program("openssl"), "verify", *options, "leaf"], cwd=folder).returncode


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    with lab_of(folder, HOSTS) as lab:
        options = ["--probes", "tls,quic", "--per-address", 0]
        yield lab, folder / "db", zerortt("scan", lab.list_file, "--db", folder / "db", *options, lab=lab).stderr


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.name)
def test_an_odd_certificate_is_valid_and_stored_whole(scanned, tmp_path, host):
    lab, db, _ = scanned
    list_entry(lab, host.name)
    root = lab.launcher.ca.root.der
    assert openssl_accepts(tmp_path, lab.launcher.ca.identity_of(host).der, root, root)
    for table in TABLES[host.server]:
        row = by_host(db, table)[host.name]
        resumed = row["ticket_resumed" if table == "tls12" else "resumed"]
        assert (row["status"], row["certificate_error"], row["certificate_valid"], resumed) == ("ok", None, True, True)
        [stored] = [each for each in export(db, "certificates") if each["fingerprint"] == row["certificate"]]
        subject = f"CN={host.name}" + ORGANIZATIONS.get(host.certificate_quirk, "")
        assert (stored["names"], stored["subject"], stored["issuer"]) == ([host.name], subject, "CN=zerortt lab CA")
        start, end = (datetime.fromisoformat(stored[name]) for name in ("not_before", "not_after"))
        assert end - start == timedelta(days=90)


def test_odd_certificates_draw_no_warning_from_python(scanned):
    assert "Warning" not in scanned[2]


def chain_with(quirk, place):
    """A leaf, an intermediate and a root. The one at `place` has the quirk."""
    keys = [ec.generate_private_key(ec.SECP256R1()) for _ in range(3)]
    names = [x509.Name.from_rfc4514_string(f"CN={name}") for name in ("a.test", "intermediate", "root")]
    chain, now = [], datetime.now(UTC)
    for at in (2, 1, 0):
        above = min(at + 1, 2)
        builder = x509.CertificateBuilder(
            names[above], names[at], keys[at].public_key(), 2**70 + at, now - timedelta(1), now + timedelta(1)
        ).add_extension(x509.SubjectAlternativeName([x509.DNSName("a.test")]), False)
        builder = builder.add_extension(x509.BasicConstraints(True, None), True) if at else builder
        der = builder.sign(keys[above], hashes.SHA256()).public_bytes(Encoding.DER)
        der = with_quirk(der, quirk, keys[above]) if at == place else der
        # The issuer's name is repeated byte for byte.
        signed, algorithm, _ = pull_element(der).children()
        fields = signed.children()
        fields[3] = pull_element(chain[0]).children()[0].children()[5] if chain else fields[5]
        chain.insert(0, sign(Element.of(Tag.SEQUENCE, *fields), algorithm, keys[above]))
    return chain


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("place", [1, 2], ids=["intermediate", "root"])
@pytest.mark.parametrize("quirk", QUIRKS[1:])  # An authority is never CA:FALSE.
def test_an_odd_authority_vouches_for_its_leaf(tmp_path, quirk, place):
    leaf, intermediate, root = chain_with(quirk, place)
    assert openssl_accepts(tmp_path, leaf, intermediate, root)
    roots = Roots(ssl.DER_cert_to_PEM_cert(root).encode())
    assert roots.problem([leaf, intermediate], "a.test", time.time()) is None
    assert roots.problem([leaf, intermediate], "b.test", time.time()) == "the certificate does not cover the name"


@pytest.mark.parametrize("quirk", QUIRKS)
def test_an_odd_certificate_with_a_wrong_signature_is_invalid(quirk):
    leaf, intermediate, root = chain_with(quirk, 0)
    forged = leaf[:-1] + bytes([leaf[-1] ^ 1])
    roots = Roots(ssl.DER_cert_to_PEM_cert(root).encode())
    assert "signature" in roots.problem([forged, intermediate], "a.test", time.time())


def test_odd_certificates_further_up_the_chain_do_not_end_a_quic_handshake(tmp_path, db):
    host = replace(ON_NGTCP2[0], certificate_quirk=None)
    odd = b"".join(ssl.DER_cert_to_PEM_cert(chain_with(quirk, 1)[1]).encode() for quirk in QUIRKS[1:])
    with lab_of(tmp_path, [host]) as lab:
        list_entry(lab, host.name)
        address, identity = lab.instances[host.name].address, lab.launcher.ca.identity_of(host)
        (tmp_path / "chain.pem").write_bytes(identity.pem + odd)
        port, files = lab.allocator.port(address), [identity.write(tmp_path / "key.pem"), tmp_path / "chain.pem"]
        command = [need_program("gtlsserver"), "--quiet", address, str(port), *map(str, files)]
        lab.launcher.processes.start(command, tmp_path, address, port, udp=True)
        done = zerortt("scan", f"{host.name}:{port}", "--db", db, "--probes", "quic", "--per-address", 0, lab=lab)
    [row] = export(db, "quic")
    assert (row["status"], row["certificate_valid"], "Warning" in done.stderr) == ("ok", True, False)


@pytest.mark.filterwarnings("ignore")
def test_ordinary_certificates_read_as_cryptography_reads_them():
    for parsed in x509.load_pem_x509_certificates(certifi.contents().encode()):
        ours = describe(parsed.public_bytes(Encoding.DER))
        assert (ours.subject, ours.not_after) == (
            parsed.subject.rfc4514_string(),
            parsed.not_valid_after_utc.timestamp(),
        )


def test_a_damaged_root_is_named_by_its_number():
    sound = ssl.DER_cert_to_PEM_cert(chain_with("latin-1", 2)[2])
    with pytest.raises(WireError, match="certificate 2"):
        Roots((sound + ssl.DER_cert_to_PEM_cert(b"no certificate")).encode())
