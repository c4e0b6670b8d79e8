"""A TCP FOP cookie is one AES block: the second of issue, four random bytes, and a tag over both and the client."""

import hmac
import os
import time
from hashlib import sha256

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from zerortt.proposals.expiringset import ExpiringSet

COOKIE_BYTES = 16


class CookieIssuer:
    """Issues cookies and redeems each once. Servers with the same `secret` honour each other's cookies."""

    def __init__(self, secret: bytes, lifetime_s: int) -> None:
        self.lifetime_s = lifetime_s
        keys = sha256(secret).digest()
        self._cipher, self._tag_key = Cipher(algorithms.AES(keys[:16]), modes.ECB()), keys[16:]
        self._spent = ExpiringSet(lifetime_s + 2)

    def issue(self, client: str) -> bytes:
        head = int(time.time()).to_bytes(4) + os.urandom(4)
        return self._cipher.encryptor().update(head + self._tag(head, client))

    def redeem(self, cookie: bytes, client: str) -> bool:
        if len(cookie) != COOKIE_BYTES:
            return False
        plain = self._cipher.decryptor().update(cookie)
        return (
            hmac.compare_digest(plain[8:], self._tag(plain[:8], client))
            and int(time.time()) - int.from_bytes(plain[:4]) <= self.lifetime_s
            and self._spent.add(cookie)
        )

    def _tag(self, head: bytes, client: str) -> bytes:
        return hmac.digest(self._tag_key, head + client.encode(), "sha256")[:8]
