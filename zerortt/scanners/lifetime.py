"""Lifetime: how long a credential is really honoured.

Round 1 measures each mechanism's hit rate and obtains the credentials. Round k + 1 presents those for the k-th delay.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace

from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.model import Credential, Failure, Status
from zerortt.scanners import hitrate
from zerortt.scanners.calibration import calibrate
from zerortt.scanners.hitrate import HitRate
from zerortt.scanners.intervals import AGED, FRESH, RENEWED, interval
from zerortt.scanners.job import Work
from zerortt.scanners.options import LifetimeOptions
from zerortt.scanners.probes.base import Cost, ending, pool_seen
from zerortt.scanners.quicsearch import MOST_ENDPOINTS, obtain_anywhere
from zerortt.scanners.study import Desk, Study
from zerortt.scanners.visit import Visit
from zerortt.store.agenda import Agenda, Appointment
from zerortt.store.studytables import Presentation
from zerortt.store.tables import Observation
from zerortt.store.vault import Held

_LEAST_LAST_WINDOW_S = 7 * 86400


@dataclass(frozen=True, slots=True)
class _Obtain:
    options: LifetimeOptions

    async def run(self, visit: Visit) -> None:
        visit.dropped += self.options.mechanisms  # those of an earlier try at this step
        honouring = []
        for name in self.options.mechanisms:
            mechanism = visit.mechanism(name, chosen_cookie=True)
            if isinstance(mechanism, Failure):
                visit.keep(Presentation(**ending(mechanism), mechanism=name, role=FRESH))
            elif await _calibrate(visit, mechanism):
                honouring.append(mechanism)
        last = len(self.options.delays) + 1
        # The shortest delay's credential comes last, so that obtaining the others does not age it.
        spans = [(2, last)] if self.options.method == "replay" else [(n, n) for n in range(last, 1, -1)]
        for first_round, last_round in spans:
            for mechanism in honouring:
                async with visit.alone():
                    outcome = await visit.obtain(mechanism)
                if outcome.credentials:
                    visit.held.append(Held(outcome.credentials[-1], first_round, last_round, AGED))
                else:
                    failure = outcome.failure or Failure(Status.REJECTED, "no credential was issued this time")
                    visit.keep(Presentation(**ending(failure), mechanism=mechanism.name, role=AGED))


async def _calibrate(visit: Visit, mechanism: Mechanism[object]) -> bool:
    """Whether the host honours fresh credentials at all."""
    first = await obtain_anywhere(visit, mechanism)
    found = await calibrate(visit, mechanism, first)
    hits = [outcome for outcome in found.outcomes if outcome.accepted]
    ages = [outcome.age_s or 0 for outcome in hits or found.outcomes]
    row = Presentation(
        **ending(found.failure, note=found.note if first.credentials else "no credential is issued"),
        mechanism=mechanism.name,
        role=FRESH,
        issued=first.issued,
        hint_s=first.credentials[-1].hint_s if first.credentials else None,
        age_s=max(ages) if hits else min(ages, default=None),
        accepted=found.verdict if first.credentials else None,
        presentations=len(found.outcomes),
        acceptances=found.acceptances,
        renewed=any(outcome.credentials for outcome in hits) if hits else None,
        pool_seen=pool_seen(visit, first),
    )
    visit.keep(row)
    return bool(hits)


@dataclass(frozen=True, slots=True)
class _Present:
    held: tuple[Held, ...]
    rates: dict[str, HitRate]
    last_round: int

    async def run(self, visit: Visit) -> None:
        for held in (held for held in self.held if held.role == AGED):
            name, number = held.credential.mechanism, visit.place.round
            verdict, fresh = await self._try(visit, held.credential, AGED)
            child = next((h for h in self.held if h.role == RENEWED and h.credential.mechanism == name), None)
            if verdict is False and child:
                await self._try(visit, child.credential, RENEWED)
            if verdict is False and held.last_round > number:
                visit.dropped.append(name)  # the replayed credential is dead
            elif fresh and number < self.last_round:
                visit.held.append(Held(fresh, number + 1, number + 1, RENEWED))

    async def _try(self, visit: Visit, credential: Credential, role: str) -> tuple[bool | None, Credential | None]:
        """The verdict, and the credential that resuming yielded. Only a miss is ever repeated."""
        visit = _at_issuer(visit, credential)
        mechanism, needed = visit.mechanism(credential.mechanism, chosen_cookie=True), self.rates[credential.mechanism]
        limit, misses = needed.misses_for_refusal, 0
        outcome: Outcome[object] = Outcome(failure=mechanism if isinstance(mechanism, Failure) else None)
        # A single presentation cannot fall into step with anything, and should not wait behind a silent host's.
        visit.urgent = True
        async with visit.alone() if limit != 1 else nullcontext():
            while not isinstance(mechanism, Failure) and misses < (limit or hitrate.MAX_MISSES):
                outcome = await visit.present(mechanism, credential)
                if outcome.accepted is not False:
                    break
                misses += 1
        failure, verdict = outcome.failure if outcome.accepted is None else None, outcome.accepted
        if verdict is False and limit is None:
            failure, verdict = (
                Failure(Status.REJECTED, "too few fresh credentials are honoured to tell a refusal"),
                None,
            )
        row = Presentation(
            **ending(failure, note=outcome.note if verdict is None else None),
            mechanism=credential.mechanism,
            role=role,
            hint_s=credential.hint_s,
            age_s=outcome.age_s,
            accepted=verdict,
            presentations=misses + bool(verdict),
            acceptances=int(bool(verdict)),
            renewed=outcome.issued if verdict else None,
        )
        visit.keep_now(row)
        return verdict, outcome.credentials[-1] if verdict and outcome.credentials else None


def _at_issuer(visit: Visit, credential: Credential) -> Visit:
    """A host's QUIC may live at another address or port than its TCP."""
    issuer = credential.issuer
    there = visit.to(replace(visit.place, address=issuer.address))
    if CATALOGUE[credential.mechanism].over_quic:
        there.quic_endpoint = issuer
    return there


class Lifetime(Study[LifetimeOptions]):
    name = "lifetime"
    model = LifetimeOptions
    result = "lifetimes"
    tables = ("presentations", "lifetimes")

    @property
    def rounds(self) -> int:
        return 1 + len(self.options.delays)

    @property
    def judged(self) -> tuple[str, ...]:
        return ("presentations",)

    @property
    def shortcuts(self) -> tuple[str, ...]:
        return self.options.mechanisms

    def cost(self, targets: int) -> Cost:
        delays, usual, most = len(self.options.delays), 0, 0
        kept = delays if self.options.method == "ladder" else 1
        for entry in (CATALOGUE[name] for name in self.shortcuts):
            usual += hitrate.ENOUGH_HITS + kept + (hitrate.ENOUGH_HITS + delays) * entry.connections_to_present
            presentations = hitrate.MAX_PRESENTATIONS + 2 * delays * hitrate.MAX_MISSES
            most += (hitrate.MAX_PRESENTATIONS + kept) * entry.connections_to_obtain + MOST_ENDPOINTS * entry.over_quic
            most += presentations * entry.connections_to_present
        return Cost(usual, most)

    def is_repeatable(self, round: int) -> bool:
        return round == 1

    def window_s(self, round: int) -> float | None:
        """A delay is missed once the next one is due, since both would then measure the same age.

        The last one is missed too in the end, or a date far ahead would pass for the age of its credential.
        """
        delays = self.options.delays
        if round > len(delays):
            return max(delays[-1], _LEAST_LAST_WINDOW_S)
        return delays[round - 1] - delays[round - 2] if round >= 2 else None

    def check_credentials(self, desk: Desk) -> None:
        if Agenda(desk.store, desk.run.run, desk.run.started).has_later_rounds():
            desk.vault.require()

    def work(self, desk: Desk, appointment: Appointment) -> Work | None:
        if appointment.round == 1:
            return _Obtain(self.options)
        desk.vault.require()
        held = desk.vault.take(appointment.target.id, appointment.round)
        if not any(each.role == AGED for each in held):
            return None  # spent by a process that died before it could store the answer
        seen = desk.store.observations(Presentation, desk.run.run, appointment.target.id)
        rates = {row.mechanism: HitRate(row.acceptances, row.presentations) for _, row in seen if row.role == FRESH}
        return _Present(tuple(held), rates, self.rounds)

    def after(self, desk: Desk, appointment: Appointment) -> Appointment | None:
        target = appointment.target
        if not (held := desk.vault.next(target.id, AGED, after_round=appointment.round)):
            return None
        number, credential = max(held.first_round, appointment.round + 1), held.credential
        due = credential.issued_at + self.options.delays[number - 2]
        return Appointment(replace(target, address=credential.issuer.address), number, due, credential.issuer.name)

    def conclude(self, desk: Desk, appointment: Appointment, *, last: bool) -> None:
        seen, conclusions = desk.store.observations(Presentation, desk.run.run, appointment.target.id), []
        for name in self.shortcuts:
            mine = [(place, row) for place, row in seen if row.mechanism == name]
            cut_short = last and all(place.round < self.rounds for place, _ in mine)
            found = interval([row for _, row in mine], self.options.method, cut_short=cut_short)
            conclusions.append(Observation(seen[0][0], found))
        desk.store.replace("lifetimes", desk.run.run, appointment.target.id, conclusions)
