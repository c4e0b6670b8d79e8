"""A visit that repeats lost connections, and keeps account of what it has sent and heard."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import count
from typing import TypeVar

from zerortt.engine.context import Context
from zerortt.engine.visit import Visit
from zerortt.mechanisms.base import Outcome
from zerortt.model import Cause, Credential, Failure, Status
from zerortt.net.dialer import Connection, Dialer
from zerortt.store.schema import PackedRow, Place, Row

F = TypeVar("F")
Verb = Callable[[Dialer], Awaitable[Outcome[F]]]

# The statuses that a host and a fault of our network have in common.
SILENCES = (Status.TIMEOUT, Status.DNS_ERROR, Status.UNREACHABLE, Status.LOCAL_ERROR)

_TRIES_IF_ALIVE, _TRIES_IF_SILENT = 4, 2


class RetryingVisit(Visit):
    """`spent` names the mechanisms of which a credential may have reached a server. Without `retries` it only notes."""

    def __init__(
        self,
        context: Context,
        place: Place,
        log: Callable[[PackedRow], None],
        failure: Failure | None,
        *,
        retries: bool,
    ) -> None:
        super().__init__(context, place, log, failure)
        self.spent: set[str] = set()
        self._retries = retries
        self._dialers: list[tuple[str, Dialer]] = []
        self._recovered: set[str] = set()
        self._given_up: set[tuple[str, str | None]] = set()

    def dialled(self, mechanism: str | None = None) -> Iterator[Connection]:
        """Every connection so far, also those that are still open or were cut off."""
        return (c for name, dialer in self._dialers if mechanism in (None, name) for c in dialer.connections)

    def keep_now(self, row: object) -> None:
        """A silence waits for the end of the step, when it is known whose it was."""
        if isinstance(row, Row) and row.status in SILENCES:
            self.keep(row)
        else:
            super().keep_now(row)

    async def call(
        self,
        mechanism: str,
        purpose: str,
        work: Verb[F],
        presented: Credential | None = None,
        source: str | None = None,
    ) -> Outcome[F]:
        async def verb(dialer: Dialer) -> Outcome[F]:
            self._dialers.append((mechanism, dialer))
            try:
                return await (self._despite_loss(mechanism, work, dialer, presented) if self._retries else work(dialer))
            finally:
                if presented and _may_have_arrived(dialer):
                    self.spent.add(presented.mechanism)

        return await super().call(mechanism, purpose, verb, presented, source)

    async def _despite_loss(
        self, mechanism: str, work: Verb[F], dialer: Dialer, presented: Credential | None
    ) -> Outcome[F]:
        """A presentation that was lost may have used the credential up, so after it only an acceptance counts."""
        for tries in count(1):
            may_be_used_up = presented and _may_have_arrived(dialer)
            try:
                outcome = await work(dialer)
            except Failure as failure:
                if self._should_retry(mechanism, failure, dialer, tries, presented):
                    continue
                raise
            if may_be_used_up and outcome.accepted is False:
                raise Failure(Status.TIMEOUT, "a presentation went unanswered, and may have used the credential up")
            was_cut_short = outcome.supported and not outcome.credentials and outcome.accepted is None
            if not (was_cut_short and self._should_retry(mechanism, outcome.failure, dialer, tries, presented)):
                break
        if tries > 1 and not outcome.failure:
            self._recovered.add(mechanism)
        return outcome

    def _should_retry(
        self, mechanism: str, failure: Failure | None, dialer: Dialer, tries: int, presented: Credential | None
    ) -> bool:
        """Once a series of tries has failed, the silence is taken for the host's, and later ones are not repeated."""
        if not failure or failure.cause is not Cause.SILENCE or not dialer.connections:
            return False
        is_datagram, address = dialer.connections[-1].is_datagram, dialer.connections[-1].endpoint.address
        evidence = self.dialled(mechanism if is_datagram else None)
        is_alive = any(c.endpoint.address == address and (c.heard or not c.failure) for c in evidence)
        if is_datagram and not (is_alive or presented or self._recovered):
            return False  # Most hosts ignore UDP.
        if (series := (address, mechanism if is_alive or is_datagram else None)) in self._given_up:
            return False
        if tries < (_TRIES_IF_ALIVE if is_alive else _TRIES_IF_SILENT):
            return True
        self._given_up.add(series)
        return False


def _may_have_arrived(dialer: Dialer) -> bool:
    """Whether more than a SYN has left. All that a SYN carries is a TFO cookie, which no server can use up."""
    return any(connection.is_datagram or connection.tcp_answered for connection in dialer.connections)
