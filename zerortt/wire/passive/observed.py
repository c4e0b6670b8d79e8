"""What a connection shows."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SeenCredential:
    """A credential in the clear, which the server `issued` or else the client presented."""

    mechanism: str
    value: bytes
    issued: bool = False


@dataclass(frozen=True, slots=True)
class SeenHello:
    """A client's hello. The same `random` means the same connection."""

    name: str | None
    random: bytes
    session_id: bytes = b""


@dataclass(frozen=True, slots=True)
class ServerConfig:
    """Google QUIC's. `expiry` is in seconds since 1970."""

    id: bytes
    ttl_s: int | None
    expiry: int | None


Seen = SeenCredential | SeenHello | ServerConfig


class Stream:
    """Puts the pieces of a stream's beginning in order."""

    LIMIT = 2**17

    def __init__(self) -> None:
        self.length = 0
        self._ahead: dict[int, bytes] = {}

    def add(self, offset: int, data: bytes) -> bytes:
        """The bytes that are now in order."""
        if offset < self.LIMIT and len(self._ahead) < 256 and len(data) > len(self._ahead.get(offset, b"")):
            self._ahead[offset] = data
        ready = b""
        for start in sorted(self._ahead):
            if start > self.length:
                break
            fresh = self._ahead.pop(start)[self.length - start :]
            ready, self.length = ready + fresh, self.length + len(fresh)
        return ready
