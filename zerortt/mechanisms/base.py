"""What every mechanism offers, and what it reports."""

import secrets
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from zerortt.model import Credential, Endpoint, Failure
from zerortt.net.dialer import Dialer

Facts = TypeVar("Facts", covariant=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome(Generic[Facts]):
    """The result of either verb.

    Without a `failure`, no `credentials` means that the server issued none. `supported` is about the
    protocol beneath the mechanism. `used_up` says that the server recognised the credential presented, and `withdrawn`
    that it cannot be presented again for a reason of ours. Either way another try needs a fresh one.
    A server that `lacks_mechanism` recognised the credential, but issues none of its kind, and so is not its issuer.
    A presentation with neither a verdict nor a failure is one whose effect cannot be seen, and its `note` says why.
    """

    failure: Failure | None = None
    note: str | None = None
    supported: bool | None = None
    accepted: bool | None = None
    used_up: bool = False
    withdrawn: bool = False
    lacks_mechanism: bool = False
    credentials: tuple[Credential, ...] = ()
    facts: Facts | None = None
    age_s: float | None = None

    @property
    def issued(self) -> bool | None:
        return True if self.credentials else None if self.failure else False


class Mechanism(Protocol[Facts]):
    """A verb raises `Failure` if it learned nothing, and returns one in its outcome if it learned a part."""

    @property
    def name(self) -> str: ...

    async def obtain(self, dialer: Dialer, endpoint: Endpoint) -> Outcome[Facts]: ...

    async def present(self, dialer: Dialer, endpoint: Endpoint, credential: Credential) -> Outcome[Facts]: ...


def new_credential_id() -> str:
    return secrets.token_hex(8)
