"""The client's half of a TLS 1.0 to 1.2 key exchange (RFC 5246, 7.4.7; RFC 8422, 5.7).

It serves only to finish a handshake for the sake of its ticket, so the server's signature is not checked.
"""

import os
import secrets

from cryptography.hazmat.primitives.asymmetric import padding, rsa

from zerortt.wire.buffer import Reader, WireError, uint, vector
from zerortt.wire.certificates import public_key
from zerortt.wire.tls.codes import TLS12
from zerortt.wire.tls.groups import new_share

NAMED_CURVE = 3  # RFC 8422, 5.4

_EXPONENT_BITS = 256
_MAX_PRIME_BYTES = 1024


def answer_key_exchange(cipher: str, certificate: bytes, server_key_exchange: bytes) -> tuple[bytes, bytes]:
    """Return the body of ClientKeyExchange and the premaster secret. `cipher` is OpenSSL's name for the suite."""
    reader = Reader(server_key_exchange)
    if cipher.startswith("ECDHE"):
        if reader.uint(1) != NAMED_CURVE:
            raise WireError("a curve without a name")
        share = new_share(reader.uint(2))
        return vector(share.public, 1), share.secret(reader.vector(1))
    if cipher.startswith("DHE"):
        return _finite_field(reader.vector(2), reader.vector(2), reader.vector(2))
    if not isinstance(key := public_key(certificate), rsa.RSAPublicKey):
        raise WireError("RSA key transport without an RSA key")
    secret = uint(TLS12, 2) + os.urandom(46)
    try:
        return vector(key.encrypt(secret, padding.PKCS1v15()), 2), secret
    except ValueError as error:
        raise WireError("an unusable RSA key") from error


def _finite_field(prime: bytes, generator: bytes, peer: bytes) -> tuple[bytes, bytes]:
    modulus, exponent = int.from_bytes(prime), secrets.randbits(_EXPONENT_BITS)
    if not modulus or len(prime) > _MAX_PRIME_BYTES:
        raise WireError("an unusable Diffie-Hellman group")
    public, secret = (pow(int.from_bytes(base), exponent, modulus).to_bytes(len(prime)) for base in (generator, peer))
    return vector(public, 2), secret.lstrip(b"\0")  # RFC 5246, 8.1.2
