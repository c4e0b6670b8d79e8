"""What the first bytes of tickets say about the key that sealed them.

RFC 5077, 4 recommends a 16-byte key name followed by a random IV. Nothing obliges a server to follow it,
and one ticket looks random either way, so a name counts only when tickets from separate connections share it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations

KEY_NAME_BYTES = 16
_PREFIX_BYTES = 32
_HEADER_BYTES = 20  # random IVs agree in their first four bytes once in 2**32
_MIN_SEALED_BYTES = 65  # a name, an IV, a secret and a tag need more; anything shorter points into a cache


class Layout(StrEnum):
    KEY_NAME = "key_name"
    HANDLE = "handle"
    HEADER = "header"
    NO_COMMON_NAME = "no_common_name"


@dataclass(frozen=True, slots=True)
class Sample:
    connection: int
    length: int
    prefix: bytes


def ticket_prefix(ticket: bytes) -> bytes:
    """The part that may be stored: never more than half, so that no ticket can be rebuilt."""
    return ticket[: min(_PREFIX_BYTES, len(ticket) // 2)]


def candidate_key(ticket: bytes) -> bytes | None:
    """What may be a key name. Two hosts that have it in common are worth a test."""
    return ticket[:KEY_NAME_BYTES] if len(ticket) >= _MIN_SEALED_BYTES else None


def shared_key_name(a: bytes, b: bytes) -> bytes | None:
    """The key name that two whole tickets from separate connections both carry, if there is one."""
    return infer_key_name(Sample(n, len(ticket), ticket_prefix(ticket)) for n, ticket in enumerate((a, b)))[1]


def key_names(samples: Iterable[Sample]) -> list[bytes]:
    """Every name that two connections bear out."""
    return [name for name, alike in _by_start(samples).items() if _has_witnesses(alike) and not _is_header(alike)]


def all_named(samples: Iterable[Sample]) -> bool:
    """Whether another ticket could add nothing: every way in which they start has been seen twice."""
    return all(map(_has_witnesses, _by_start(samples).values()))


def _by_start(samples: Iterable[Sample]) -> dict[bytes, list[Sample]]:
    found: dict[bytes, list[Sample]] = {}
    for sample in samples:
        if sample.length >= _MIN_SEALED_BYTES:
            found.setdefault(sample.prefix[:KEY_NAME_BYTES], []).append(sample)
    return found


def _has_witnesses(alike: list[Sample]) -> bool:
    return len({sample.connection for sample in alike}) > 1


def _is_header(alike: list[Sample]) -> bool:
    """Two IVs never start alike, so what follows a key name differs from ticket to ticket."""
    return len({sample.prefix[:_HEADER_BYTES] for sample in alike}) < len(alike)


def _common(a: bytes, b: bytes) -> bytes:
    return a[: next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))]


def infer_key_name(samples: Iterable[Sample]) -> tuple[Layout | None, bytes | None]:
    """The layout, and the newest key name that two connections bear out. None where they cannot tell."""
    seen = sorted(samples, key=lambda sample: -sample.connection)
    sealed = [sample for sample in seen if sample.length >= _MIN_SEALED_BYTES]
    if seen and not sealed:
        return Layout.HANDLE, None
    shared = [_common(a.prefix, b.prefix) for a, b in combinations(sealed, 2) if a.connection != b.connection]
    if not shared:
        return None, None
    for prefix in shared:
        if KEY_NAME_BYTES <= len(prefix) < _HEADER_BYTES:
            return Layout.KEY_NAME, prefix[:KEY_NAME_BYTES]
    return (Layout.HEADER if any(len(prefix) >= 4 for prefix in shared) else Layout.NO_COMMON_NAME), None
