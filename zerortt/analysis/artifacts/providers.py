"""A scan's shares by hosting provider, which show whether one provider accounts for them."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from zerortt.analysis.artifacts.base import Content
from zerortt.analysis.figures import bar_chart
from zerortt.analysis.operators import Operators
from zerortt.analysis.results import FrameReader, NoData
from zerortt.analysis.shares import HEADLINES, headline_measures, population_of
from zerortt.analysis.tiers import share
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run
from zerortt.store.tallies import Computed, Measure, Population, Tally, tally

_SHOWN, _KEPT = 3, 100
_OVERALL = {"all targets": "All hosts", "distinct addresses": "Distinct addresses", "without": "Without the largest"}


def _views(
    store: StoreReader, hosts: Population, measures: Sequence[Measure], operators: Operators
) -> Iterator[tuple[int, str, str, bool, Tally]]:
    """Yield the subsets of the hosts: the measure's index, a kind, a name, whether the table shows it, and counts."""

    def is_elsewhere(name: str, address: str | None) -> bool:
        return operators.network(address) != name

    by_address = tally(store, hosts, measures, "address")[()]
    by_provider = tally(store, hosts, measures, by=[operators.network_of(hosts)])
    providers = {name: tallies for (name,), tallies in by_provider.items() if name}
    largest = sorted(providers, key=lambda name: -sum(providers[name][0]))
    most_yeses, without = [], {}
    for at, measure in enumerate(measures):
        yeses = {name: tallies[at].yes for name, tallies in providers.items() if tallies[at].yes}
        most_yeses.append([max(yeses, key=yeses.__getitem__)] if yeses else [])
        for name in (*largest[:1], *most_yeses[at]):
            elsewhere = Computed(partial(is_elsewhere, name), (hosts.field("address"),))
            without[at, name] = Measure(measure.verdict, elsewhere)
    totals = tally(store, hosts, [*measures, *without.values()])[()]
    rest = dict(zip(without, totals[len(measures) :], strict=True))
    for at, most in enumerate(most_yeses):
        yield at, "all targets", "all targets", True, totals[at]
        yield at, "distinct addresses", "distinct addresses", True, by_address[at]
        for place, name in enumerate(dict.fromkeys([*largest[:1], *most])):
            yield at, "other" if place else "without", f"without {name}", True, rest[at, name]
        for place, name in enumerate(dict.fromkeys([*largest[:_KEPT], *most])):
            yield at, "other", name, place < _SHOWN or name in most, providers[name][at]


def shares(reader: FrameReader, run: Run) -> Content:
    if not (prefixes := reader.prefixes):
        raise NoData("no file maps the addresses to providers")
    store, operators = reader.store, Operators(prefixes)
    scans = {label: scan for label, (table, _) in HEADLINES.items() if (scan := reader.run_of(table))}
    used, rows, addresses, unknown = {scan.run: scan for scan in scans.values()}, [], 0, 0
    for scan in used.values():
        measures = {label: each for label, each in headline_measures(scan).items() if scans[label].run == scan.run}
        labels, first = list(measures), next(iter(measures.values()))
        hosts = population_of(store, scan, first.verdict.table)
        for at, kind, name, shown, counts in _views(store, hosts, list(measures.values()), operators):
            rows.append({"series": labels[at], "among": name, **share(counts), "kind": kind, "shown": shown})
        for (name,), [counts] in tally(store, hosts, [first], "address", [operators.network_of(hosts)]).items():
            addresses, unknown = addresses + sum(counts), unknown + sum(counts) * (name is None)
    if unknown == addresses:
        raise NoData(f"{prefixes.label} covers none of the {addresses:,} addresses")
    data = pd.DataFrame(rows)
    drawn = data[data["kind"] != "other"].pivot_table("of_all_pct", "series", "kind", sort=False, dropna=False)
    drawn = drawn.reindex(columns=list(_OVERALL)).add_suffix("_pct").reset_index()
    draw = bar_chart(drawn, "series", {f"{kind}_pct": label for kind, label in _OVERALL.items()}, "Share (%)")
    summed = ", summed over the runs" * (len(used) > 1)
    notes = (
        f"A provider is the AS that announces an address in {prefixes.label}, which lacks {unknown:,} of the "
        f"{addresses:,} addresses{summed}; a company with several ASes counts as several. The largest has the most "
        "hosts. If another supplies the most yeses, the share is given without it too. An address counts as yes if any "
        "of its names does. For HTTP/3, “of answered” is of those that answered over TCP or QUIC. The table has the "
        f"{_SHOWN} largest providers and the CSV {_KEPT}."
    )
    others = tuple(scan for scan in used.values() if scan.run != run.run)
    summary, data = (each.drop(columns=["kind", "shown"]) for each in (data[data["shown"]], data))
    selection = f"of the providers, only the {_SHOWN} largest and the one with the most yeses"
    return Content(summary, draw, notes, data, others, 1.6 + 0.38 * len(drawn), selection=selection)
