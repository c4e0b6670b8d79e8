"""What a study would cost, worked out without sending anything."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Annotated as Doc

from zerortt.engine.executor import MAX_ADDRESSES
from zerortt.engine.study import AnyStudy
from zerortt.engine.targets import targets_of
from zerortt.ingest.selection import Selection
from zerortt.options.base import PeriodicOptions
from zerortt.units import format_duration

_AT_DEAD_ADDRESS = 40  # connections to an address that takes them and says nothing, before the next one is tried


@dataclass(frozen=True, slots=True)
class Estimate:
    targets: Doc[int, "Hosts times address families."]
    connections: Doc[int, "If every host answers and honours what it issues."]
    connections_at_most: Doc[int, "If every host refuses every presentation, and every name has eight addresses."]
    queries: Doc[int, "DNS queries, without retries."]
    duration_s: Doc[float, "What the rates allow, without waiting for rounds. Names that share an address take longer."]
    connections_per_host_at_most: Doc[int, "The worst load on one target, over all its addresses."]


def estimate_of(study: AnyStudy, selection: Selection) -> Estimate:
    options = study.options
    addresses = Counter(target.address for target in targets_of(selection, options.ip, options.shard))
    targets, names = addresses.total(), addresses.pop(None, 0)
    families = 2 if options.ip == "both" else 1
    peers = [min(families * count, targets) for count in selection.peers] or [targets]
    usual, most, lookups = study.cost(math.ceil(sum(peers) / len(peers)))
    resolutions = study.rounds if isinstance(options, PeriodicOptions) else 1
    queries = names * (lookups + resolutions * (2 if options.www else 1))
    loads = (
        (targets * usual, options.rate),
        (queries, options.dns_rate),
        (max(addresses.values(), default=1) * usual, options.per_address / options.shards),
    )
    duration_s = max((count / rate for count, rate in loads if rate), default=0)
    at_dead = (MAX_ADDRESSES - 1) * _AT_DEAD_ADDRESS * study.rounds
    at_most, per_host = most * targets + names * at_dead, study.cost(max(peers)).most + (at_dead if names else 0)
    return Estimate(targets, targets * usual, at_most, queries, round(duration_s, 1), per_host)


def shortfall(study: AnyStudy, estimate: Estimate) -> str | None:
    """Return why the rates cannot keep the schedule, or None if they can."""
    options, round_s = study.options, estimate.duration_s / study.rounds
    if not isinstance(options, PeriodicOptions) or study.rounds == 1 or round_s <= options.every:
        return None
    return (
        f"a round takes at least {format_duration(round_s)} at these rates, but one is due every "
        f"{format_duration(options.every)}: raise the rates or the interval, or shorten the list"
    )
