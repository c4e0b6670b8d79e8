"""The values that an observer can read from a connection, and the reassembly of its streams."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SeenCredential:
    """A credential in cleartext. The server `issued` it, or else the client presented it."""

    mechanism: str
    value: bytes
    issued: bool = False


@dataclass(frozen=True, slots=True)
class SeenHello:
    """A client's hello. Hellos with the same `random` belong to the same connection."""

    name: str | None
    random: bytes
    session_id: bytes = b""


@dataclass(frozen=True, slots=True)
class ServerConfig:
    """A Google QUIC server config. `expiry` is in seconds since 1970."""

    id: bytes
    ttl_s: int | None
    expiry: int | None


Seen = SeenCredential | SeenHello | ServerConfig


class Stream:
    """Reassembles the beginning of a stream from pieces in any order."""

    LIMIT = 2**17

    def __init__(self) -> None:
        self.length = 0
        self._ahead: dict[int, bytes] = {}

    def add(self, offset: int, data: bytes) -> bytes:
        """Add a piece, and return the bytes that are newly in order."""
        if offset < self.LIMIT and len(self._ahead) < 256 and len(data) > len(self._ahead.get(offset, b"")):
            self._ahead[offset] = data
        ready = b""
        for start in sorted(self._ahead):
            if start > self.length:
                break
            fresh = self._ahead.pop(start)[self.length - start :]
            ready, self.length = ready + fresh, self.length + len(fresh)
        return ready
