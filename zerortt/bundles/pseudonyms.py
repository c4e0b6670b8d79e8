"""Pseudonyms: keyed hashes that are the same in all bundles of one author, and that nobody else can recompute."""

import hmac
import ipaddress
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from zerortt.errors import InputError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_KEY_BYTES = 32
# Reserved (RFC 1112, 4; RFC 9637), so a pseudonym reads as an address of its family and is nobody's.
_RANGES = {4: ipaddress.ip_network("240.0.0.0/4"), 6: ipaddress.ip_network("3fff::/20")}
_FIRST_NUMBER = 10**14  # above any of RIPE Atlas's, and exact as a float


class Pseudonyms:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def word(self, kind: str, value: str) -> str:
        return f"{kind}-{self._hash(kind, value) % 16**10:010x}"

    def name(self, name: str) -> str:
        return f"{self.word('host', name.lower().rstrip('.'))}.invalid"

    def address(self, address: Address) -> Address:
        within = _RANGES[address.version]
        return within[self._hash("address", address.packed.hex()) % within.num_addresses]

    def network(self, text: str) -> str:
        """Return a network's pseudonym. The prefix length stays, since an ECS scope depends on it."""
        network = ipaddress.ip_network(text, strict=False)
        return str(ipaddress.ip_network((self.address(network.network_address), network.prefixlen), strict=False))

    def number(self, number: int) -> int:
        return _FIRST_NUMBER + self._hash("number", str(number)) % _FIRST_NUMBER

    def _hash(self, kind: str, value: str) -> int:
        return int.from_bytes(hmac.digest(self._key, f"{kind} {value}".encode(errors="backslashreplace"), "sha256"))


def authors_key() -> bytes:
    """Return the secret key from the user's configuration folder, creating it at first use."""
    configuration = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
    path = configuration / "zerortt" / "pseudonym-key"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Linked once it is whole, so that two exports at once end up with the same key.
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as new, suppress(FileExistsError):
                new.write(secrets.token_bytes(_KEY_BYTES))
                os.fsync(new.fileno())
                path.hardlink_to(new.name)
        key = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"cannot keep the key of your pseudonyms in {path} ({error.strerror}): point XDG_CONFIG_HOME elsewhere"
        ) from error
    if len(key) != _KEY_BYTES:
        raise InputError(f"{path} is damaged: restore it, or remove it to get new pseudonyms")
    return key
