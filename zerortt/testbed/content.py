"""The files that the servers serve. Both ends can compute them, so the client can check what it got."""

import random
from functools import lru_cache

NAME, SECOND_NAME = "testbed.test", "second.testbed.test"
TINY_BYTES = 16

# The document, and what it loads.
PAGES = {
    "small": (1_300, ()),
    "medium": (18_000, (16_000, 8_000, 15_000, 3_000)),
    "heavy": (22_000, (160_000, 120_000, 90_000, 60_000, *range(20_000, 4_000, -1_000))),
}


def path_of(size: int) -> str:
    """Return the URL path of a file. It has a prefix, since ngtcp2 answers a bare number with bytes of its own."""
    return f"/file{size}"


@lru_cache(maxsize=32)
def content(size: int) -> bytes:
    return random.Random(size).randbytes(size)
