"""One step's dealings with one endpoint: the two verbs, with every connection written down."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.model import Credential, Endpoint, Failure, Status
from zerortt.net.line import Line
from zerortt.scanners.context import Context
from zerortt.store.schema import Place, Time
from zerortt.store.tables import Attempt, Observation

F = TypeVar("F")


@dataclass(frozen=True, slots=True)
class Trial(Generic[F]):
    """Presenting until the server accepts. `outcomes` are those of the presentations that were answered."""

    verdict: bool | None = None
    outcomes: tuple[Outcome[F], ...] = ()
    failure: Failure | None = None

    @property
    def acceptances(self) -> int:
        return sum(bool(outcome.accepted) for outcome in self.outcomes)


class Visit:
    """`log` takes attempts as they happen. `observations` are stored together when the step is done."""

    def __init__(self, context: Context, place: Place, endpoint: Endpoint, log: Callable[[Observation], None]) -> None:
        self.context = context
        self.place = place
        self.endpoint = endpoint
        self.observations: list[Observation] = []
        self.harvests: list[tuple[Credential, ...]] = []
        self._log = log

    def keep(self, row: object, started: float | None = None) -> None:
        self.observations.append(Observation(replace(self.place, time=Time(started or time.time())), row))

    async def obtain(self, mechanism: Mechanism[F]) -> Outcome[F]:
        return await self.call(mechanism.name, lambda line: mechanism.obtain(line, self.endpoint))

    async def present(self, mechanism: Mechanism[F], credential: Credential) -> Outcome[F]:
        async def verb(line: Line) -> Outcome[F]:
            outcome = await mechanism.present(line, self.endpoint, credential)
            if mechanism.address_bound and outcome.accepted is False and line.source != credential.source:
                raise Failure(Status.LOCAL_ERROR, "our address changed since the credential was issued")
            return outcome

        return await self.call(mechanism.name, verb, credential)

    async def trial(self, mechanism: Mechanism[F], obtained: Outcome[F], tries: int) -> Trial[F]:
        """False takes `tries` refusals, or a server that issues nothing. A failure on the way makes it null."""
        outcomes: list[Outcome[F]] = []
        while len(outcomes) < tries:
            if not obtained.credentials:
                return Trial(None if obtained.failure else False, tuple(outcomes), obtained.failure)
            credential = obtained.credentials[-1]
            outcome = await self.present(mechanism, credential)
            if outcome.accepted is False and 0 < (credential.hint_s or 0) < time.time() - credential.issued_at:
                late = Failure(Status.LOCAL_ERROR, "the ticket's hint ran out before we could present it")
                return Trial(None, (*outcomes, outcome), late)
            if outcome.accepted is None:
                return Trial(None, tuple(outcomes), outcome.failure)
            outcomes.append(outcome)
            if outcome.accepted or len(outcomes) == tries:
                return Trial(outcome.accepted, tuple(outcomes))
            if outcome.used_up:
                obtained = outcome if outcome.credentials else await self.obtain(mechanism)
        return Trial()

    async def call(
        self,
        mechanism: str,
        verb: Callable[[Line], Awaitable[Outcome[F]]],
        presented: Credential | None = None,
    ) -> Outcome[F]:
        """Run anything that dials. A failure comes back in the outcome."""
        line = Line(self.context.network)
        outcome: Outcome[F] = Outcome()
        try:
            outcome = await verb(line)
        except Failure as failure:
            outcome = Outcome(failure=failure)
        finally:
            self._log_attempts(line, mechanism, outcome, presented)
        if outcome.credentials:
            self.harvests.append(outcome.credentials)
        return outcome

    def _log_attempts(self, line: Line, mechanism: str, outcome: Outcome[F], presented: Credential | None) -> None:
        decisive = next((c for c in reversed(line.connections) if not c.control), None)
        for connection in line.connections:
            result: Outcome[F] = outcome if connection is decisive else Outcome()
            shown = None if connection.control else presented
            credential = shown or next(reversed(result.credentials), None)
            failure = connection.failure or result.failure
            attempt = Attempt(
                status=failure.status if failure else Status.OK,
                detail=failure.detail if failure else result.note,
                source=connection.source,
                mechanism=mechanism,
                verb="control" if connection.control else "present" if presented else "obtain",
                credential_id=credential.id if credential else None,
                age_s=round(max(connection.time - shown.issued_at, 0), 3) if shown else None,
                accepted=result.accepted,
                source_port=connection.source_port,
                duration_ms=round(connection.duration_s * 1000, 3),
            )
            to = connection.endpoint
            place = replace(self.place, address=to.address, port=to.port, time=Time(connection.time))
            self._log(Observation(place, attempt))
