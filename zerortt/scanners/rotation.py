"""Rotation: how long one ticket key stays in use, from the key names in tickets collected round after round."""

import logging
from dataclasses import dataclass, replace

from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.model import Credential, Failure
from zerortt.net import runclock
from zerortt.scanners.calibration import count_hits
from zerortt.scanners.intervals import AGED, FRESH
from zerortt.scanners.job import Work
from zerortt.scanners.keyspans import key_spans
from zerortt.scanners.options import RotationOptions
from zerortt.scanners.probes.base import Cost, ending, pool_seen
from zerortt.scanners.probes.handshake import keep_tickets, samples_of
from zerortt.scanners.quicsearch import MOST_ENDPOINTS, obtain_anywhere
from zerortt.scanners.serverpools import HITS_FOR_ONE_SERVER
from zerortt.scanners.study import MISSED, Desk, PeriodicStudy, never_met
from zerortt.scanners.trial import Plan, Trial, most_presentations, run_trial
from zerortt.scanners.visit import Visit
from zerortt.store import lapses
from zerortt.store.agenda import Appointment
from zerortt.store.probetables import Ticket
from zerortt.store.studytables import KeySpan, LifetimeInterval, Presentation
from zerortt.store.tables import Observation
from zerortt.store.vault import Held
from zerortt.wire.tickets import all_named

MIN_SAMPLES, MAX_SAMPLES = 2, 12

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Collect:
    mechanisms: tuple[str, ...]
    older: tuple[Credential, ...]
    hold: bool

    async def run(self, visit: Visit) -> None:
        for name in self.mechanisms:
            mechanism = visit.mechanism(name, chosen_cookie=True)
            if isinstance(mechanism, Failure):
                visit.keep(Presentation(**ending(mechanism), mechanism=name, role=FRESH))
                continue
            first = latest = await obtain_anywhere(visit, mechanism)
            taken = 1
            # A name needs two witnesses, and a pool shows its keys one connection at a time.
            while latest.credentials and taken < MAX_SAMPLES:
                if taken >= MIN_SAMPLES and all_named(samples_of(visit, [name])):
                    break
                latest, taken = await visit.obtain(mechanism), taken + 1
            keep_tickets(visit, [name])
            row = Presentation(**ending(first.failure), mechanism=name, role=FRESH, issued=first.issued)
            visit.keep(replace(row, pool_seen=pool_seen(visit, first)))
            if older := next((credential for credential in self.older if credential.mechanism == name), None):
                await _present_older(visit, mechanism, older)
            if self.hold and latest.credentials:
                visit.held.append(Held(latest.credentials[-1], visit.place.round + 1, visit.place.round + 1, AGED))


async def _present_older(visit: Visit, mechanism: Mechanism[object], older: Credential) -> None:
    """A refusal tells of the key only within the hint, at the issuer, and where it is not a pool's chance."""
    hint_s = older.hint_s or (0 if CATALOGUE[mechanism.name].zero_hint_discards else None)
    near_its_end = hint_s is not None and runclock.now() - older.issued_at > 0.9 * hint_s - 1
    if near_its_end or older.issuer.address != visit.endpoint_for(mechanism.name).address:
        return
    at_pool = visit.pool.seen
    trial = await run_trial(visit, mechanism, Outcome(credentials=(older,)), Plan(None if at_pool else 1, foreign=True))
    verdict = trial.verdict
    if verdict is False:
        control = count_hits(visit, mechanism, HITS_FOR_ONE_SERVER) if not at_pool else _honours_fresh(visit, mechanism)
        verdict = False if (await control).verdict else None
    row = Presentation(
        **ending(trial.failure, note=trial.note),
        mechanism=mechanism.name,
        role=AGED,
        hint_s=older.hint_s,
        age_s=trial.outcomes[-1].age_s if trial.outcomes else None,
        accepted=verdict,
        presentations=len(trial.outcomes),
        acceptances=trial.acceptances,
    )
    visit.keep(row)


async def _honours_fresh(visit: Visit, mechanism: Mechanism[object]) -> Trial[object]:
    return await run_trial(visit, mechanism, await visit.obtain(mechanism), Plan())


class Rotation(PeriodicStudy[RotationOptions]):
    name = "rotation"
    model = RotationOptions
    result = "keys"
    tables = ("tickets", "presentations", "keys")

    @property
    def judged(self) -> tuple[str, ...]:
        return ("presentations",)

    @property
    def shortcuts(self) -> tuple[str, ...]:
        return self.options.mechanisms

    def cost(self, targets: int) -> Cost:
        each = self.rounds * len(self.shortcuts)
        return Cost(each * (MIN_SAMPLES + 1), each * (MAX_SAMPLES + MOST_ENDPOINTS + 2 + 2 * most_presentations(None)))

    def check_credentials(self, desk: Desk) -> None:
        """Key names need none, so a missing file costs less than the rounds that waiting for it would."""
        if self.rounds > 1 and desk.store.has_rows("tickets", desk.run.run) and not desk.vault.knows_run():
            _log.warning("%s lacks the last round's tickets, so the next round presents none", desk.vault.path)

    def work(self, desk: Desk, appointment: Appointment) -> Work:
        older = tuple(held.credential for held in desk.vault.take(appointment.target.id, appointment.round))
        return _Collect(self.shortcuts, older, hold=appointment.round < self.rounds)

    def conclude(self, desk: Desk, appointment: Appointment, *, last: bool) -> None:
        store, run, target = desk.store, desk.run.run, appointment.target.id
        left_out = lapses.wrongly_dated(store, run)
        tickets = [seen for seen in store.observations(Ticket, run, target) if seen[0].round not in left_out]
        presentations = [
            seen for seen in store.observations(Presentation, run, target) if seen[0].round not in left_out
        ]
        if not presentations:
            blanks = (KeySpan(**ending(MISSED), mechanism=name) for name in self.shortcuts)
            store.replace("keys", run, target, [Observation(never_met(desk, appointment), row) for row in blanks])
            return
        place = presentations[0][0]
        lifetimes = store.observations_of_host(LifetimeInterval, place)
        conclusions = [
            Observation(place, row)
            for name in self.shortcuts
            for row in key_spans(
                name,
                [seen for seen in tickets if seen[1].mechanism == name],
                [seen for seen in presentations if seen[1].mechanism == name],
                next((row for _, row in reversed(lifetimes) if row.mechanism == name and row.accepted_s), None),
            )
        ]
        store.replace("keys", run, target, conclusions)
