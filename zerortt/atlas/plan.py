"""Planning a campaign: its probes, its measurements and their cost."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import product
from typing import Annotated as Doc
from typing import Any

from zerortt.atlas.settings import PACKETS, AtlasSettings
from zerortt.errors import InputError
from zerortt.model import family_of
from zerortt.net.atlasapi import AtlasApi
from zerortt.readers.jsontext import as_list, dig
from zerortt.store.atlastables import AtlasMeasurement, AtlasProbe, ResolverRtt

WHOAMI, RESOLVER, SERVER, PRIME, CACHED = "whoami", "resolver", "server", "prime", "cached"

_log = logging.getLogger(__name__)
_CONNECTED = 1


@dataclass(frozen=True, slots=True)
class Stage:
    stage: Doc[str, "Its name, or `total`."]
    what: Doc[str, "What the probes do."]
    probes: Doc[int, "How many take part at most."]
    measurements: Doc[int, "If all probes report, and share one resolver that answers pings."]
    measurements_at_most: Doc[int, "If each has resolvers of its own, and none answers pings."]
    credits: Doc[int, "In the first case."]
    credits_at_most: Doc[int, "In the second."]


async def select_probes(api: AtlasApi, settings: AtlasSettings) -> list[AtlasProbe]:
    """Select probes by a seeded hash of their IDs, so that a probe coming or going changes at most one other choice."""
    found = {}
    for country, asn in product(settings.countries or [None], settings.asns or [None]):
        filters = {"country_code": country, "asn_v4": asn, "tags": ",".join(settings.tags), "status": _CONNECTED}
        async for probe in api.listing("/api/v2/probes/", **{key: value for key, value in filters.items() if value}):
            tags = {dig(tag, "slug") for tag in as_list(probe.get("tags"))}
            if tags >= set(settings.tags) and country in (None, probe.get("country_code")):
                ipv6 = bool(probe.get("asn_v6") or probe.get("address_v6"))
                found[probe["id"]] = AtlasProbe(
                    run=0, probe_id=probe["id"], country=probe.get("country_code"), asn=probe.get("asn_v4"), ipv6=ipv6
                )
    if not found:
        raise InputError("no connected probe has those countries, asns and tags: widen the selection")
    if len(found) < settings.count:
        _log.warning("only %s connected probes fit, not %s", f"{len(found):,}", f"{settings.count:,}")
    drawn = sorted(found, key=lambda number: blake2b(f"{settings.seed} {number}".encode()).digest())
    return [found[number] for number in sorted(drawn[: settings.count])]


def forecast(settings: AtlasSettings, probes: int) -> list[Stage]:
    def stage(name: str, what: str, least: int, most: int) -> Stage:
        price, chunks = settings.price(ping=is_ping(name)), math.ceil(probes / _probes_per_measurement(settings, name))
        at_most = most * (probes if name == RESOLVER else chunks)
        return Stage(name, what, probes, least * chunks, at_most, least * probes * price, most * probes * price)

    whoami = f"a name under {settings.zone}" if settings.zone else settings.whoami
    stages = [
        stage(WHOAMI, f"ask their resolvers for {whoami}", 1, 1),
        stage(RESOLVER, "ping each resolver's outward address", 1, settings.resolvers_per_probe),
        *([stage(SERVER, f"ping {settings.server}", 1, 1)] if settings.server else []),
        stage(PRIME, "where that gets no echo, fill the cache", 0, 1),
        stage(CACHED, "and time the same query again", 0, 1),
    ]
    sums = (sum(getattr(each, name) for each in stages) for name in Stage.__slots__[3:])
    return [*stages, Stage("total", "", probes, *sums)]


def outward_addresses(answers: Sequence[ResolverRtt], settings: AtlasSettings) -> dict[str, list[int]]:
    """Group probes by their resolvers' outward addresses, which the whoami answers show."""
    by_probe: dict[int, dict[str, None]] = defaultdict(dict)
    for answer in answers:
        if answer.outward and len(by_probe[answer.probe_id]) < settings.resolvers_per_probe:
            by_probe[answer.probe_id][answer.outward] = None
    grouped = defaultdict(list)
    for probe, addresses in by_probe.items():
        for address in addresses:
            grouped[address].append(probe)
    return dict(sorted(grouped.items()))


def measurements(
    settings: AtlasSettings, run: int, nonce: str, stage: str, target: str | None, probes: Sequence[int]
) -> Iterator[AtlasMeasurement]:
    """Split a stage's probes into measurements. For a DNS stage, `target` is None and follows from the settings."""
    if target is None and settings.zone:
        target = f"{'whoami' if stage == WHOAMI else 'cached'}-{nonce}.{settings.zone}"
    target = target or (stage == WHOAMI and settings.whoami) or settings.cached_name
    size = _probes_per_measurement(settings, stage)
    for first in range(0, len(probes), size):
        some = tuple(map(str, probes[first : first + size]))
        yield AtlasMeasurement(
            run=run,
            description=f"{settings.label}{nonce} {stage} {f'{target} ' * is_ping(stage)}probes {some[0]}-{some[-1]}.",
            stage=stage,
            target=target,
            probes=some,
            credits=len(some) * settings.price(ping=is_ping(stage)),
        )


def replanned(measurement: AtlasMeasurement, settings: AtlasSettings, nonce: str) -> Iterator[AtlasMeasurement]:
    """Plan a measurement again under the current limits and prices."""
    probes = list(map(int, measurement.probes))
    return measurements(settings, measurement.run, nonce, measurement.stage, measurement.target, probes)


def price_of(measurement: AtlasMeasurement, settings: AtlasSettings) -> int:
    return len(measurement.probes) * settings.price(ping=is_ping(measurement.stage))


def definition(measurement: AtlasMeasurement, settings: AtlasSettings) -> dict[str, Any]:
    common = {"description": measurement.description, "is_oneoff": True}
    if is_ping(measurement.stage):
        target = measurement.target
        return {**common, "type": "ping", "af": family_of(target), "target": target, "packets": PACKETS}
    return {
        **common,
        "type": "dns",
        "af": 4,
        "use_probe_resolver": True,
        "protocol": "UDP",
        "query_class": "IN",
        # A TXT record can hold the asker's address of either family.
        "query_type": "TXT" if settings.zone else settings.whoami_type if measurement.stage == WHOAMI else "A",
        "query_argument": measurement.target,
        "prepend_probe_id": bool(settings.zone) and measurement.stage == WHOAMI,
        "set_rd_bit": True,
        "include_abuf": True,
    }


def is_ping(stage: str) -> bool:
    return stage in (RESOLVER, SERVER)


def _probes_per_measurement(settings: AtlasSettings, stage: str) -> int:
    affordable = settings.credits_per_day // settings.price(ping=is_ping(stage))
    return min(settings.probes_per_measurement, settings.results_per_day, affordable)
