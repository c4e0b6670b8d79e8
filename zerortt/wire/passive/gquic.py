"""The tokens and server configs in Google QUIC's handshake, which is in the clear up to Q050."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from zerortt.wire.buffer import Reader, WireError
from zerortt.wire.passive.observed import Seen, SeenCredential, SeenHello, ServerConfig
from zerortt.wire.quic.packets import pull_varint

HELLO, REJECT = b"CHLO", b"REJ\0"

_SEARCH_BYTES = 160  # the headers and acknowledgements before a message
_MAX_TAGS, _CRYPTO, _HANDSHAKE_STREAM = 128, 0x08, 1
_ORDERS: tuple[Literal["big", "little"], ...] = ("big", "little")  # from and before Q039


def opens_with(packet: bytes, kind: bytes) -> bool:
    return kind in packet[:_SEARCH_BYTES] and any(data.startswith(kind) for _, data in _possible_frames(packet))


class GoogleSide:
    """Reads one direction of a Google QUIC handshake.

    Headers and acknowledgements differ by version, so a frame is recognised by its content: the start of a message, or
    the offset at which the previous piece ended.
    """

    def __init__(self) -> None:
        self._message = b""
        self._next_offsets: set[int] = set()

    def feed(self, packet: bytes) -> list[Seen]:
        """Process a packet, and return all values in the current message so far, including those returned before."""
        if not self._next_offsets and HELLO not in packet[:_SEARCH_BYTES] and REJECT not in packet[:_SEARCH_BYTES]:
            return []
        frames = [
            (offset, data)
            for offset, data in _possible_frames(packet)
            if data.startswith((HELLO, REJECT)) or offset in self._next_offsets
        ]
        if not frames:
            return []
        # A length that is read in the wrong byte order is too short, or does not fit at all.
        data = max((data for _, data in frames), key=len)
        self._message = data if data.startswith((HELLO, REJECT)) else self._message + data
        tags, is_whole = _tags(self._message)
        is_over = is_whole or len(self._message) > 2**16
        self._next_offsets = set() if is_over else {offset + len(data) for offset, same in frames if same == data}
        return list(_read(self._message[:4], tags))


def _possible_frames(packet: bytes) -> Iterator[tuple[int, bytes]]:
    for at, kind in enumerate(packet[:_SEARCH_BYTES]):
        with suppress(WireError):
            if kind == _CRYPTO:
                reader = Reader(packet[at + 1 :])
                yield pull_varint(reader), reader.take(pull_varint(reader))
        if kind & 0x83 == 0x80 and packet[at + 1 : at + 2] == bytes([_HANDSHAKE_STREAM]):
            for order in _ORDERS:
                with suppress(WireError):
                    reader, width = Reader(packet[at + 2 :]), kind >> 2 & 7
                    offset = int.from_bytes(reader.take(width and width + 1), order)
                    yield offset, reader.take(int.from_bytes(reader.take(2), order)) if kind & 0x20 else reader.rest()


def _tags(message: bytes) -> tuple[dict[bytes, bytes], bool]:
    """Return the tagged values that have arrived, and whether the message is complete."""
    count, tags, start = int.from_bytes(message[4:6], "little"), dict[bytes, bytes](), 0
    if count > _MAX_TAGS:
        return {}, True
    values = message[8 + 8 * count :]
    for at in range(8, 8 + 8 * count, 8):
        end = int.from_bytes(message[at + 4 : at + 8], "little")
        if at + 8 > len(message) or not start <= end <= len(values):
            return tags, False
        tags[message[at : at + 4].rstrip(b"\0")], start = values[start:end], end
    return tags, True


def _read(kind: bytes, tags: dict[bytes, bytes]) -> Iterator[Seen]:
    if kind == HELLO and b"SNI" in tags:
        yield SeenHello(tags[b"SNI"].decode("ascii", "replace"), b"")
    if token := tags.get(b"STK"):
        yield SeenCredential("gquic-token", token, issued=kind == REJECT)
    config = _tags(tags.get(b"SCFG", b""))[0]
    if kind == REJECT and b"SCID" in config:
        ttl_s, expiry = (
            int.from_bytes(value, "little") if value else None for value in (tags.get(b"STTL"), config.get(b"EXPY"))
        )
        yield ServerConfig(config[b"SCID"], ttl_s, expiry)
