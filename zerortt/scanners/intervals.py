"""From one mechanism's presentations at one host to the interval that holds its lifetime."""

from collections.abc import Sequence
from dataclasses import replace

from zerortt.model import Status
from zerortt.scanners.hitrate import HitRate
from zerortt.store.studytables import LifetimeInterval, Presentation

FRESH, AGED, RENEWED = "fresh", "aged", "renewed"


def interval(presentations: Sequence[Presentation], method: str, *, cut_short: bool = False) -> LifetimeInterval:
    """`cut_short` says that the study is over and never tried the longest delay."""
    fresh = next(row for row in presentations if row.role == FRESH)
    own = [row for row in presentations if row.role != RENEWED and row.age_s is not None]
    accepted_s = max((row.age_s or 0 for row in own if row.accepted), default=None)
    refusals = (row.age_s or 0 for row in own if row.accepted is False)
    refused_s = min((age for age in refusals if accepted_s is None or age > accepted_s), default=None)
    row = LifetimeInterval(
        status=fresh.status,
        detail=fresh.detail,
        mechanism=fresh.mechanism,
        hint_s=fresh.hint_s,
        accepted_s=accepted_s,
        refused_s=refused_s,
        issued=fresh.issued,
        method=method,
        hit_rate=round(fresh.acceptances / fresh.presentations, 3) if fresh.presentations else None,
        misses_for_refusal=HitRate(fresh.acceptances, fresh.presentations).misses_for_refusal,
    )
    if accepted_s is None:
        return row
    # Some servers renew only what an earlier key has sealed.
    renews = any(each.renewed for each in presentations) or fresh.renewed
    row = replace(row, renews=renews, prolongs=_prolongs(presentations, accepted_s, refused_s))
    latest = [each for each in presentations if each.role == AGED][-1:]
    # An open end must not pass for "honoured to the last" when the last presentation only failed.
    if refused_s is None and latest and latest[0].status != Status.OK:
        return replace(row, status=latest[0].status, detail=latest[0].detail)
    if refused_s is None and cut_short:
        return replace(row, status=Status.LOCAL_ERROR, detail="the longest delay was missed")
    return row


def _prolongs(presentations: Sequence[Presentation], accepted_s: float, refused_s: float | None) -> bool | None:
    """A renewed credential is tried when its elder is refused. Its own refusal counts only at an age known to work."""
    if not any(row.renewed is not False for row in presentations if row.accepted):
        return False
    # Before the last acceptance, an elder's refusal was a miss after all.
    last = max((at for at, row in enumerate(presentations) if row.role == AGED and row.accepted), default=-1)
    children = [row for row in presentations[last + 1 :] if row.role == RENEWED and refused_s is not None]
    if any(row.accepted for row in children):
        return True
    return False if any(row.accepted is False and (row.age_s or 0) <= accepted_s for row in children) else None
