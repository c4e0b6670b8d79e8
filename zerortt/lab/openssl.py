"""Embedded servers on OpenSSL."""

import asyncio
import base64
import hmac
import os
from contextlib import suppress
from itertools import cycle
from math import factorial
from tempfile import NamedTemporaryFile

from cryptography.hazmat.primitives.asymmetric import ec
from OpenSSL import SSL

from zerortt.lab.certificates import Identity
from zerortt.lab.embedded import DatagramHandler
from zerortt.lab.hosts import LabHost
from zerortt.lab.responders import Responder, Site
from zerortt.model import Peer
from zerortt.wire.der import Element, Tag
from zerortt.wire.tls.codes import DTLS12

_VERSIONS = {
    "1.0": SSL.TLS1_VERSION,
    "1.1": SSL.TLS1_1_VERSION,
    "1.2": SSL.TLS1_2_VERSION,
    "1.3": SSL.TLS1_3_VERSION,
}
_CURVES = {"P-256": ec.SECP256R1(), "P-384": ec.SECP384R1(), "P-521": ec.SECP521R1()}
_CLIENT_CERTIFICATE = {
    "off": SSL.VERIFY_NONE,
    "optional": SSL.VERIFY_PEER,
    "required": SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT,
}


class OpenSslServer:
    """An HTTPS server whose contexts take connections in turn, like the machines of a pool."""

    def __init__(self, host: LabHost, identity: Identity, site: Site) -> None:
        self._site = site
        self._pool = cycle([context_of(host, identity) for _ in range(host.pool)])

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not (data := await reader.read(65536)):
            return
        tls, web = SSL.Connection(next(self._pool)), Responder(self._site, "http/1.1")
        tls.set_accept_state()
        over = False
        while data and not over:
            tls.bio_write(data)
            over = _advance(tls, web)
            with suppress(SSL.WantReadError):
                while True:
                    writer.write(tls.bio_read(2**16))
            data = await reader.read(65536)


def dtls_hello_responder(context: SSL.Context) -> DatagramHandler:
    """Return a handler that answers a first DTLS ClientHello and keeps no state."""

    async def greet(data: bytes, peer: Peer, transport: asyncio.DatagramTransport) -> None:
        dtls = SSL.Connection(context)
        dtls.set_accept_state()
        dtls.bio_write(data)
        with suppress(SSL.Error):
            dtls.do_handshake()
        with suppress(SSL.Error):
            transport.sendto(dtls.bio_read(65536), peer)

    return greet


def _demand_cookies(context: SSL.Context) -> None:
    """Turn on the DTLS cookie exchange. Cookies are bound to the connection's `app_data`."""
    secret = os.urandom(16)

    def cookie(dtls: SSL.Connection) -> bytes:
        return hmac.digest(secret, repr(dtls.get_app_data()).encode(), "sha256")[:16]

    context.set_options(SSL.OP_COOKIE_EXCHANGE or 0)
    context.set_cookie_generate_callback(cookie)
    context.set_cookie_verify_callback(lambda dtls, shown: hmac.compare_digest(cookie(dtls), shown))


def _advance(tls: SSL.Connection, web: Responder) -> bool:
    """Answer what has been received, and return whether the connection is over."""
    try:
        while not web.done:
            if answer := web.receive(tls.recv(65536)):
                tls.sendall(answer)
    except SSL.WantReadError:
        return False
    except SSL.ZeroReturnError:
        pass
    except SSL.Error:
        return True
    with suppress(SSL.Error):
        tls.shutdown()
    return True


def context_of(host: LabHost, identity: Identity, *, datagrams: bool = False) -> SSL.Context:
    context = SSL.Context(SSL.DTLS_METHOD if datagrams else SSL.TLS_METHOD)
    context.set_min_proto_version(DTLS12 if datagrams else _VERSIONS[min(host.versions)])
    context.set_max_proto_version(DTLS12 if datagrams else _VERSIONS[max(host.versions)])
    context.set_cipher_list(f"{host.cipher or 'DEFAULT'}:@SECLEVEL=0".encode())
    if host.cipher == "CHACHA20":
        context.set_tls13_ciphersuites(b"TLS_CHACHA20_POLY1305_SHA256")
    if host.group:
        context.set_tmp_ecdh(_CURVES[host.group])
    if host.dh_bits:
        with NamedTemporaryFile(buffering=0) as file:
            file.write(dh_parameters(host.dh_bits))
            context.load_tmp_dh(file.name)
    if datagrams and host.dtls == "cookies":
        _demand_cookies(context)
    context.use_certificate(identity.certificate)
    context.use_privatekey(identity.key)
    context.set_session_id(b"zerortt lab")
    context.set_session_cache_mode(SSL.SESS_CACHE_SERVER if host.session_cache else SSL.SESS_CACHE_OFF)
    context.set_timeout(host.hint_s)
    if not host.tickets:
        context.set_options(SSL.OP_NO_TICKET)
    context.set_verify(_CLIENT_CERTIFICATE[host.client_certificate])
    context.set_alpn_select_callback(
        lambda _, offered: b"http/1.1" if b"http/1.1" in offered else SSL.NO_OVERLAPPING_PROTOCOLS
    )
    return context


_GUARD_BITS = 128


def dh_parameters(bits: int) -> bytes:
    """Compute, as PEM, ffdhe2048 (RFC 7919, A.1) or the 1,024-bit second Oakley group (RFC 2409, 6.2)."""
    one = 1 << bits - 130 + _GUARD_BITS
    if bits == 2048:
        digits, offset = sum(one // factorial(n) for n in range(400)), 560316
    else:  # Machin's formula for pi
        arctangents = (sum((-1) ** n * (one // x ** (2 * n + 1) // (2 * n + 1)) for n in range(300)) for x in (5, 239))
        digits, offset = 16 * next(arctangents) - 4 * next(arctangents), 129093
    prime = 2**bits - 2 ** (bits - 64) + ((digits >> _GUARD_BITS) + offset) * 2**64 - 1
    fields = Element(Tag.INTEGER, prime.to_bytes(bits // 8 + 1)), Element(Tag.INTEGER, b"\x02")
    der = Element.of(Tag.SEQUENCE, *fields).encode()
    return b"-----BEGIN DH PARAMETERS-----\n" + base64.encodebytes(der) + b"-----END DH PARAMETERS-----\n"
