"""Answering a Retry in the client's place. Anyone can, since the keys of Initial packets are public."""

from aioquic.buffer import encode_uint_var
from aioquic.quic.crypto import CryptoPair
from aioquic.quic.packet import (
    QuicHeader,
    QuicPacketType,
    encode_long_header_first_byte,
    get_retry_integrity_tag,
)

from zerortt.wire.buffer import WireError, uint, vector
from zerortt.wire.passive.initials import crypto_frames, long_packets
from zerortt.wire.quic.packets import headers_in
from zerortt.wire.quic.versions import MIN_DATAGRAM, V1, V2

_MAX_CACHED, _TAG_BYTES, _CRYPTO = 8, 16, b"\x06"


def initial_in(datagram: bytes) -> QuicHeader | None:
    header = next(headers_in(datagram), None)
    is_initial = header and header.version in (V1, V2) and header.packet_type == QuicPacketType.INITIAL
    return header if is_initial and len(datagram) >= MIN_DATAGRAM else None


class RetryAnswerer:
    """Answers one connection's Retry. `from_client` and `from_server` return the datagrams for the server."""

    def __init__(self, first: QuicHeader) -> None:
        self._first = first
        self._cached: list[bytes] = []
        self._retry: QuicHeader | None = None
        self._server_cid: bytes | None = None

    def knows(self, destination_cid: bytes) -> bool:
        """Return whether a server connection ID is this connection's. The client's own ID may be empty."""
        return destination_cid in (
            self._first.destination_cid,
            self._retry and self._retry.source_cid,
            self._server_cid,
        )

    def from_client(self, datagram: bytes) -> list[bytes]:
        header, original = initial_in(datagram), self._first.destination_cid
        if not header or header.destination_cid != original or self._server_cid == original:
            return [datagram]
        if self._retry:
            return self._resealed(datagram, self._retry)
        self._cached = [*self._cached, datagram][:_MAX_CACHED]
        return [datagram]

    def from_server(self, datagram: bytes) -> list[bytes] | None:
        """Return the answers to a datagram, or None to drop a second or forged Retry (RFC 9000, 17.2.5.2)."""
        header = next(headers_in(datagram), None)
        if not header or header.packet_type != QuicPacketType.RETRY:
            if header and header.packet_type == QuicPacketType.INITIAL and self._server_cid is None:
                self._server_cid = header.source_cid
            return []
        if self._retry or self._server_cid is not None or header.version != self._first.version or not header.token:
            return None
        tag = get_retry_integrity_tag(datagram[:-_TAG_BYTES], self._first.destination_cid, header.version or V1)
        if tag != header.integrity_tag:
            return None
        self._retry = header
        return [again for cached in self._cached for again in self._resealed(cached, header)]

    def _resealed(self, datagram: bytes, retry: QuicHeader) -> list[bytes]:
        """Re-encrypt an Initial for the Retry. It keeps its number: the server must acknowledge one the client sent."""
        first, version, old, new = self._first, retry.version or V1, CryptoPair(), CryptoPair()
        old.setup_initial(first.destination_cid, is_client=False, version=version)
        new.setup_initial(retry.source_cid, is_client=True, version=version)
        try:
            packet = next(long_packets(datagram))
            _, payload, number = old.decrypt_packet(packet.header + packet.sealed, len(packet.header), 0)
            hello = b"".join(_CRYPTO + encode_uint_var(at) + _sized(data) for at, data in crypto_frames(payload))
        except (StopIteration, ValueError, WireError):
            return []
        head = uint(encode_long_header_first_byte(version, QuicPacketType.INITIAL, 3), 1) + uint(version, 4)
        head += vector(retry.source_cid, 1) + vector(first.source_cid, 1) + _sized(retry.token)
        hello = hello.ljust(MIN_DATAGRAM - len(head) - 2 - 4 - _TAG_BYTES, b"\0")
        if len(hello) > 2**13 or number >= 2**32:
            return []
        head += uint(0x4000 | 4 + len(hello) + _TAG_BYTES, 2) + uint(number, 4)
        return [new.encrypt_packet(head, hello, number)]


def _sized(data: bytes) -> bytes:
    return encode_uint_var(len(data)) + data
