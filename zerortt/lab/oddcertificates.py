"""Giving a certificate an encoding that OpenSSL and browsers accept, and that `cryptography` cannot write."""

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from zerortt.wire.der import Element, Tag, pull_element
from zerortt.wire.strictcopy import EXTENSIONS_TAG
from zerortt.wire.tls.signatures import SigningKey

_SERIAL, _SUBJECT, _EXTENSIONS = 1, 5, 7  # places among the signed fields (RFC 5280, 4.1)
_FALSE = Element(Tag.BOOLEAN, b"\0")
_ORGANIZATION, _BASIC_CONSTRAINTS = Element(Tag.OID, b"\x55\x04\x0a"), Element(Tag.OID, b"\x55\x1d\x13")
_ORGANIZATIONS = {
    "latin-1": Element(Tag.TELETEX_STRING, "Müller".encode("latin-1")),
    "printable": Element(Tag.PRINTABLE_STRING, b"*_lab"),
}


def with_quirk(der: bytes, quirk: str, signer: SigningKey) -> bytes:
    """The certificate, changed as `LabHost.certificate_quirk` says and signed again."""
    signed, algorithm, _ = pull_element(der).children()
    fields = signed.children()
    extensions = pull_element(fields[_EXTENSIONS].content).children()
    if quirk == "negative-serial":
        fields[_SERIAL] = Element(Tag.INTEGER, b"\x80" + fields[_SERIAL].content[1:])
    elif quirk == "ca-false":
        constraints = Element.of(Tag.OCTET_STRING, Element.of(Tag.SEQUENCE, _FALSE))
        extensions.append(Element.of(Tag.SEQUENCE, _BASIC_CONSTRAINTS, constraints))
    elif quirk == "critical-false":
        kind, *_, value = extensions[0].children()
        extensions[0] = Element.of(Tag.SEQUENCE, kind, _FALSE, value)
    else:
        organization = Element.of(Tag.SET, Element.of(Tag.SEQUENCE, _ORGANIZATION, _ORGANIZATIONS[quirk]))
        fields[_SUBJECT] = Element.of(Tag.SEQUENCE, organization, *fields[_SUBJECT].children())
    fields[_EXTENSIONS] = Element.of(EXTENSIONS_TAG, Element.of(Tag.SEQUENCE, *extensions))
    return sign(Element.of(Tag.SEQUENCE, *fields), algorithm, signer)


def sign(fields: Element, algorithm: Element, signer: SigningKey) -> bytes:
    """The certificate that has these signed fields. `algorithm` must be the signer's, with SHA-256."""
    if isinstance(signer, rsa.RSAPrivateKey):
        signature = signer.sign(fields.encode(), padding.PKCS1v15(), hashes.SHA256())
    else:
        signature = signer.sign(fields.encode(), ec.ECDSA(hashes.SHA256()))
    return Element.of(Tag.SEQUENCE, fields, algorithm, Element(Tag.BIT_STRING, b"\0" + signature)).encode()
