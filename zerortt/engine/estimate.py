"""What a study would cost, worked out without sending anything."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated as Doc

from zerortt.engine.executor import MAX_ADDRESSES
from zerortt.engine.study import AnyStudy, Cost
from zerortt.engine.targets import targets_by_address
from zerortt.ingest.selection import Selection
from zerortt.net.pacer import NETWORK_FACTOR, network_of
from zerortt.options.base import PeriodicOptions
from zerortt.store.room import empty_bytes, room_for
from zerortt.units import format_duration

_AT_DEAD_ADDRESS = 40  # connections to an address that takes them and says nothing, before the next one is tried


@dataclass(frozen=True, slots=True)
class Estimate:
    """The cost of all rounds. The usual figures are for hosts like the benchmark's: see `Cost`."""

    targets: Doc[int, "Hosts times address families."]
    connections: Doc[int, "If every host answers and honours what it issues."]
    connections_at_most: Doc[int, "If every host refuses every presentation, and every name has eight addresses."]
    queries: Doc[int, "DNS queries, without retries."]
    duration_s: Doc[float, "What the rates allow, without waiting for rounds. Names that share an address take longer."]
    connections_per_host_at_most: Doc[int, "The worst load on one target, over all its addresses."]
    rounds: Doc[int, "How many are planned."]
    span_s: Doc[float, "From the start to the end of the last round."]
    packets: Doc[int, "In both directions, DNS included."]
    traffic_bytes: Doc[int, "The same in bytes."]
    disk_bytes: Doc[int, "By how much the database and the credential file grow."]
    room_bytes: Doc[int | None, "What is free on their disk and inside them."]


def estimate_of(study: AnyStudy, selection: Selection, db: Path) -> Estimate:
    listed = targets_by_address(selection, study.options)
    pinned = {address: count for address, count in listed.items() if address}
    return estimate_for(study, db, listed[None], pinned, selection.peers)


def estimate_for(
    study: AnyStudy, db: Path, names: int, pinned: Mapping[str, int], peers: Sequence[int] = ()
) -> Estimate:
    """Estimate a study of targets that are `names` to resolve, and of those that the list has `pinned` to addresses.

    `peers` counts for each host those that it may be paired with, unless that is the whole list.
    """
    options, targets = study.options, names + sum(pinned.values())
    families = 2 if options.ip == "both" else 1
    peers = [min(families * count, targets) for count in peers] or [targets]
    cost = study.cost(math.ceil(sum(peers) / len(peers)))
    connections = names * cost.usual + sum(_connections_to(count, cost) for count in pinned.values())
    resolutions = study.rounds if isinstance(options, PeriodicOptions) else 1
    queries = names * (cost.queries + resolutions * (2 if options.www else 1))
    loads = ((connections, options.rate), (queries, options.dns_rate))
    duration_s = max(_busiest_s(study, cost, targets, pinned), *(count / rate if rate else 0 for count, rate in loads))
    longest_round = max(1 / study.rounds, cost.first_round / (cost.usual or 1))  # Later rounds follow at its pace.
    unspared = connections / cost.usual if cost.usual else targets  # less than all, if names share an address's answer
    at_dead = (MAX_ADDRESSES - 1) * _AT_DEAD_ADDRESS * study.rounds
    return Estimate(
        targets=targets,
        connections=round(connections),
        connections_at_most=round(cost.most * targets + names * at_dead),
        queries=round(queries),
        duration_s=round(duration_s, 1),
        connections_per_host_at_most=round(study.cost(max(peers)).most + (at_dead if names else 0)),
        rounds=study.rounds,
        span_s=round(max(duration_s, study.last_round_after_s + duration_s * longest_round), 1),
        packets=round(unspared * cost.packets),
        traffic_bytes=round(unspared * cost.traffic_bytes),
        disk_bytes=round(targets * (cost.stored_bytes + cost.credential_bytes)) + (0 if db.exists() else empty_bytes()),
        room_bytes=room_for(db),
    )


def _connections_to(targets: int, cost: Cost) -> float:
    """Return the connections to an address that has so many targets."""
    return targets * cost.usual - (targets - 1) * cost.once_per_address


def _busiest_s(study: AnyStudy, cost: Cost, targets: int, pinned: Mapping[str, int]) -> float:
    """Return the time that the busiest address or network takes, or the few steps that may run at once."""
    rate = study.options.per_address / study.options.shards
    gap_s, networks = 1 / rate if rate else 0, dict[bytes, float]()
    for address, count in pinned.items():
        network = network_of(address)
        networks[network] = networks.get(network, 0) + _connections_to(count, cost)
    one_target_s = cost.busy_s or cost.usual * gap_s
    workers = 1 if study.options.cluster else study.local_workers(targets)  # A cluster's size is not known yet.
    at_once = study.steps_at_once * workers if study.steps_at_once else targets or 1
    return max(
        _connections_to(max(pinned.values(), default=1), cost) * gap_s,
        max(networks.values(), default=0) * gap_s / NETWORK_FACTOR,
        one_target_s * math.ceil(targets / at_once),
    )


def shortfall(study: AnyStudy, duration_s: float) -> str | None:
    """Return why the rates cannot keep the schedule of a study that takes so long, or None if they can."""
    options, round_s = study.options, duration_s / study.rounds
    if not isinstance(options, PeriodicOptions) or study.rounds == 1 or round_s <= options.every:
        return None
    return (
        f"a round takes at least {format_duration(round_s)} at these rates, but one is due every "
        f"{format_duration(options.every)}: raise the rates or the interval, or shorten the list"
    )
