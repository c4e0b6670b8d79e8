"""The address tokens of the embedded QUIC server."""

import os
import struct
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aioquic.quic.packet import QuicFrameType
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from zerortt.lab.hosts import LabHost

_RETRY, _NEW = b"R", b"N"


@dataclass(frozen=True, slots=True)
class TokenCipher:
    """What it seals opens only for the same purpose and client address."""

    key: bytes

    def seal(self, purpose: bytes, content: bytes, address: str) -> bytes:
        nonce = os.urandom(12)
        return nonce + AESGCM(self.key).encrypt(nonce, content, purpose + address.encode())

    def open(self, purpose: bytes, token: bytes, address: str) -> bytes | None:
        try:
            return AESGCM(self.key).decrypt(token[:12], token[12:], purpose + address.encode())
        except (InvalidTag, ValueError):
            return None


class AddressValidator:
    """Servers with the same `key`, of 16 bytes, honour each other's tokens."""

    def __init__(self, host: LabHost, key: bytes | None = None) -> None:
        self.parameters: dict[int, bytes] = {}
        self._host = host
        self._cipher = TokenCipher(key or os.urandom(16))
        self._spent: set[bytes] = set()

    def retry_token(self, original_id: bytes, address: str) -> bytes:
        return self._cipher.seal(_RETRY, original_id, address)

    def original_id(self, token: bytes, address: str) -> bytes | None:
        """Of a Retry's token: where the client's first packet went."""
        return self._cipher.open(_RETRY, token, address)

    def honours(self, token: bytes, address: str) -> bool:
        if self._issued_at(token, address) is None or token in self._spent:
            return False
        if self._host.single_use:
            self._spent.add(token)
        return not self._host.token_ignored

    def new_token(self, presented: bytes, address: str) -> bytes:
        """Empty if the server sends no NEW_TOKEN."""
        inherited = None if self._host.prolongs_tokens else self._issued_at(presented, address)
        token = self._cipher.seal(_NEW, struct.pack("!d", inherited or time.time()), self._bound_to(address))
        return token if self._host.token_s else b""

    def frames(self, token: bytes, address: str, offered: Mapping[int, bytes]) -> Sequence[tuple[int, bytes]]:
        """For a client that has finished its handshake, and `offered` those transport parameters."""
        return [(QuicFrameType.NEW_TOKEN, token)] if token else []

    def note_finished(self, presented: bytes) -> None:
        """The handshake that began with this token is complete."""

    def _issued_at(self, token: bytes, address: str) -> float | None:
        """None unless it is ours and has not expired."""
        if not (content := self._cipher.open(_NEW, token, self._bound_to(address))):
            return None
        issued_at: float = struct.unpack("!d", content)[0]
        return issued_at if time.time() - issued_at <= self._host.token_s else None

    def _bound_to(self, address: str) -> str:
        return "" if self._host.token_roams else address
