"""One step's dealings with one endpoint: the two verbs, with every connection written down."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.model import Credential, Endpoint, Failure, Service, Status
from zerortt.net import clock
from zerortt.net.line import Connection, Line
from zerortt.scanners.context import Context
from zerortt.store.probetables import Attempt
from zerortt.store.schema import Packed, Place
from zerortt.store.tables import packed
from zerortt.store.vault import Held

F = TypeVar("F")

_log = logging.getLogger(__name__)
_NOTHING: Outcome[Any] = Outcome()
_STALL_S = 0.25


@dataclass(frozen=True, slots=True)
class Trial(Generic[F]):
    """Presenting until the server accepts. `outcomes` are those of the presentations that were answered."""

    verdict: bool | None = None
    outcomes: tuple[Outcome[F], ...] = ()
    failure: Failure | None = None
    age_s: float = 0

    def unless_later_than(self, hint_s: int | None) -> "Trial[F]":
        """A refusal of what we let expire is not held against the host."""
        if self.verdict is not False or not 0 < (hint_s or 0) < self.age_s:
            return self
        late = Failure(Status.LOCAL_ERROR, "the lifetime hint ran out before we could present the credential")
        return replace(self, verdict=None, failure=late)

    @property
    def acceptances(self) -> int:
        return sum(bool(outcome.accepted) for outcome in self.outcomes)


def as_our_fault(error: Exception) -> Failure:
    """A bug that one odd host brings out must not end a million-host run."""
    _log.debug("a step failed", exc_info=error)
    return Failure(Status.LOCAL_ERROR, f"a bug in zerortt: {error!r}")


class Visit:
    """`log` takes attempts as they happen. `rows` are stored together when the step is done.

    `held` credentials go to the vault, after those of the `dropped` mechanisms have left it.
    `failure` says why the target has no address that may be contacted. `history` holds every outcome so far;
    those at this endpoint begin at `first_own`, and `first_outcomes` has the first of each mechanism. The step's rows
    take the place of this round's `replaced` ones, named by table and key, and it may ask for a `second_pass`.
    """

    def __init__(
        self, context: Context, place: Place, log: Callable[[Packed], None], failure: Failure | None = None
    ) -> None:
        self.context = context
        self.place = place
        self.failure = failure
        self.rows: list[Packed] = []
        self.replaced: list[tuple[str, tuple[object, ...]]] = []
        self.second_pass = False
        self.connections: list[Connection] = []
        self.history: list[Outcome[object]] = []
        self.held: list[Held] = []
        self.dropped: list[str] = []
        self.first_own = 0
        self.first_outcomes: dict[str, Outcome[object]] = {}
        self._service = Service.WEB
        self._log = log

    @property
    def endpoint(self) -> Endpoint:
        assert self.place.address
        assert not self.failure
        return Endpoint(self.place.name, self.place.address, self.place.port, self._service)

    def at(self, port: int, service: Service) -> "Visit":
        """The same visit, at another of the host's services."""
        other = copy(self)
        other.place, other._service, other.first_own = replace(self.place, port=port), service, len(self.history)
        other.first_outcomes = {}
        return other

    def to(self, place: Place) -> "Visit":
        """The same step, at another host."""
        other = copy(self)
        other.place = replace(place, vantage=self.place.vantage)
        return other

    def alone(self) -> AbstractAsyncContextManager[None]:
        """Keep other names' series of connections away from this listener meanwhile.

        Interleaved, they fall into step with a pool whose servers take turns, and each always meets the same one.
        """
        return self.context.network.gates.enter(("series", self.place.address, self.place.port), 1)

    def mechanism(self, name: str, *, chosen_cookie: bool = False) -> Mechanism[object] | Failure:
        """Or why it cannot be tried here."""
        return self.failure or self.context.mechanism(name, chosen_cookie=chosen_cookie)

    def keep(self, row: object, started: float | None = None) -> None:
        self.rows.append(packed(row, self.place, started or time.time()))

    def keep_now(self, row: object) -> None:
        """For what a repeat of the step could not observe again, so that an interrupt does not lose it."""
        self._log(packed(row, self.place, time.time()))

    async def obtain(self, mechanism: Mechanism[F], purpose: str = "obtain") -> Outcome[F]:
        return await self.call(mechanism.name, purpose, lambda line: mechanism.obtain(line, self.endpoint))

    async def present(self, mechanism: Mechanism[F], credential: Credential, source: str | None = None) -> Outcome[F]:
        """A `source` is a change of address on purpose."""

        async def verb(line: Line) -> Outcome[F]:
            outcome = await mechanism.present(line, self.endpoint, credential)
            moved = line.source != credential.source and not source
            if mechanism.address_bound and outcome.accepted is False and moved:
                raise Failure(Status.LOCAL_ERROR, "our address changed since the credential was issued")
            return outcome

        return await self.call(mechanism.name, "present", verb, credential, source)

    async def trial(
        self,
        mechanism: Mechanism[F],
        obtained: Outcome[F],
        tries: int,
        source: str | None = None,
        *,
        same_credential: bool = False,
    ) -> Trial[F]:
        """False takes `tries` refusals, or a server that issues nothing. A failure on the way makes it null."""
        outcomes: list[Outcome[F]] = []
        while len(outcomes) < tries:
            if not obtained.credentials:
                return Trial(None if obtained.failure else False, tuple(outcomes), obtained.failure)
            credential = obtained.credentials[-1]
            outcome = await self.present(mechanism, credential, source)
            if outcome.accepted is None:
                return Trial(None, tuple(outcomes), outcome.failure)
            outcomes.append(outcome)
            if outcome.accepted or len(outcomes) == tries:
                age_s = outcome.age_s or 0
                return Trial(outcome.accepted, tuple(outcomes), None, age_s).unless_later_than(credential.hint_s)
            if outcome.calls_for_another(len(outcomes)) and not same_credential:
                obtained = outcome if outcome.credentials else await self.obtain(mechanism)
        return Trial()

    async def call(
        self,
        mechanism: str,
        purpose: str,
        work: Callable[[Line], Awaitable[Outcome[F]]],
        presented: Credential | None = None,
        source: str | None = None,
    ) -> Outcome[F]:
        """Run anything that dials. A failure comes back in the outcome."""
        line = Line(self.context.network, source)
        outcome: Outcome[F] = _NOTHING
        began = clock.lost_s()
        try:
            outcome = await work(line)
        except Failure as failure:
            # A late answer that is not a timeout of any one connection may be late through our own stall.
            if (
                failure.status == Status.TIMEOUT
                and clock.lost_s() - began > _STALL_S
                and not any(c.failure for c in line.connections)
            ):
                outcome = Outcome(failure=Failure(Status.LOCAL_ERROR, "this machine was too busy to time the answer"))
            else:
                outcome = Outcome(failure=failure)
        except Exception as error:
            outcome = Outcome(failure=as_our_fault(error))
        finally:
            self._log_attempts(line, mechanism, purpose, outcome, presented)
        if presented and (sent := next((c for c in reversed(line.connections) if not c.control), None)):
            outcome = replace(outcome, age_s=round(max(sent.time - presented.issued_at, 0), 3))
        self.history.append(outcome)
        self.connections += line.connections
        self.first_outcomes.setdefault(mechanism, outcome)
        return outcome

    def _log_attempts(
        self, line: Line, mechanism: str, purpose: str, outcome: Outcome[F], presented: Credential | None
    ) -> None:
        decisive = next((c for c in reversed(line.connections) if not c.control), None)
        for connection in line.connections:
            result: Outcome[F] = outcome if connection is decisive else _NOTHING
            shown = None if connection.control else presented
            credential = shown or next(reversed(result.credentials), None)
            failure = connection.failure or result.failure
            attempt = Attempt(
                status=failure.status if failure else Status.OK,
                detail=failure.detail if failure else result.note,
                source=connection.source,
                mechanism=mechanism,
                verb="control" if connection.control else purpose,
                credential_id=credential.id if credential else None,
                age_s=round(max(connection.time - shown.issued_at, 0), 3) if shown else None,
                accepted=result.accepted,
                source_port=connection.source_port,
                duration_ms=round(connection.duration_s * 1000, 3),
            )
            to = connection.endpoint
            is_here = (to.address, to.port) == (self.place.address, self.place.port)
            place = self.place if is_here else replace(self.place, address=to.address, port=to.port)
            self._log(packed(attempt, place, connection.time))
