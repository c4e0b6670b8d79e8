"""What browsers let a server link, beside what they did in 2018."""

from collections.abc import Mapping
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from zerortt.analysis.artifacts.base import Artifact, Built, NoData
from zerortt.analysis.published import published
from zerortt.analysis.results import FrameReader
from zerortt.store.formats import printable
from zerortt.store.tables import Run
from zerortt.units import format_duration

_SHADES = {"linked": "#f2b38c", "protected": "#b5dcf2"}
_WORDS = {
    "viable": "linked",
    "support": "linked",
    "blocked": "protected",
    "unrestricted": "linked ≥10 d",
    "no": "linked",
}
_UNITS_S = {"min": 60, "h": 3600, "day": 86400}
_SHORT = {"tls12-id": "1.2 ID", "tls12-ticket": "1.2 ticket", "tls13-psk": "1.3 ticket"}

# For each column of 2018: the study's browser, and its rows by our scenarios.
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
_THEN: dict[str, dict[str, tuple[str, Mapping[str, str]]]] = {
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


def matrix(tests: pd.DataFrame, across: str) -> pd.DataFrame:
    """Scenarios down. A gap or a chain has its length, with ≥ where it is the longest tried."""
    is_open = tests["detail"].str.contains("not after", na=False).map({True: " ", False: " ≥"})
    length = is_open + tests["linked_s"].map(lambda s: format_duration(round(s)), na_action="ignore").astype("string")
    shortest = tests["detail"].astype("string").str.extract("^offered at once, but not after (.*)")[0]
    length = length.fillna(" at " + shortest)
    cells = tests.assign(cell=tests["verdict"].replace("not applicable", "n/a") + length.fillna(""))
    return cells.pivot_table("cell", "scenario", across, "first", sort=False).reset_index()


def _then(artifact: str, browser: str, series: str | None) -> str:
    rows = published(artifact)
    for value, unit, note in rows[(rows["x"] == browser) & (rows["series"] == series)][
        ["value", "unit", "note"]
    ].to_numpy():
        if unit in _UNITS_S:
            return f"linked {'≥' * ('at least' in note)}{format_duration(float(value) * _UNITS_S[unit])}"
        return _WORDS.get(value, str(value))
    return ""


def _build(artifact: str, mechanisms: tuple[str, ...], reader: FrameReader, run: Run) -> Built:
    columns = ("browser", "version", "mechanism", "scenario", "verdict", "linked_s", "detail", "flags")
    tests = reader.frame(run, "browser_tests", *columns)
    tests = tests[tests["mechanism"].isin(mechanisms)]
    tests = tests[
        (tests["verdict"] != "not applicable").groupby([tests["browser"], tests["mechanism"]]).transform("any")
    ]
    if tests.empty:
        raise NoData("the run has no such test")
    major = tests["version"].str.extract(r"^([1-9][0-9]*)\.", expand=False)
    label = (
        tests["browser"]
        + (" " + major).fillna("")
        + tests["mechanism"].map(lambda m: f", {_SHORT[m]}" if m in _SHORT else "")
    )
    table = matrix(tests.assign(label=label), "label")
    for name, (browser, rows) in _THEN[artifact].items():
        table[f"2018: {name}"] = [_then(artifact, browser, rows.get(scenario)) for scenario in table["scenario"]]
    tested = tests.drop_duplicates("browser")[["browser", "version", "flags"]].to_numpy()
    notes = (
        "“protected” means that a plain revisit was linked just before, and this visit was not. For an expired hint, "
        "“linked” means that the hint is not respected. Chrome's and Firefox's TFO of 2018 had to be switched on. "
    ) + " ".join(f"{name} {version}: {'; '.join(flags) or 'no changes'}." for name, version, flags in tested)
    data = tests.assign(flags=tests["flags"].map("; ".join))
    return Built(table, partial(_draw, table), notes, data, height=1.3 + 0.19 * len(table.columns))


def _draw(table: pd.DataFrame, axes: Axes) -> None:
    marks = {"protected": "prot.", "not used": "not\nused", "inconclusive": "?"}
    cells = table.set_index("scenario").T.fillna("")
    for y, row in enumerate(cells.to_numpy()):
        for x, cell in enumerate(row):
            axes.add_patch(
                Rectangle(
                    (x, y), 1, 1, facecolor=_SHADES.get(cell.split(" ")[0], "white"), edgecolor="#cccccc", linewidth=0.4
                )
            )
            axes.text(
                x + 0.5,
                y + 0.5,
                marks.get(cell, cell.replace("linked ", "linked\n").replace("protected ", "prot.\n")),
                ha="center",
                va="center",
                fontsize=4.4,
            )
    axes.set_xticks(
        [x + 0.5 for x in range(cells.shape[1])], list(cells.columns), rotation=50, ha="right", fontsize=5.5
    )
    axes.set_yticks(
        [y + 0.5 for y in range(len(cells))], [printable(name).replace(", ", ",\n") for name in cells.index], fontsize=5
    )
    axes.set(xlim=(0, cells.shape[1]), ylim=(len(cells), 0))
    axes.grid(visible=False)


ARTIFACTS = tuple(
    Artifact(name, title, ("browser_tests",), "zerortt browsers", partial(_build, name, mechanisms))
    for name, title, mechanisms in (
        ("sy-tab-3.2", "What TFO cookies link", ("tfo",)),
        ("sy-tab-4.2", "What TLS sessions link", tuple(_SHORT)),
        ("sy-tab-6.1", "What QUIC tokens link", ("quic-token",)),
    )
)
