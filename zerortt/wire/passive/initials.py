"""QUIC's Initial packets, whose keys anyone can derive (RFC 9001, 5.2)."""

import hmac
from collections.abc import Iterator
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from zerortt.wire.buffer import Reader, WireError
from zerortt.wire.quic.packets import pull_varint
from zerortt.wire.quic.versions import V1, V2
from zerortt.wire.tls.keys13 import SUITES

Q050 = int.from_bytes(b"Q050")

_DRAFT, _MVFST_27 = 0xFF000000, 0xFACEB002
_SALTS = {
    version: bytes.fromhex(salt)
    for salt, versions in {
        "38762cf7f55934b34d179ae6a4c80cadccbb7f0a": (V1, _DRAFT + 33, _DRAFT + 34),
        "0dede3def700a6db819381be6e269dcbf9bd2ed9": (V2,),
        "afbfec289993d24c9e9786f19c6111e04390a899": range(_DRAFT + 29, _DRAFT + 33),
        "c3eef712c72ebb5a11a7d2432bb46365bef9f502": (*range(_DRAFT + 23, _DRAFT + 29), _MVFST_27),
        "504574efd066fe2f9d945cfcdbd3a7f0d3b56b45": (Q050,),
        "7a4edef4e7ccee5fa4506c19124fc8ccda6e033d": (int.from_bytes(b"T051"),),
    }.items()
    for version in versions
}
_INITIAL, _RETRY, _TAG_BYTES = 0, 3, 16
_PADDING, _PING, _ACKS, _CRYPTO = 0, 1, (2, 3), 6


class LongPacket(NamedTuple):
    """An Initial, or a Retry, which has no `sealed` part."""

    version: int
    destination_id: bytes
    token: bytes
    header: bytes
    sealed: bytes


def long_packets(datagram: bytes) -> Iterator[LongPacket]:
    while len(datagram) > 7 and datagram[0] & 0x80 and (version := int.from_bytes(datagram[1:5])) in _SALTS:
        kind, reader = ((datagram[0] >> 4) - (version == V2)) & 3, Reader(datagram[5:])
        try:
            destination_id, _ = reader.vector(1), reader.vector(1)
            if kind == _RETRY:
                yield LongPacket(version, destination_id, reader.rest()[:-_TAG_BYTES], b"", b"")
                return
            token = reader.take(pull_varint(reader)) if kind == _INITIAL else b""
            length, rest = pull_varint(reader), reader.rest()
        except WireError:
            return
        if kind == _INITIAL and 4 + _TAG_BYTES <= length <= len(rest):
            yield LongPacket(version, destination_id, token, datagram[: -len(rest)], rest[:length])
        datagram = rest[length:]


def unseal(packet: LongPacket, first_id: bytes, sender: bytes) -> bytes | None:
    """Decrypt an Initial. `first_id` is the client's first destination ID, and `sender` is `client` or `server`."""
    expand, label = SUITES[0x1301].expand, b"quicv2 " if packet.version == V2 else b"quic "
    secret = expand(hmac.digest(_SALTS[packet.version], first_id, "sha256"), sender + b" in")
    masking = Cipher(algorithms.AES(expand(secret, label + b"hp", length=16)), modes.ECB()).encryptor()
    mask = masking.update(packet.sealed[4:20])
    first = packet.header[0] ^ mask[0] & 15
    number = bytes(a ^ b for a, b in zip(packet.sealed[: (first & 3) + 1], mask[1:], strict=False))
    nonce = int.from_bytes(expand(secret, label + b"iv", length=12)) ^ int.from_bytes(number)
    header, aead = bytes([first]) + packet.header[1:] + number, AESGCM(expand(secret, label + b"key", length=16))
    try:
        return aead.decrypt(nonce.to_bytes(12), packet.sealed[len(number) :], header)
    except InvalidTag:
        return None


def crypto_frames(payload: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and data of each CRYPTO frame (RFC 9000, 19)."""
    reader = Reader(payload)
    while reader:
        if (kind := reader.uint(1)) == _CRYPTO:
            yield pull_varint(reader), reader.take(pull_varint(reader))
        elif kind in _ACKS:
            *_, ranges = (pull_varint(reader) for _ in range(3))
            for _ in range(1 + 2 * ranges + 3 * (kind & 1)):
                pull_varint(reader)
        elif kind not in (_PADDING, _PING):
            return
