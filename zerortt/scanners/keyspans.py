"""From one host's tickets over many rounds to the time that each key was in use."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Final

from zerortt.scanners.intervals import AGED, FRESH
from zerortt.store.probetables import Ticket
from zerortt.store.schema import Place
from zerortt.store.studytables import KeySpan, LifetimeInterval, Presentation
from zerortt.wire.tickets import Layout, Sample, changing_short_names, infer_key_name, name_by_sample

_WHY_NO_NAME = {
    Layout.HANDLE: "the tickets are handles into a cache, and have no key",
    Layout.HEADER: "the tickets open with a constant header, which says nothing of the key",
    Layout.NO_COMMON_NAME: "the tickets carry no key name",
    None: "too few tickets to tell whether they carry a key name",
}
_BYTE_ORDERS: Final = ("big", "little")
_CLOCK_ERROR_S = 8 * 86400  # the time may be that of expiry, up to seven days ahead
_OUTLIVED = "the tickets open alike while older ones are refused within their hint: a header, or a short lifetime"


def key_spans(
    mechanism: str,
    tickets: Sequence[tuple[Place, Ticket]],
    presentations: Sequence[tuple[Place, Presentation]],
    lifetime: LifetimeInterval | None,
) -> list[KeySpan]:
    """A row for each key, or one row that says why there is none."""
    older = [row for _, row in presentations if row.role == AGED]
    blank = KeySpan(
        mechanism=mechanism,
        honoured_s=max((row.age_s or 0 for row in older if row.accepted), default=None),
        lifetime_accepted_s=lifetime.accepted_s if lifetime else None,
        lifetime_refused_s=lifetime.refused_s if lifetime else None,
    )
    if not tickets:
        looks = [row for _, row in presentations if row.role == FRESH]
        if any(row.issued is False for row in looks):
            return [replace(blank, detail="no ticket is issued")]
        return [replace(blank, status=looks[-1].status, detail=looks[-1].detail)]
    samples = [Sample(place.round * 1000 + row.connection, row.length, row.prefix) for place, row in tickets]
    name_of = name_by_sample(samples) or _unless_clock(changing_short_names(samples), tickets[0][0].time)
    named = [(place, name_of[sample]) for (place, _), sample in zip(tickets, samples, strict=True) if sample in name_of]
    sightings: dict[bytes, list[Place]] = {}
    for place, name in named:
        sightings.setdefault(name, []).append(place)
    if not sightings:
        layout, _ = infer_key_name(samples[-24:])
        layout = Layout.HEADER if layout == Layout.KEY_NAME else layout
        return [replace(blank, ticket_layout=layout, detail=_WHY_NO_NAME[layout])]
    refused, honoured = (sum(row.accepted is verdict for row in older) for verdict in (False, True))
    # One refusal among acceptances is a restart or a new certificate, and does not speak against the key.
    if len(sightings) == 1 and (refused > 1 or refused > honoured):
        return [replace(blank, ticket_layout=Layout.HEADER, detail=_OUTLIVED)]
    rounds = sorted({place.round for place, _ in tickets})
    # In a pool, a key may just not have come up, so only a host with one key at a time bounds its use.
    one_at_a_time = len(list(groupby(name for _, name in named))) == len(sightings)
    spans, server_of = [], _servers(sightings.values())
    for name, places in sightings.items():
        first, last = min(place.time for place in places), max(place.time for place in places)
        others = [[place.time for place in other] for key, other in sightings.items() if key != name]
        alongside = sum(min(times) < last and max(times) > first for times in others)
        # Another key at an address that never shared one with these may be another server's, and no rotation.
        here = [at.time for seen in sightings.values() for at in seen if at.address in server_of[places[0].address]]
        before = max((time for time in here if time < first), default=None)
        after = min((time for time in here if time > last), default=None)
        seen_in = {place.round for place in places}
        span = replace(
            blank,
            key_name=name,
            first_seen=first,
            last_seen=last,
            ticket_layout=Layout.KEY_NAME,
            in_use_s=round(last - first, 3),
            at_most_s=round(after - before, 3) if one_at_a_time and after and before else None,
            rounds_seen=len(seen_in),
            since_first_round=rounds[0] in seen_in,
            until_last_round=rounds[-1] in seen_in,
            alongside=alongside,
        )
        spans.append(span)
    return sorted(spans, key=lambda span: span.first_seen or 0)


def _unless_clock(names: dict[Sample, bytes], began: float) -> dict[Sample, bytes]:
    """Tickets that open with the time of day change their start too, under one key."""
    times = (int.from_bytes(name, order) for name in names.values() for order in _BYTE_ORDERS)
    return {} if any(abs(time - began) < _CLOCK_ERROR_S for time in times) else names


def _servers(sightings: Iterable[Sequence[Place]]) -> dict[str | None, set[str | None]]:
    """For each address, those that common keys tie it to."""
    tied: dict[str | None, set[str | None]] = {}
    for places in sightings:
        joined = {address for place in places for address in tied.get(place.address, {place.address})}
        tied |= dict.fromkeys(joined, joined)
    return tied
