"""Deriving a scenario's verdict from its connections. Nothing is `protected` unless the control was linked."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from zerortt.browsers.observer import Observation
from zerortt.browsers.scenarios import ELSEWHERE, HINTED, WITH_SHORT_HINT
from zerortt.units import format_duration

LINKED, PROTECTED, NOT_USED = "linked", "protected", "not used"
INCONCLUSIVE, NOT_APPLICABLE = "inconclusive", "not applicable"

# Clients make up session IDs, and TFO cookies outlast a scenario. These credentials must come from a visit.
_NEVER_INVENTED = ("tls12-ticket", "tls13-psk", "quic-token")

Visits = Sequence[Sequence[Observation]]


class Verdict(NamedTuple):
    word: str
    detail: str | None = None
    linked_s: float | None = None


def origin_of(seen: Observation, earlier: Sequence[Observation]) -> Observation | None:
    """Return the first earlier connection that issued or presented a credential that `seen` presented."""
    return next((each for each in earlier if seen.presented & (each.issued | each.presented)), None)


def judge(scenario: str, mechanism: str, all_visits: Visits, hint_s: float) -> Verdict:
    visits = [[seen for seen in visit if seen.mechanism == mechanism and seen.hello_seen] for visit in all_visits]
    if scenario == "expired-hint" and mechanism not in HINTED:
        return Verdict(NOT_APPLICABLE, "it has no lifetime hint")
    if not any(seen.served for seen in visits[0]) or not all(visits):
        return Verdict(INCONCLUSIVE, "a visit did not get through to its server")
    earlier = [[seen for visit in visits[:at] for seen in visit] for at in range(len(visits))]
    links = [any(origin_of(seen, before) for seen in visit) for visit, before in zip(visits, earlier, strict=True)]
    gaps_s = [0, *(later[0].time - sooner[0].time for sooner, later in pairwise(visits))]
    has_hint = scenario in WITH_SHORT_HINT and mechanism in HINTED
    if _crosses(visits, ELSEWHERE.get(scenario, ())) and links[1]:
        return Verdict(LINKED)
    if mechanism in _NEVER_INVENTED and not all(links[1:3]) and _presents_unknown(visits):
        return Verdict(INCONCLUSIVE, "it showed a credential that no visit was given")
    if not links[1]:
        if has_hint and gaps_s[1] > hint_s - 1:
            return Verdict(INCONCLUSIVE, "the control came too late: raise --hint")
        # A cookie and a TLS 1.2 ticket are issued only to a client that asks.
        if mechanism not in ("tfo", "tls12-ticket") and not any(seen.issued for seen in visits[0]):
            return Verdict(INCONCLUSIVE, "no credential could be issued")
        return Verdict(NOT_USED, "a plain revisit was not linked")
    if scenario == "gap":
        return _longest(links[2:], gaps_s[2:])
    if scenario == "prolongation":
        return _chain(visits, links, gaps_s, hint_s if has_hint else None)
    if scenario == "address" and {seen.client for seen in visits[2]} & {seen.client for seen in earlier[2]}:
        return Verdict(INCONCLUSIVE, "its address did not change")
    if all(links[1:3]):
        return Verdict(LINKED)
    return Verdict(PROTECTED) if all(links[3:]) else Verdict(INCONCLUSIVE, "a plain revisit was not linked afterwards")


def _presents_unknown(visits: Visits) -> bool:
    """Return whether a credential came from no visit, as when the browser connects by itself between two."""
    every = [seen for visit in visits for seen in visit]
    return any(
        seen.presented and not origin_of(seen, every[:at]) for at, seen in enumerate(every) if at >= len(visits[0])
    )


def _crosses(visits: Visits, elsewhere: Sequence[int]) -> bool:
    """Return whether either context presented a credential that only the other had."""
    known: dict[bool, list[Observation]] = {True: [], False: []}
    for at, visit in enumerate(visits):
        own, other = known[at in elsewhere], known[at not in elsewhere]
        if any(origin_of(seen, other) and not origin_of(seen, own) for seen in visit):
            return True
        own += visit
    return False


def _longest(links: Sequence[bool], gaps_s: Sequence[float]) -> Verdict:
    longest_s = max((gap_s for gap_s, linked in zip(gaps_s, links, strict=True) if linked), default=None)
    beyond_s = min((gap_s for gap_s in gaps_s if gap_s > (longest_s or 0)), default=None)
    end = f"not after {format_duration(round(beyond_s))}" if beyond_s else "the longest gap tried"
    if longest_s is None:
        return Verdict(PROTECTED, f"offered at once, but {end}")
    return Verdict(LINKED, f"offered after {format_duration(round(longest_s))}, {end}", round(longest_s, 1))


def _chain(visits: Visits, links: Sequence[bool], gaps_s: Sequence[float], hint_s: float | None) -> Verdict:
    if all(links[1:]):
        words = f"{len(visits)} visits over {format_duration(round(sum(gaps_s)))}"
        return Verdict(
            LINKED, words + f", past a hint of {format_duration(hint_s or 0)}" * bool(hint_s), round(sum(gaps_s), 1)
        )
    broken = links.index(False, 1)
    if hint_s and gaps_s[broken] > hint_s - 1:
        return Verdict(INCONCLUSIVE, "a visit came too late: raise --hint")
    return Verdict(PROTECTED, f"the chain broke after {format_duration(round(sum(gaps_s[: broken + 1])))}")
