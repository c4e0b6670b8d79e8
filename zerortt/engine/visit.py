"""One step's dealings with one endpoint: the two verbs, with every connection written down."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

from zerortt.engine.context import Context
from zerortt.errors import InputError
from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.mechanisms.serverpools import PoolEvidence
from zerortt.model import Cause, Credential, Endpoint, Failure, Service, Status
from zerortt.net import clock, runclock
from zerortt.net.dialer import Connection, Dialer
from zerortt.store.probetables import Attempt
from zerortt.store.schema import PackedRow, Place
from zerortt.store.tables import packed
from zerortt.store.vault import StoredCredential

F = TypeVar("F")

TOO_BUSY = Failure(Status.LOCAL_ERROR, "this machine was too busy to time the answer", Cause.TOO_BUSY)

_log = logging.getLogger(__name__)
_NOTHING: Outcome[Any] = Outcome()
_STALL_S = 0.25
_PAUSES_AFTER_RESET_S = (1.1, 2.2)  # rate limits count by the second
_QUICK_REPEATS = (0.1,) * 5  # at a listener that works, since one server of its pool may be dead


def as_our_fault(error: Exception) -> Failure:
    """A bug that one odd host brings out must not end a million-host run. An unreadable opt-out must."""
    if isinstance(error, InputError):
        raise error
    _log.debug("a step failed", exc_info=error)
    return Failure(Status.LOCAL_ERROR, f"a bug in zerortt: {error!r}")


class Visit:
    """`log` takes attempts as they happen. `rows` are stored together when the step is done.

    `held` credentials go to the vault, after those of the `dropped` mechanisms have left it.
    `failure` says why the target has no address that may be contacted. `history` holds every outcome so far;
    those at this endpoint begin at `first_own`, and `first_outcomes` has the first of each mechanism. The step's rows
    take the place of this round's `replaced` ones, named by table and key, and it may ask for a `second_pass`.
    `quic_endpoint` is set where the host serves QUIC at another address or port. An `urgent` visit does not wait for
    other names' series of connections.
    """

    def __init__(
        self, context: Context, place: Place, log: Callable[[PackedRow], None], failure: Failure | None = None
    ) -> None:
        self.context = context
        self.place = place
        self.failure = failure
        self.rows: list[PackedRow] = []
        self.replaced: list[tuple[str, tuple[object, ...]]] = []
        self.second_pass = False
        self.connections: list[Connection] = []
        self.history: list[Outcome[object]] = []
        self.held: list[StoredCredential] = []
        self.dropped: list[str] = []
        self.first_own = 0
        self.first_outcomes: dict[str, Outcome[object]] = {}
        self.quic_endpoint: Endpoint | None = None
        self.urgent = False
        self.kept_tickets: set[str] = set()
        self._gave_up_at: set[tuple[str | None, int]] = set()
        self._pools: dict[tuple[str | None, int], PoolEvidence] = defaultdict(PoolEvidence)
        self._alone_at: set[tuple[str | None, int]] = set()
        self._service = Service.WEB
        self._log = log

    @property
    def endpoint(self) -> Endpoint:
        assert self.place.address
        assert not self.failure
        return Endpoint(self.place.name, self.place.address, self.place.port, self._service)

    @property
    def pool(self) -> PoolEvidence:
        return self._pools[self._listener]

    @property
    def _listener(self) -> tuple[str | None, int]:
        return self.place.address, self.place.port

    def endpoint_for(self, mechanism: str) -> Endpoint:
        return self.quic_endpoint if self.quic_endpoint and CATALOGUE[mechanism].over_quic else self.endpoint

    def at(self, port: int, service: Service) -> "Visit":
        """The same visit, at another of the host's services."""
        other = copy(self)
        other.place, other._service, other.first_own = replace(self.place, port=port), service, len(self.history)
        other.first_outcomes, other.quic_endpoint = {}, None
        return other

    def to(self, place: Place) -> "Visit":
        """The same step, at another host."""
        other = copy(self)
        other.place, other.quic_endpoint = replace(place, vantage=self.place.vantage), None
        return other

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Keep other names' connections away from this listener meanwhile.

        Interleaved, they fall into step with a pool whose servers take turns, and each always meets the same one.
        """
        if self._listener in self._alone_at:
            yield
            return
        async with self.context.network.semaphores.enter(("series", *self._listener), 1):
            self._alone_at.add(self._listener)
            try:
                yield
            finally:
                self._alone_at.remove(self._listener)

    def mechanism(self, name: str, *, chosen_cookie: bool = False) -> Mechanism[object] | Failure:
        """Or why it cannot be tried here."""
        return self.failure or self.context.mechanism(name, chosen_cookie=chosen_cookie)

    def keep(self, row: object, started: float | None = None) -> None:
        self.rows.append(packed(row, self.place, started or runclock.now()))

    def keep_now(self, row: object) -> None:
        """For what a repeat of the step could not observe again, so that an interrupt does not lose it."""
        self._log(packed(row, self.place, runclock.now()))

    async def obtain(self, mechanism: Mechanism[F], purpose: str = "obtain") -> Outcome[F]:
        endpoint = self.endpoint_for(mechanism.name)
        return await self._despite_rate_limit(
            mechanism.name, purpose, lambda dialer: mechanism.obtain(dialer, endpoint)
        )

    async def present(self, mechanism: Mechanism[F], credential: Credential, source: str | None = None) -> Outcome[F]:
        """A `source` is a change of address on purpose."""

        async def verb(dialer: Dialer) -> Outcome[F]:
            outcome = await mechanism.present(dialer, self.endpoint_for(mechanism.name), credential)
            moved = dialer.source != credential.source and not source
            if CATALOGUE[mechanism.name].address_bound and outcome.accepted is False and moved:
                raise Failure(Status.LOCAL_ERROR, "our address changed since the credential was issued")
            return outcome

        return await self._despite_rate_limit(mechanism.name, "present", verb, credential, source)

    async def _despite_rate_limit(
        self,
        mechanism: str,
        purpose: str,
        verb: Callable[[Dialer], Awaitable[Outcome[F]]],
        presented: Credential | None = None,
        source: str | None = None,
    ) -> Outcome[F]:
        """Repeat a verb that was cut off as by a rate limit. If that helps, the address is slowed down for everyone."""
        was_cut_off, works = False, any(c.heard and c.endpoint == self.endpoint for c in self.connections)
        quick = _QUICK_REPEATS if works and self._listener not in self._gave_up_at else ()
        for pause_s in (*_PAUSES_AFTER_RESET_S, *quick, None):
            if not (self.urgent or self._alone_at):
                async with self.alone():  # Only to wait for the end of another name's series.
                    pass
            outcome = await self.call(mechanism, purpose, verb, presented, source)
            if pause_s is None or not self._looks_rate_limited(mechanism, outcome):
                break
            was_cut_off = True
            await asyncio.sleep(pause_s)
        if was_cut_off and not outcome.failure:
            self.context.network.pacer.slow_down(self.endpoint.address)
        elif was_cut_off:
            self._gave_up_at.add(self._listener)
        if self.first_outcomes[mechanism].failure and was_cut_off:
            self.first_outcomes[mechanism] = outcome
        if outcome.credentials:
            self.pool.note(outcome.credentials)
        return outcome

    def _looks_rate_limited(self, mechanism: str, outcome: Outcome[F]) -> bool:
        """A reset before any verdict, or a closed port that was open a moment ago."""
        if not outcome.failure or outcome.supported or outcome.accepted is not None or CATALOGUE[mechanism].over_quic:
            return False
        was_open = self._listener in self.context.network.open_ports
        return outcome.failure.status == Status.RESET or (outcome.failure.status == Status.REFUSED and was_open)

    async def call(
        self,
        mechanism: str,
        purpose: str,
        work: Callable[[Dialer], Awaitable[Outcome[F]]],
        presented: Credential | None = None,
        source: str | None = None,
    ) -> Outcome[F]:
        """Run anything that dials. A failure comes back in the outcome."""
        dialer = Dialer(self.context.network, source)
        outcome: Outcome[F] = _NOTHING
        began = clock.lost_s()
        try:
            outcome = await work(dialer)
        except Failure as failure:
            # A late answer that is not a timeout of any one connection may be late through our own stall.
            if (
                failure.status == Status.TIMEOUT
                and clock.lost_s() - began > _STALL_S
                and not any(c.failure for c in dialer.connections)
            ):
                outcome = Outcome(failure=TOO_BUSY)
            else:
                outcome = Outcome(failure=failure)
        except Exception as error:
            outcome = Outcome(failure=as_our_fault(error))
        finally:
            self._log_attempts(dialer, mechanism, purpose, outcome, presented)
        if presented and (sent := next((c for c in reversed(dialer.connections) if not c.control), None)):
            outcome = replace(outcome, age_s=round(max(sent.began - presented.issued_at, 0), 3))
        self.history.append(outcome)
        self.connections += dialer.connections
        for connection in (connection for connection in dialer.connections if connection.tcp_answered):
            self.context.network.note_open(connection.endpoint)
        self.first_outcomes.setdefault(mechanism, outcome)
        return outcome

    def _log_attempts(
        self, dialer: Dialer, mechanism: str, purpose: str, outcome: Outcome[F], presented: Credential | None
    ) -> None:
        decisive = next((c for c in reversed(dialer.connections) if not c.control), None)
        for connection in dialer.connections:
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
                age_s=round(max(connection.began - shown.issued_at, 0), 3) if shown else None,
                accepted=result.accepted,
                source_port=connection.source_port,
                duration_ms=round(connection.duration_s * 1000, 3),
                via=connection.endpoint.via,
            )
            to = connection.endpoint
            is_here = (to.address, to.port) == (self.place.address, self.place.port)
            place = self.place if is_here else replace(self.place, address=to.address, port=to.port)
            self._log(packed(attempt, place, connection.time))
