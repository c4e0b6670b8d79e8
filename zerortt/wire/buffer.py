"""Length-checked reading and writing of network byte order."""

from functools import lru_cache


class WireError(Exception):
    """The peer's bytes break the protocol. The only error that parsers raise."""


class Refusal(WireError):
    """The peer ended the connection explicitly, with an alert or an error code."""


class Reader:
    """A cursor over bytes that cannot run past their end."""

    __slots__ = ("_at", "_data")

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, count: int) -> bytes:
        end = self._at + count
        if not self._at <= end <= len(self._data):
            raise WireError("a length field points beyond its message")
        chunk = self._data[self._at : end]
        self._at = end
        return chunk

    def uint(self, width: int) -> int:
        start, self._at = self._at, self._at + width  # not through `take`, since this is the most frequent call
        if self._at > len(self._data):
            raise WireError("a length field points beyond its message")
        return int.from_bytes(self._data[start : self._at])

    def vector(self, width: int) -> bytes:
        """Read a length of `width` bytes, then that many bytes."""
        return self.take(self.uint(width))

    def block(self, width: int) -> "Reader":
        return Reader(self.vector(width))

    def uints(self, width: int) -> tuple[int, ...]:
        """Read the remaining bytes as integers of `width` bytes each."""
        values = []
        while self:
            values.append(self.uint(width))
        return tuple(values)

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)

    def end(self) -> None:
        if self:
            raise WireError("a message has trailing bytes")


def uint(value: int, width: int) -> bytes:
    return value.to_bytes(width)


@lru_cache(maxsize=64)
def uints(values: tuple[int, ...], width: int) -> bytes:
    return b"".join(value.to_bytes(width) for value in values)


def vector(data: bytes, width: int) -> bytes:
    if len(data) >> 8 * width:
        raise WireError("a value is too long for its length field")
    return len(data).to_bytes(width) + data
