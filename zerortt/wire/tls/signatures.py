"""Signing and checking CertificateVerify messages (RFC 8446, 4.4.3)."""

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding, rsa

from zerortt.wire.buffer import WireError, uint, vector
from zerortt.wire.certificates import public_key
from zerortt.wire.tls.codes import Message
from zerortt.wire.tls.messages import pull_message, push_message

_SHA2 = (hashes.SHA256(), hashes.SHA384(), hashes.SHA512())
_ECDSA = dict(zip((0x0403, 0x0503, 0x0603), _SHA2, strict=True))
_RSA_PSS = dict(zip((0x0804, 0x0805, 0x0806, 0x0809, 0x080A, 0x080B), _SHA2 * 2, strict=True))
_EDDSA = (0x0807, 0x0808)
_FOR_CHAINS_ONLY = (0x0401, 0x0501, 0x0601, 0x0203, 0x0201)

SCHEMES = (*_ECDSA, *_RSA_PSS, *_EDDSA, *_FOR_CHAINS_ONLY)

SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def _content(transcript_hash: bytes) -> bytes:
    return b" " * 64 + b"TLS 1.3, server CertificateVerify\0" + transcript_hash


def _pss(algorithm: hashes.HashAlgorithm) -> padding.PSS:
    return padding.PSS(padding.MGF1(algorithm), algorithm.digest_size)


def push_certificate_verify(key: SigningKey, transcript_hash: bytes) -> bytes:
    """Build the message, signed with an RSA or a P-256 key."""
    content, sha256 = _content(transcript_hash), hashes.SHA256()
    if isinstance(key, rsa.RSAPrivateKey):
        scheme, signature = 0x0804, key.sign(content, _pss(sha256), sha256)
    else:
        scheme, signature = 0x0403, key.sign(content, ec.ECDSA(sha256))
    return push_message(Message.CERTIFICATE_VERIFY, uint(scheme, 2) + vector(signature, 2))


def signature_is_valid(message: bytes, certificate: bytes, transcript_hash: bytes) -> bool:
    reader = pull_message(message, Message.CERTIFICATE_VERIFY)
    scheme, signature, content = reader.uint(2), reader.vector(2), _content(transcript_hash)
    try:
        key = public_key(certificate)
        if scheme in _ECDSA and isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, content, ec.ECDSA(_ECDSA[scheme]))
        elif scheme in _RSA_PSS and isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, content, _pss(_RSA_PSS[scheme]), _RSA_PSS[scheme])
        elif scheme in _EDDSA and isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey):
            key.verify(signature, content)
        else:
            return False
    except (InvalidSignature, UnsupportedAlgorithm, ValueError, WireError):
        return False
    return True
