"""Reading certificates, and validating a chain for a host."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID
from OpenSSL import crypto

from zerortt.wire.buffer import WireError
from zerortt.wire.der import strict_copy

_UNREADABLE = (
    WireError,
    ValueError,
    TypeError,
    KeyError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
_PEM_START = re.compile(rb"(?=-----BEGIN (?:X509 )?CERTIFICATE-----)")
_SERVER_USES = {ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}


@dataclass(frozen=True, slots=True)
class Certificate:
    """The fields of a certificate. If it cannot be parsed, only the fingerprint is set."""

    fingerprint: bytes
    names: tuple[str, ...] = ()
    subject: str | None = None
    issuer: str | None = None
    not_before: float | None = None
    not_after: float | None = None
    for_servers: bool = True

    def covers(self, host: str) -> bool:
        """Return whether an alternative name matches the host. A wildcard matches one whole label (RFC 9525, 6.3)."""
        if host in self.names:
            return True
        is_address = ":" in host or host.rpartition(".")[2].isdigit()
        parent = host.partition(".")[2]
        return not is_address and "." in parent and f"*.{parent}" in self.names


def public_key(der: bytes) -> CertificatePublicKeyTypes:
    try:
        with warnings.catch_warnings(action="ignore"):
            return x509.load_der_x509_certificate(strict_copy(der)).public_key()
    except _UNREADABLE as error:
        raise WireError("the certificate's key cannot be read") from error


@lru_cache(maxsize=2048)
def describe(der: bytes) -> Certificate:
    fingerprint = sha256(der).digest()
    try:
        # Certificates in the wild draw warnings (long country names).
        with warnings.catch_warnings(action="ignore"):
            parsed = x509.load_der_x509_certificate(strict_copy(der))
            names: list[str] = []
            for_servers = True
            for extension in parsed.extensions:
                value = extension.value
                if isinstance(value, x509.SubjectAlternativeName):
                    names += [name.lower() for name in value.get_values_for_type(x509.DNSName)]
                    names += [str(address) for address in value.get_values_for_type(x509.IPAddress)]
                elif isinstance(value, x509.ExtendedKeyUsage):
                    for_servers = not _SERVER_USES.isdisjoint(value)
            return Certificate(
                fingerprint,
                tuple(names),
                parsed.subject.rfc4514_string(),
                parsed.issuer.rfc4514_string(),
                parsed.not_valid_before_utc.timestamp(),
                parsed.not_valid_after_utc.timestamp(),
                for_servers,
            )
    except _UNREADABLE:
        return Certificate(fingerprint)


class Roots:
    """Trust anchors, and OpenSSL's path validation against them."""

    def __init__(self, pem: bytes) -> None:
        if not (anchors := _PEM_START.split(pem)[1:]):
            raise WireError("it holds no PEM certificate")
        self._store = crypto.X509Store()
        for number, anchor in enumerate(anchors, 1):
            try:
                self._store.add_cert(crypto.load_certificate(crypto.FILETYPE_PEM, anchor))
            except crypto.Error as error:
                raise WireError(f"its certificate {number} cannot be read") from error
        self._path_problem = lru_cache(maxsize=1024)(self._validate)
        self._parse = lru_cache(maxsize=256)(lambda der: crypto.load_certificate(crypto.FILETYPE_ASN1, der))

    def problem(self, chain: Sequence[bytes], host: str, now: float) -> str | None:
        """Return why the chain is not valid for the host, or None."""
        leaf = describe(chain[0])
        if leaf.not_before is None or leaf.not_after is None:
            return "the certificate cannot be parsed"
        if now > leaf.not_after:
            return "certificate has expired"
        if now < leaf.not_before:
            return "certificate is not yet valid"
        # The leaf's dates are exact. The rest of the path is judged once a minute, so that it can be cached.
        moment = min(max(now // 60 * 60, leaf.not_before), leaf.not_after)
        if problem := self._path_problem(tuple(chain), moment):
            return problem
        if not leaf.for_servers:
            return "the certificate is not for servers"
        return None if leaf.covers(host) else "the certificate does not cover the name"

    def _validate(self, chain: tuple[bytes, ...], now: float) -> str | None:
        try:
            leaf, *intermediates = (self._parse(der) for der in chain)
            self._store.set_time(datetime.fromtimestamp(now, UTC))
            crypto.X509StoreContext(self._store, leaf, intermediates).verify_certificate()
        except crypto.X509StoreContextError as error:
            return str(error)
        except crypto.Error:
            return "the chain cannot be parsed"
        return None
