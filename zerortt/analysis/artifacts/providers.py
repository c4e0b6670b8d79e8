"""A scan's shares by hosting provider, which show whether one provider accounts for them."""

from collections.abc import Iterator

import pandas as pd

from zerortt.analysis.artifacts.adoption import HEADLINES
from zerortt.analysis.artifacts.base import Content
from zerortt.analysis.figures import bar_chart
from zerortt.analysis.results import FrameReader, NoData
from zerortt.analysis.tiers import share
from zerortt.readers.prefixes import Prefixes
from zerortt.store.tables import Run

_SHOWN, _KEPT, _UNKNOWN = 3, 100, "not in the file"
_OVERALL = {"all targets": "All targets", "distinct addresses": "Distinct addresses", "without": "Without the largest"}


def _provider(prefixes: Prefixes, address: str) -> str:
    if not (origins := prefixes.origins(address)):
        return _UNKNOWN
    return f"{'+'.join(f'AS{number}' for number in sorted(origins))} {prefixes.names.get(origins[0], '')[:40]}".strip()


def _views(frame: pd.DataFrame, column: str) -> Iterator[tuple[str, str, bool, "pd.Series[bool]"]]:
    """Yield each subset of the targets: its kind, its name, whether the table shows it, and its verdicts."""
    yield "all targets", "all targets", True, frame[column]
    yield "distinct addresses", "distinct addresses", True, frame.groupby("address")[column].max()
    placed = frame[frame["provider"].notna() & (frame["provider"] != _UNKNOWN)].groupby("provider")[column]
    by_size, by_yes = (counts.sort_values(ascending=False, kind="stable") for counts in (placed.size(), placed.sum()))
    most_yeses = list(by_yes[by_yes > 0].index[:1])
    for place, name in enumerate(dict.fromkeys([*by_size.index[:1], *most_yeses])):
        others = frame[column][frame["provider"].fillna("") != name]
        yield "other" if place else "without", f"without {name}", True, others
    for place, name in enumerate(dict.fromkeys([*by_size.index[:_KEPT], *most_yeses])):
        yield "other", name, place < _SHOWN or name in most_yeses, placed.get_group(name)


def shares(reader: FrameReader, run: Run) -> Content:
    if not (prefixes := reader.prefixes):
        raise NoData("no file maps the addresses to providers")
    known: dict[str, str] = {}
    rows, used = [], {}
    for label, (table, column) in HEADLINES.items():
        if not (scan := reader.run_of(table)):
            continue
        frame, used[scan.run] = reader.frame(scan, table, "address", column), scan
        new = set(frame["address"].dropna()) - known.keys()
        known |= {address: _provider(prefixes, address) for address in new}
        for kind, name, shown, verdicts in _views(frame.assign(provider=frame["address"].map(known)), column):
            rows.append({"series": label, "among": name, **share(verdicts), "kind": kind, "shown": shown})
    unknown = sum(name == _UNKNOWN for name in known.values())
    if unknown == len(known):
        raise NoData(f"{prefixes.label} covers none of the {len(known):,} addresses")
    data = pd.DataFrame(rows)
    drawn = data[data["kind"] != "other"].pivot_table("of_all_pct", "series", "kind", sort=False, dropna=False)
    drawn = drawn.reindex(columns=list(_OVERALL)).add_suffix("_pct").reset_index()
    draw = bar_chart(drawn, "series", {f"{kind}_pct": label for kind, label in _OVERALL.items()}, "Share (%)")
    notes = (
        f"A provider is the AS that announces an address in {prefixes.label}, which lacks {unknown:,} of the "
        f"{len(known):,} addresses; a company with several ASes counts as several. The largest has the most targets. "
        "If another supplies the most yeses, the share is given without it too. An address counts as yes if any of its "
        f"names does. The table has the {_SHOWN} largest providers and the CSV {_KEPT}."
    )
    others = tuple(scan for scan in used.values() if scan.run != run.run)
    summary, data = (each.drop(columns=["kind", "shown"]) for each in (data[data["shown"]], data))
    return Content(summary, draw, notes, data, others, 1.6 + 0.38 * len(drawn))
