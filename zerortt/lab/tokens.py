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
    """Encrypts tokens so that they open only for the same purpose and client address."""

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
    """Issues and checks Retry and NEW_TOKEN tokens. Servers with the same 16-byte `key` honour each other's."""

    def __init__(self, host: LabHost, key: bytes | None = None) -> None:
        self.parameters: dict[int, bytes] = {}
        self._host = host
        self._cipher = TokenCipher(key or os.urandom(16))
        self._spent: set[bytes] = set()

    def retry_token(self, original_id: bytes, address: str) -> bytes:
        return self._cipher.seal(_RETRY, original_id, address)

    def original_id(self, token: bytes, address: str) -> bytes | None:
        """Return the original destination connection ID in a Retry token, or None for any other token."""
        return self._cipher.open(_RETRY, token, address)

    def honours(self, token: bytes, address: str) -> bool:
        if self._issued_at(token, address) is None or token in self._spent:
            return False
        if self._host.single_use:
            self._spent.add(token)
        return not self._host.token_ignored

    def new_token(self, presented: bytes, address: str) -> bytes:
        """Return the token for a NEW_TOKEN frame, or nothing if the host sends none."""
        inherited = None if self._host.prolongs_tokens else self._issued_at(presented, address)
        token = self._cipher.seal(_NEW, struct.pack("!d", inherited or time.time()), self._bound_to(address))
        return token if self._host.token_s else b""

    def frames(self, token: bytes, address: str, offered: Mapping[int, bytes]) -> Sequence[tuple[int, bytes]]:
        """Return the frames to send after the handshake. `offered` are the client's transport parameters."""
        return [(QuicFrameType.NEW_TOKEN, token)] if token else []

    def note_finished(self, presented: bytes) -> None:
        """Record that the handshake that presented this token has completed."""

    def _issued_at(self, token: bytes, address: str) -> float | None:
        """Return when a token was issued, or None if it is not ours or has expired."""
        if not (content := self._cipher.open(_NEW, token, self._bound_to(address))):
            return None
        issued_at: float = struct.unpack("!d", content)[0]
        return issued_at if time.time() - issued_at <= self._host.token_s else None

    def _bound_to(self, address: str) -> str:
        return "" if self._host.token_roams else address
