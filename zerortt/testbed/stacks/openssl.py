"""OpenSSL as a client without I/O."""

from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric import ec
from OpenSSL import SSL

from zerortt.testbed.content import NAME
from zerortt.testbed.services import Service
from zerortt.testbed.stacks.base import Stopwatch
from zerortt.wire.buffer import WireError
from zerortt.wire.tls.codes import DTLS12, TLS12, TLS13

LIBRARY = " ".join(SSL.OpenSSL_version(SSL.OPENSSL_VERSION).decode().split()[:2])

_GROUP_NAMES = {"secp256r1": "p-256", "prime256v1": "p-256", "ffdhe2048": "dhe"}


def client_context(service: Service) -> SSL.Context:
    """Return a context pinned to the service's settings. TLS 1.2 resumes by session ID, as in Sy 2019."""
    version = {"dtls12": DTLS12, "tls12": TLS12}.get(service.kind, TLS13)
    context = SSL.Context(SSL.DTLS_METHOD if version == DTLS12 else SSL.TLS_METHOD)
    context.set_min_proto_version(version)
    context.set_max_proto_version(version)
    context.set_cipher_list(service.cipher.encode())
    context.set_tls13_ciphersuites(b"TLS_AES_128_GCM_SHA256")
    context.set_options(SSL.OP_NO_TICKET)
    if service.exchange == "p-256":
        context.set_tmp_ecdh(ec.SECP256R1())
    return context


class OpenSsl:
    def __init__(self, tls: SSL.Connection, session: SSL.Session | None = None) -> None:
        self.established = self.peer_closed = False
        self.tls = tls
        self._records: list[bytes] = []
        tls.set_connect_state()
        tls.set_tlsext_host_name(NAME.encode())
        if session:
            tls.set_session(session)
        self.receive(b"")

    def receive(self, data: bytes) -> None:
        try:
            if data:
                self.tls.bio_write(data)
            if not self.established:
                self.tls.do_handshake()
                self.established = True
            while True:
                self._records.append(self.tls.recv(2**14))
        except SSL.WantReadError:
            pass
        except SSL.ZeroReturnError:
            self.peer_closed = True
        except SSL.Error as error:
            raise WireError(f"OpenSSL: {error}") from error

    def send(self, data: bytes) -> None:
        if data:
            self.tls.sendall(data)

    def take_output(self) -> bytes:
        try:
            return self.tls.bio_read(65536)
        except SSL.WantReadError:
            return b""

    def take_records(self) -> list[bytes]:
        records, self._records = self._records, []
        return records

    def take_data(self) -> bytes:
        return b"".join(self.take_records())

    def close(self) -> None:
        with suppress(SSL.Error):
            self.tls.shutdown()

    def note_group(self, watch: Stopwatch) -> None:
        name = "dhe" if (self.tls.get_cipher_name() or "").startswith("DHE") else self.tls.get_group_name() or ""
        watch.group = _GROUP_NAMES.get(name.lower(), name.lower())
