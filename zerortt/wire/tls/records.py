"""Cutting a byte stream into TLS records, and records into handshake messages."""

from collections.abc import Iterator
from typing import NamedTuple

from zerortt.wire.buffer import WireError, uint, vector
from zerortt.wire.tls.codes import TLS12, Alert, AlertCode, Content

MAX_PLAINTEXT = 2**14
MAX_RECORD = MAX_PLAINTEXT + 2048  # RFC 5246, 6.2.3
MAX_MESSAGE = 2**17  # above the 100 KiB at which OpenSSL refuses a certificate chain


class Record(NamedTuple):
    kind: int
    header: bytes
    body: bytes


class RecordReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Record]:
        """Yield the records that `data` completes."""
        buffer = self._buffer
        buffer += data
        while buffer:
            if not Content.CHANGE_CIPHER_SPEC <= buffer[0] <= Content.APPLICATION_DATA:
                raise WireError("plain HTTP, not TLS" if buffer.startswith(b"HTTP/") else "not TLS")
            if len(buffer) < 5:
                return
            end = 5 + int.from_bytes(buffer[3:5])
            if buffer[1] != 3 or end > 5 + MAX_RECORD:
                raise WireError("not a TLS record header")
            if len(buffer) < end:
                return
            record = Record(buffer[0], bytes(buffer[:5]), bytes(buffer[5:end]))
            del buffer[:end]
            yield record


class MessageReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def pending(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield the handshake messages that `data` completes, each with its four-byte header."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 4:
            end = 4 + int.from_bytes(buffer[1:4])
            if end > MAX_MESSAGE:
                raise WireError(f"a handshake message of {end} bytes is beyond the limit of {MAX_MESSAGE}")
            if len(buffer) < end:
                return
            message = bytes(buffer[:end])
            del buffer[:end]
            yield message


def push_record(kind: int, body: bytes, version: int = TLS12) -> bytes:
    return uint(kind, 1) + uint(version, 2) + vector(body, 2)


def fragments(data: bytes, size: int = MAX_PLAINTEXT) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))


def push_alert(code: AlertCode) -> bytes:
    harmless = code in (AlertCode.CLOSE_NOTIFY, AlertCode.USER_CANCELED)
    return bytes([1 if harmless else 2, code])


def pull_alert(body: bytes) -> bool:
    """Return whether the alert is close_notify. Other warnings are ignored, and a fatal alert raises `Alert`."""
    if len(body) != 2:
        raise WireError("a malformed alert")
    level, code = body
    if level != 1 and code != AlertCode.CLOSE_NOTIFY:
        raise Alert(code)
    return code == AlertCode.CLOSE_NOTIFY
