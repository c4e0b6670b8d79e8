"""What every mechanism offers, and what it reports."""

import secrets
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from zerortt.model import Credential, Endpoint, Failure
from zerortt.net.line import Line

Facts = TypeVar("Facts", covariant=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome(Generic[Facts]):
    """The result of either verb.

    Without a `failure`, no `credentials` means that the server issued none. `supported` is about the
    protocol beneath the mechanism. `used_up` says that the server saw through the credential presented,
    so another try needs a fresh one. `replaced` says that it did not, and sent another in its place: its key has
    changed, or it is another server of a pool.
    """

    failure: Failure | None = None
    note: str | None = None
    supported: bool | None = None
    accepted: bool | None = None
    used_up: bool = False
    replaced: bool = False
    credentials: tuple[Credential, ...] = ()
    facts: Facts | None = None
    age_s: float | None = None

    def calls_for_another(self, misses: int) -> bool:
        """A replacement is taken only once, or else servers that take turns would never meet their own."""
        return self.used_up or (self.replaced and misses == 1)

    @property
    def issued(self) -> bool | None:
        return True if self.credentials else None if self.failure else False


class Mechanism(Protocol[Facts]):
    """A verb raises `Failure` if it learned nothing, and returns one in its outcome if it learned a part."""

    @property
    def name(self) -> str: ...

    @property
    def address_bound(self) -> bool:
        """Whether its credentials hold only from the address that they were issued to."""

    async def obtain(self, line: Line, endpoint: Endpoint) -> Outcome[Facts]: ...

    async def present(self, line: Line, endpoint: Endpoint, credential: Credential) -> Outcome[Facts]: ...


def new_credential_id() -> str:
    return secrets.token_hex(8)
