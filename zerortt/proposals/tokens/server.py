"""The server's side of shared and out-of-band tokens."""

from collections.abc import Mapping, Sequence

from zerortt.lab.hosts import LabHost
from zerortt.lab.tokens import AddressValidator
from zerortt.proposals.codes import EXTERNAL_TOKEN, VALIDATION_GROUP
from zerortt.proposals.expiringset import ExpiringSet
from zerortt.proposals.tokens.issuers import LIFETIME_S, IssuerKey
from zerortt.wire.buffer import vector


class SharingValidator(AddressValidator):
    """A validator that also honours tokens from `issuers`, and issues tokens for the hosts in `issues_for`.

    With a `group_key` it announces that every name in its certificate has that key. An issuer is revoked once
    `max_unfinished` of its unexpired tokens have begun handshakes that did not finish.
    """

    def __init__(
        self,
        host: LabHost,
        *,
        group_key: bytes | None = None,
        issuers: Sequence[IssuerKey] = (),
        issues_for: Mapping[str, IssuerKey] | None = None,
        max_unfinished: int = 100,
    ) -> None:
        super().__init__(host, group_key)
        self.parameters = {VALIDATION_GROUP: b"\x01"} if group_key else {}
        self._unfinished = {issuer: ExpiringSet(LIFETIME_S) for issuer in issuers}
        self._issues_for, self._max_unfinished = issues_for or {}, max_unfinished
        self._spent_external = ExpiringSet(2 * LIFETIME_S)

    def revoke(self, issuer: IssuerKey) -> None:
        self._unfinished = {other: begun for other, begun in self._unfinished.items() if other != issuer}

    def honours(self, token: bytes, address: str) -> bool:
        for issuer, unfinished in self._unfinished.items():
            if issuer.verifies(token, address):
                if len(unfinished) >= self._max_unfinished:
                    self.revoke(issuer)
                    return False
                return self._spent_external.add(token) and unfinished.add(token)
        return super().honours(token, address)

    def note_finished(self, presented: bytes) -> None:
        for unfinished in self._unfinished.values():
            unfinished.discard(presented)

    def frames(self, token: bytes, address: str, offered: Mapping[int, bytes]) -> Sequence[tuple[int, bytes]]:
        others = self._issues_for if EXTERNAL_TOKEN in offered else {}
        external = ((EXTERNAL_TOKEN, vector(name.encode(), 1) + key.issue(address)) for name, key in others.items())
        return [*super().frames(token, address, offered), *external]
