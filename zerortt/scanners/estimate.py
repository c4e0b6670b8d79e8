"""What a scan would cost, worked out without sending anything."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated as Doc

from zerortt.scanners import runs
from zerortt.scanners.context import build_context
from zerortt.scanners.options import ScanOptions
from zerortt.scanners.probes import PROBES


@dataclass(frozen=True, slots=True)
class Estimate:
    targets: Doc[int, "Hosts times address families."]
    connections: Doc[int, "If every host answers and honours what it issues."]
    connections_at_most: Doc[int, "If every host needs every retry and refuses every presentation."]
    queries: Doc[int, "DNS queries, without retries."]
    duration_s: Doc[int, "What the rates allow. Names that share an address take longer."]
    connections_per_host_at_most: Doc[int, "The worst load on one target."]


def estimate(lists: Sequence[str | Path], options: ScanOptions) -> Estimate:
    build_context(options)
    usual, most, lookups = map(sum, zip(*(PROBES[name].cost(options) for name in options.probes), strict=True))
    with runs.select(lists, options) as selection:
        addresses = Counter(target.address for target in runs.targets_of(selection, options.ip))
    targets, names = addresses.total(), addresses.pop(None, 0)
    queries = names * (lookups + (2 if options.www else 1))
    loads = (
        (targets * usual, options.rate),
        (queries, options.dns_rate),
        (max(addresses.values(), default=1) * usual, options.per_address),
    )
    duration_s = max((count / rate for count, rate in loads if rate), default=0)
    return Estimate(targets, targets * usual, targets * most, queries, round(duration_s), most)
