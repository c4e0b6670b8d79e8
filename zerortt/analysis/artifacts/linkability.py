"""What browsers let a server link, beside what they did in 2018."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from zerortt.analysis.artifacts.base import Content
from zerortt.analysis.published import published
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.formats import printable
from zerortt.store.tables import Run
from zerortt.units import format_duration

_SHADES = {"linked": "#f2b38c", "protected": "#b5dcf2"}
_VERDICTS_2018 = {"viable": "linked", "support": "linked", "blocked": "protected", "no": "linked"}
_ABBREVIATIONS = {"protected": "prot.", "not used": "not\nused", "inconclusive": "?"}
_ROUNDING_S = 0.052  # `linked_s` is rounded to a tenth of a second, and a frame's times to the millisecond
_UNITS_S = {"min": 60, "h": 3600, "day": 86400}
_SHORT = {"tls12-id": "1.2 ID", "tls12-ticket": "1.2 ticket", "tls13-psk": "1.3 ticket"}

# The study's name for each of our scenarios.
_TFO = {
    "revisit": "status",
    "third-party": "across third parties",
    "virtual-hosts": "across virtual hosts",
    "private-mode": "across private modes",
    "application": "across applications",
    "gap": "tracking period",
    "address": "across IP changes",
    "restart": "across restarts",
}
# By artifact and column heading: the study's name for the browser, and its names for our scenarios.
_BROWSERS_2018: dict[str, dict[str, tuple[str, Mapping[str, str]]]] = {
    "sy-tab-3.2": {"Chrome 68": ("Chrome v68/Ubuntu 18.04", _TFO), "Firefox 61": ("Firefox v61/Ubuntu 18.04", _TFO)},
    "sy-tab-4.2": {
        f"{browser} {version}, 1.2 {kind}": (
            f"{browser} v{version}.0 (desktop)",
            {"third-party": "third-party tracking", "gap": f"session {kind} lifetime"},
        )
        for browser, version in (("Chrome", 66), ("Firefox", 59))
        for kind in ("ID", "ticket")
    },
    "sy-tab-6.1": {
        "Chromium, Google QUIC": (
            "Chromium (desktop)",
            {"third-party": "third-party tracking", "gap": "token lifetime", "expired-hint": "honours STTL"},
        )
    },
}
IDS = tuple(_BROWSERS_2018)


class _Cell(NamedTuple):
    """A verdict, and for a gap or a chain of visits its length in words."""

    verdict: str
    length: str = ""

    def __str__(self) -> str:
        return f"{self.verdict} {self.length}".strip()


def _gaps_tried(connections: pd.DataFrame) -> dict[Hashable, list[float]]:
    """Return, by browser and mechanism, the seconds between the visits of the `gap` scenario after its control."""
    visits = connections[connections["scenario"] == "gap"].drop_duplicates(["browser", "mechanism", "visit"])
    by_test = visits.groupby(["browser", "mechanism"])["time"]
    return {
        test: [(later - sooner).total_seconds() for sooner, later in pairwise(times)][1:] for test, times in by_test
    }


def _measured_cell(verdict: str, linked_s: float, gaps_s: Sequence[float]) -> _Cell:
    """Return a test's cell. A length has ≥ if nothing longer was tried, and `protected` names the shortest gap."""
    if pd.notna(linked_s):
        is_longest = all(gap_s <= linked_s + _ROUNDING_S for gap_s in gaps_s)
        return _Cell(verdict, "≥" * is_longest + format_duration(round(linked_s)))
    if verdict == "protected" and gaps_s:
        return _Cell(verdict, f"at {format_duration(round(min(gaps_s)))}")
    return _Cell("n/a" if verdict == "not applicable" else verdict)


def _cells(tests: pd.DataFrame, connections: pd.DataFrame, across: str) -> pd.DataFrame:
    gaps_s, cells = _gaps_tried(connections), []
    for test in tests.to_dict("records"):
        tried_s = gaps_s.get((test["browser"], test["mechanism"]), []) if test["scenario"] == "gap" else []
        cells.append(_measured_cell(test["verdict"], test["linked_s"], tried_s))
    tests = tests.assign(cell=pd.Series(cells, tests.index, object))
    return tests.pivot_table("cell", "scenario", across, "first", sort=False)


def _as_text(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.map(str, na_action="ignore").reset_index()


def matrix(tests: pd.DataFrame, connections: pd.DataFrame) -> pd.DataFrame:
    """Return one browser's verdicts, with a row for each scenario and a column for each mechanism."""
    return _as_text(_cells(tests, connections, "mechanism"))


def _published_cell(artifact: str, browser: str, series: str | None) -> _Cell:
    rows = published(artifact)
    rows = rows[(rows["x"] == browser) & (rows["series"] == series)]
    for value, unit, note in rows[["value", "unit", "note"]].to_numpy():
        if unit in _UNITS_S:
            return _Cell("linked", "≥" * ("at least" in note) + format_duration(float(value) * _UNITS_S[unit]))
        return _Cell("linked", "≥10 d") if value == "unrestricted" else _Cell(_VERDICTS_2018.get(value, value))
    return _Cell("")


def _build(artifact: str, mechanisms: tuple[str, ...], reader: FrameReader, run: Run) -> Content:
    columns = ("browser", "version", "mechanism", "scenario", "verdict", "linked_s", "detail", "flags")
    tests = reader.frame(run, "browser_tests", *columns)
    tests = tests[tests["mechanism"].isin(mechanisms)]
    applies = tests["verdict"] != "not applicable"
    tests = tests[applies.groupby([tests["browser"], tests["mechanism"]]).transform("any")]
    if tests.empty:
        raise NoData("the run has no such test")
    major = tests["version"].str.extract(r"^([1-9][0-9]*)\.", expand=False)
    kind = tests["mechanism"].map(lambda name: f", {_SHORT[name]}" if name in _SHORT else "")
    connections = reader.frame(run, "browser_connections", "browser", "mechanism", "scenario", "visit", "time")
    cells = _cells(tests.assign(label=tests["browser"] + (" " + major).fillna("") + kind), connections, "label")
    measured = cells.copy()
    for name, (browser, rows) in _BROWSERS_2018[artifact].items():
        cells[f"2018: {name}"] = [_published_cell(artifact, browser, rows.get(scenario)) for scenario in cells.index]
    tested = tests.drop_duplicates("browser")[["browser", "version", "flags"]].to_numpy()
    notes = (
        "“protected” means that a plain revisit was linked just before, and this visit was not. For an expired hint, "
        "“linked” means that the hint is not respected. Chrome's and Firefox's TFO of 2018 had to be switched on. "
    ) + " ".join(f"{name} {version}: {'; '.join(flags) or 'no changes'}." for name, version, flags in tested)
    data = tests.assign(flags=tests["flags"].map("; ".join))
    content, for_paper = (
        Content(_as_text(each), partial(_draw, each.T), notes, data, height=1.49 + 0.19 * len(each.columns))
        for each in (cells, measured)
    )
    return replace(content, for_paper=for_paper)


def _draw(cells: pd.DataFrame, axes: Axes) -> None:
    for y, row in enumerate(cells.to_numpy()):
        for x, cell in enumerate(row):
            verdict, length = cell if isinstance(cell, _Cell) else _Cell("")
            shade, text = _SHADES.get(verdict, "white"), f"{_ABBREVIATIONS.get(verdict, verdict)}\n{length}".strip()
            axes.add_patch(Rectangle((x, y), 1, 1, facecolor=shade, edgecolor="#cccccc", linewidth=0.4))
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", fontsize=4.4)
    scenarios, browsers = list(cells.columns), [printable(name).replace(", ", ",\n") for name in cells.index]
    axes.set_xticks([x + 0.5 for x in range(len(scenarios))], scenarios, rotation=50, ha="right", fontsize=5.5)
    axes.set_yticks([y + 0.5 for y in range(len(browsers))], browsers, fontsize=5)
    axes.set(xlim=(0, cells.shape[1]), ylim=(len(cells), 0))
    axes.grid(visible=False)


tfo_cookies = partial(_build, "sy-tab-3.2", ("tfo",))
tls_sessions = partial(_build, "sy-tab-4.2", tuple(_SHORT))
quic_tokens = partial(_build, "sy-tab-6.1", ("quic-token",))
