"""How long credentials are really honoured."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts import bounds
from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.figures import COLOURS, MARKERS, each_series, plot_published, time_axis
from zerortt.analysis.published import published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run

_COMMAND = "zerortt lifetime LIST"
_SLACK_S = 1  # Servers count in whole seconds.
_AGES = {"lifetime > 300 s": 300, "lifetime > 2 h": 7200}


def measured(reader: FrameReader, run: Run, mechanisms: Mapping[str, str]) -> dict[str, pd.DataFrame]:
    """Return the rows with a verdict for each of `mechanisms`, under the label that it maps to."""
    frame = reader.frame(run, "lifetimes", "mechanism", "hint_s", "accepted_s", "refused_s", "prolongs")
    frame = frame[frame["accepted_s"].notna() | frame["refused_s"].notna()]
    found = {label: frame[frame["mechanism"] == name] for name, label in mechanisms.items()}
    return {label: rows for label, rows in found.items() if len(rows)}


def curves_of(found: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(bounds.bounds(label, rows["accepted_s"], rows["refused_s"]) for label, rows in found.items())


def marks_of(found: Mapping[str, pd.DataFrame], artifact: str, theirs: Mapping[str, str]) -> pd.DataFrame:
    """Tabulate the shares that outlive each age. `theirs` names the study's series for each of our labels."""
    table = []
    for label, rows in found.items():
        never, surely_s = int(rows["accepted_s"].isna().sum()), rows["accepted_s"] - _SLACK_S
        counts = {"no immediate resumption": (never, never)}
        counts |= {mark: bounds.longer_than(surely_s, rows["refused_s"], age) for mark, age in _AGES.items()}
        for mark, (surely, maybe) in counts.items():
            cited = published_value(artifact, theirs.get(label, ""), mark)
            table.append((label, mark, surely, maybe, len(rows), cited))
    return bounds.marks_table(table)


def _axis_s(run: Run) -> tuple[float, float]:
    return run.options["delays"][0] / 3, run.options["delays"][-1] * 1.2


def _distribution(
    reader: FrameReader, run: Run, artifact: str, mechanisms: Mapping[str, str], theirs: Mapping[str, str]
) -> Content:
    if not (found := measured(reader, run, mechanisms)):
        raise NoData(f"no host gave a verdict on {' or '.join(mechanisms)}")
    curves, table = curves_of(found), marks_of(found, artifact, theirs)

    def draw(axes: Axes) -> None:
        left_s, right_s = _axis_s(run)
        cited = [
            (_AGES[row["mark"]], 100 - row["published_pct"])
            for _, row in table.dropna().iterrows()
            if row["mark"] in _AGES
        ]
        right_s = max([right_s, *(1.2 * age for age, _ in cited)])
        bounds.plot_bounds(axes, curves, left_s, right_s)
        time_axis(axes, left_s, right_s)
        if cited:
            plot_published(axes, cited, "Sy 2019, Top 100K")
        axes.set_xlabel("Measured lifetime")

    notes = (
        f"Of the hosts that issue a credential and gave a verdict; method {run.options['method']}. {bounds.EXPLANATION}"
    )
    return Content(table, draw, notes, curves)


def _ids(reader: FrameReader, run: Run) -> Content:
    return _distribution(
        reader, run, "sy-fig-4.8", {"tls12-id": "Session IDs"}, {"Session IDs": "measured IDs Top 100K"}
    )


def _all(reader: FrameReader, run: Run) -> Content:
    return _distribution(reader, run, "lifetimes", {name: name for name in run.options["mechanisms"]}, {})


def _states_lifetime(mechanism: str, rows: pd.DataFrame) -> "pd.Series[bool]":
    """Whether each hint is a lifetime. 0 means unspecified in TLS 1.2, but discard at once in 1.3 (RFC 8446, 4.6.1)."""
    return rows["hint_s"].fillna(0) > 0 if mechanism.startswith("tls12") else rows["hint_s"].notna()


def _count_against_hints(mechanism: str, rows: pd.DataFrame) -> dict[str, object]:
    earliest_s, latest_s = rows["hint_s"] - _SLACK_S, rows["hint_s"] + _SLACK_S
    counts = {
        "honoured_past_hint": int((rows["accepted_s"] > latest_s).sum()),
        "refused_before_hint": int((rows["refused_s"] < earliest_s).sum()),
        "hint_not_reached": int((rows["refused_s"].isna() & (rows["accepted_s"] < earliest_s)).sum()),
    }
    prolongs = {"prolongs": int(rows["prolongs"].sum()), "prolongs_null": int(rows["prolongs"].isna().sum())}
    consistent = len(rows) - sum(counts.values())
    return {"mechanism": mechanism, "hosts": len(rows), **counts, "consistent": consistent, **prolongs}


def _against_hints(reader: FrameReader, run: Run) -> Content:
    every = measured(reader, run, {name: name for name in run.options["mechanisms"]})
    hinted = {name: rows[_states_lifetime(name, rows) & rows["accepted_s"].notna()] for name, rows in every.items()}
    if not (found := {name: rows for name, rows in hinted.items() if len(rows)}):
        raise NoData("no host honoured a ticket that has a hint")
    table = pd.DataFrame(_count_against_hints(name, rows) for name, rows in found.items())
    spots = pd.concat(found.values())

    def draw(axes: Axes) -> None:
        low_s, high_s = _axis_s(run)
        left_s, right_s = min(low_s, spots["hint_s"].min() / 2), max(high_s, spots["hint_s"].max() * 2)
        axes.plot([left_s, right_s], [left_s, right_s], color="#999999", linewidth=0.7, label="Lifetime = hint")
        for index, name, rows in each_series(spots, "mechanism"):
            # Hosts pile up on a few values, so each interval is drawn once.
            rounded = rows[["hint_s", "accepted_s", "refused_s"]].astype(float).map(lambda v: f"{v:.2g}")
            rows = rows[~rounded.duplicated()]
            hints, oldest = rows["hint_s"].astype(float), rows["accepted_s"].clip(lower=low_s)
            colour = COLOURS[index % len(COLOURS)]
            axes.plot(hints, oldest, MARKERS[index % len(MARKERS)], color=colour, label=name, markersize=3)
            axes.vlines(hints, oldest, rows["refused_s"].fillna(oldest), color=colour, linewidth=1)
            is_open = rows["refused_s"].isna()
            axes.vlines(hints[is_open], oldest[is_open], 3 * high_s, colour, ":", linewidth=0.7)
        time_axis(axes, left_s, right_s)
        time_axis(axes, low_s, 3 * high_s, vertical=True)
        axes.set(xlabel="Lifetime hint", ylabel="Measured lifetime")

    notes = (
        "A marker is the oldest age honoured, and its line runs to the youngest refused; a dotted line is an open "
        "interval. The table allows one second either way, since servers count in whole seconds. A host prolongs if "
        "resuming yields a credential that outlives the first."
    )
    return Content(table, draw, notes, spots.drop(columns="prolongs"))


IDS = Artifact("sy-fig-4.8", "Measured lifetime of session IDs", ("lifetimes",), _COMMAND, _ids)
ALL = Artifact("lifetimes", "Measured lifetime by mechanism", ("lifetimes",), _COMMAND, _all)
HINTS = Artifact("hint-vs-lifetime", "Hint against measured lifetime", ("lifetimes",), _COMMAND, _against_hints)
