"""Repeating connections that were lost, without mistaking a used-up credential for a refusal."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import count
from typing import TypeVar

from zerortt.mechanisms.base import Outcome
from zerortt.model import Cause, Credential, Failure, Status
from zerortt.net.dialer import Connection, Dialer, Syn

F = TypeVar("F")
Verb = Callable[[Dialer], Awaitable[Outcome[F]]]

_TRIES_IF_ALIVE, _TRIES_IF_SILENT = 4, 2


class Retries:
    """One visit's retries. `dialers` has every dialer of the visit so far, each with its mechanism."""

    def __init__(self) -> None:
        self.dialers: list[tuple[str, Dialer]] = []
        self._has_recovered = False
        self._given_up: set[tuple[str, str | None]] = set()

    def connections(self, mechanism: str | None = None) -> Iterator[Connection]:
        """Yield every connection so far, including those that are still open or were cut off."""
        return (c for name, dialer in self.dialers if mechanism in (None, name) for c in dialer.connections)

    async def run(self, mechanism: str, verb: Verb[F], dialer: Dialer, presented: Credential | None) -> Outcome[F]:
        """Run the verb until it is answered.

        A lost presentation may use a credential up, so later refusals are null.
        """
        for tries in count(1):
            may_be_used_up = presented and may_have_arrived(dialer)
            try:
                outcome = await verb(dialer)
            except Failure as failure:
                if self._should_retry(mechanism, failure, dialer, tries, presented):
                    continue
                raise
            if may_be_used_up and outcome.accepted is False:
                raise Failure(Status.TIMEOUT, "a presentation went unanswered, and may have used the credential up")
            was_cut_short = outcome.supported and not outcome.credentials and outcome.accepted is None
            if not (was_cut_short and self._should_retry(mechanism, outcome.failure, dialer, tries, presented)):
                break
        self._has_recovered |= tries > 1 and not outcome.failure
        return outcome

    def _should_retry(
        self, mechanism: str, failure: Failure | None, dialer: Dialer, tries: int, presented: Credential | None
    ) -> bool:
        """Whether to repeat a silent try. Once a whole series has failed, later silences are taken for the host's."""
        if not failure or failure.cause is not Cause.SILENCE or not dialer.connections:
            return False
        is_datagram, address = dialer.connections[-1].is_datagram, dialer.connections[-1].endpoint.address
        evidence = self.connections(mechanism if is_datagram else None)
        is_alive = any(c.endpoint.address == address and (c.heard or not c.failure) for c in evidence)
        if is_datagram and not (is_alive or presented or self._has_recovered):
            return False  # Most hosts ignore UDP.
        if (series := (address, mechanism if is_alive or is_datagram else None)) in self._given_up:
            return False
        if tries < (_TRIES_IF_ALIVE if is_alive else _TRIES_IF_SILENT):
            return True
        self._given_up.add(series)
        return False


def may_have_arrived(dialer: Dialer) -> bool:
    """Whether more than a SYN has left. No server can use up what a SYN alone carries."""
    return any(connection.is_datagram or connection.syn is Syn.ACCEPTED for connection in dialer.connections)
