"""The connections of the sharing study: a host's own credential, and then another host's."""

from dataclasses import dataclass, replace

from zerortt.mechanisms.base import Mechanism, Outcome
from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.mechanisms.tls import TlsFacts
from zerortt.model import Failure, Status
from zerortt.scanners.calibration import count_hits
from zerortt.scanners.candidates import Member, Servers
from zerortt.scanners.probes.base import ending, pool_seen
from zerortt.scanners.probes.handshake import keep_certificate
from zerortt.scanners.quicsearch import obtain_anywhere
from zerortt.scanners.serverpools import HITS_FOR_ONE_SERVER
from zerortt.scanners.trial import OVER_CAP, Plan, Trial, most_presentations, run_trial, was_refused_by_issuer
from zerortt.scanners.visit import Visit
from zerortt.store.studytables import PairTest, Trait
from zerortt.wire.tickets import candidate_key

_WANTS_CERTIFICATE = Failure(Status.BLOCKED, "left out, as it asks for a client certificate")
_NOT_ISSUED = Failure(Status.REJECTED, "no credential was issued this time")


@dataclass(frozen=True, slots=True)
class OwnTest:
    """Finds whether a host honours its own credentials, and notes its traits. `cap` limits the connections."""

    mechanisms: tuple[str, ...]
    tries: int | None
    cap: int | None

    async def run(self, visit: Visit) -> None:
        for name in self.mechanisms:
            mechanism = visit.mechanism(name, chosen_cookie=True)
            if isinstance(mechanism, Failure):
                visit.keep(Trait(**ending(mechanism), mechanism=name))
            else:
                visit.keep(await self._ask(visit, mechanism))

    async def _ask(self, visit: Visit, mechanism: Mechanism[object]) -> Trait:
        before, obtained = len(visit.connections), await obtain_anywhere(visit, mechanism)
        facts = obtained.facts if isinstance(obtained.facts, TlsFacts) else TlsFacts()
        if facts.certificate_requested:
            return Trait(**ending(_WANTS_CERTIFICATE), mechanism=mechanism.name)
        left = self.cap and max(self.cap - (len(visit.connections) - before), 0)
        trial = await run_trial(visit, mechanism, obtained, Plan(self.tries, max_connections=left))
        elsewhere = visit.quic_endpoint if CATALOGUE[mechanism.name].over_quic else None
        return Trait(
            **ending(obtained.failure, trial.failure, note=trial.note),
            mechanism=mechanism.name,
            honours_own=trial.verdict,
            presentations=len(trial.outcomes),
            acceptances=trial.acceptances,
            key_prefix=candidate_key(obtained.credentials[-1].token) if obtained.credentials else None,
            certificate=keep_certificate(visit, facts.chain[0]) if facts.chain else None,
            pool_seen=pool_seen(visit, obtained),
            quic_address=elsewhere.address if elsewhere else None,
            quic_port=elsewhere.port if elsewhere else None,
            quic_name=elsewhere.via if elsewhere else None,
        )


@dataclass(frozen=True, slots=True)
class CrossTest:
    """Shows `a`'s credential to `b`, and then the reverse. The step's own host is `a`.

    Every credential is obtained for the one test, as it may be single-use. `allowances` are the connections that the
    presentations to `a` and to `b` may take.
    """

    mechanism: str
    a: Member
    b: Member
    allowances: tuple[int | None, int | None]
    tries: int | None
    reason: str

    async def run(self, visit: Visit) -> None:
        at_a, at_b = _visit_of(visit, self.a), _visit_of(visit, self.b)
        for issuer, host, member, allowance in (
            (at_a, at_b, self.b, self.allowances[1]),
            (at_b, at_a, self.a, self.allowances[0]),
        ):
            row = await self._one_way(issuer, host, member, allowance)
            host.keep(row)
            # Sharing is mutual, so one refusal settles a candidate. Only --exhaustive pays for the other direction.
            if not row.accepted and self.reason != "exhaustive":
                return

    async def _one_way(self, issuer: Visit, host: Visit, member: Member, allowance: int | None) -> PairTest:
        mechanism = issuer.mechanism(self.mechanism, chosen_cookie=True)
        obtained = Outcome(failure=mechanism) if isinstance(mechanism, Failure) else await issuer.obtain(mechanism)
        before = len(host.connections)
        own: Trial[object] = Trial()
        if isinstance(mechanism, Failure) or not obtained.credentials:
            trial = replace(own, failure=obtained.failure or _NOT_ISSUED)
        else:
            plan = Plan(self.tries, foreign=True, at_pool=True, max_connections=allowance)
            trial, own = await _present(host, member, mechanism, obtained, plan)
        return PairTest(
            **ending(trial.failure, note=trial.note),
            mechanism=self.mechanism,
            issuer=issuer.place.host,
            issuer_port=issuer.place.port,
            issuer_target=issuer.place.target,
            accepted=trial.verdict,
            presentations=len(trial.outcomes),
            reason=self.reason,
            own_presentations=len(own.outcomes),
            own_acceptances=own.acceptances,
            connections=len(host.connections) - before,
        )


def _visit_of(visit: Visit, member: Member) -> Visit:
    there = visit.to(member.place)
    there.quic_endpoint = member.quic_endpoint
    return there


async def _present(
    host: Visit, member: Member, mechanism: Mechanism[object], obtained: Outcome[object], plan: Plan
) -> tuple[Trial[object], Trial[object]]:
    """The verdict on another host's credential, and the presentations of the host's own that back it.

    One refusal is enough from a server that has the credential's key, and from a host shown to be one server.
    """
    if plan.tries or member.servers.is_pool:
        return await run_trial(host, mechanism, obtained, plan), Trial()
    before, wanted = len(host.connections), HITS_FOR_ONE_SERVER - member.servers.hits
    first = await run_trial(host, mechanism, obtained, replace(plan, tries=1))
    if first.verdict is not False or wanted <= 0 or was_refused_by_issuer(obtained.credentials[-1], first.outcomes[0]):
        return first, Trial()

    def left() -> int | None:
        return None if plan.max_connections is None else plan.max_connections - (len(host.connections) - before)

    if (spare := left()) is not None and spare < _cost_of_hits(mechanism.name, wanted):
        return Trial(outcomes=first.outcomes, failure=OVER_CAP), Trial()
    own = await count_hits(host, mechanism, wanted)
    if own.verdict:
        return first, own
    rest = await run_trial(host, mechanism, obtained, replace(plan, max_connections=left()))
    return replace(rest, outcomes=first.outcomes + rest.outcomes), own


def most_connections(mechanism: str, tries: int | None, servers: Servers) -> int:
    """What one test can cost the host that is shown the credential. Only an acceptance may need a control."""
    one = CATALOGUE[mechanism].connections_to_present
    series = most_presentations(tries) + one - 1
    if tries or servers.is_pool:
        return series
    wanted = HITS_FOR_ONE_SERVER - servers.hits
    return 1 + _cost_of_hits(mechanism, wanted) + series if wanted > 0 else one


def _cost_of_hits(mechanism: str, hits: int) -> int:
    entry = CATALOGUE[mechanism]
    return entry.connections_to_obtain + hits * entry.connections_to_present
