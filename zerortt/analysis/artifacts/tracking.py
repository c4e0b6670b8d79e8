"""How long resumption lets a site follow a user, and how many revisits it speeds up."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from zerortt.analysis import inputs
from zerortt.analysis.artifacts.base import Content, share_table
from zerortt.analysis.figures import COLOURS, has_overlay, line_style, plot_published, time_axis
from zerortt.analysis.inputs import MARKED_LIFETIMES_S
from zerortt.analysis.intervals import bootstrap, ratio
from zerortt.analysis.models.tracking import summary
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run
from zerortt.units import format_duration

_DAY_S = 86400
_LABELLED = ("10 min", "60 min", "24 h", "7 d")
_MODES = {True: "prolonged", False: "not prolonged"}


def _users(reader: FrameReader, run: Run) -> pd.DataFrame:
    users = inputs.tracked(reader, run, inputs.sweep_lifetimes_s(run), (True, False))
    if inputs.trace_length_s(run) < min(MARKED_LIFETIMES_S.values()) or not users["revisits"].any():
        raise NoData("the trace is shorter than five minutes, or has no revisit")
    return users


def _marked(users: pd.DataFrame) -> Iterator[tuple[str, bool, pd.DataFrame]]:
    for prolonged in _MODES:
        for mark, seconds in MARKED_LIFETIMES_S.items():
            if len(rows := users[(users["lifetime_s"] == seconds) & (users["prolongation"] == prolonged)]):
                yield mark, prolonged, rows


def _content(
    run: Run, users: pd.DataFrame, table: pd.DataFrame, draw: Callable[[Axes, pd.DataFrame], None], notes: str
) -> Content:
    curves, kind = summary(users), "synthetic users" if run.synthetic else "users"
    skipped = f" {run.skipped_lines:,} unreadable lines are left out." if run.skipped_lines else ""
    about = (
        f"{run.targets:,} {kind} over {format_duration(inputs.trace_length_s(run))}; the study had 3,862 over 61 days. "
        f"Caches are never cleared, and no lifetime longer than the trace is shown.{skipped}"
    )
    return Content(table, lambda axes: draw(axes, curves), f"{notes} {about}", curves)


def _plot(axes: Axes, curves: pd.DataFrame, columns: dict[str, str], scale: float = 1) -> None:
    lines = [(column, label, mode) for mode in _MODES for column, label in columns.items()]
    for index, (column, label, mode) in enumerate(lines):
        rows, words = curves[curves["prolongation"] == mode], f"{label}, {_MODES[mode]}".lstrip(", ").capitalize()
        axes.plot(rows["lifetime_s"], rows[column] / scale, label=words, **line_style(index))
    time_axis(axes, curves["lifetime_s"].min(), max(curves["lifetime_s"].max(), 8 * _DAY_S * has_overlay(axes)))
    axes.set_xlabel("Resumption lifetime")


def longest_periods(reader: FrameReader, run: Run) -> Content:
    users, rows = reader.derived(_users, run), []
    for mark, prolonged, found in _marked(users):
        for name, statistic in (("median", np.median), ("mean", np.mean)):
            theirs = published_value("sy-fig-4.11", f"{name} user", f"lifetime {mark}") if prolonged else None
            if mark in ("10 min", "12 h", "24 h", "7 d"):
                rows.append((_MODES[prolonged], mark, name, *bootstrap(statistic, found["longest_s"] / _DAY_S), theirs))
    names = ["credential", "lifetime", "of_the_users", "days", "ci_low", "ci_high", "published_days"]

    def draw(axes: Axes, curves: pd.DataFrame) -> None:
        _plot(axes, curves, {"median_longest_s": "median", "mean_longest_s": "mean"}, _DAY_S)
        for name, mark, marker in (("median", "12 h", "o"), ("mean", "24 h", "s")):
            point = MARKED_LIFETIMES_S[mark], cited_value("sy-fig-4.11", f"{name} user", f"lifetime {mark}")
            plot_published(axes, [point], f"Sy 2019, {name}", marker)
        axes.set(ylabel="Longest tracking period (days)", ylim=(0, None))

    notes = (
        "For each user, the longest that any one site can link visits. A prolonged credential is renewed at every "
        "visit; any other expires one lifetime after it was issued."
    )
    return _content(run, users, pd.DataFrame(rows, columns=names).astype({"published_days": float}), draw, notes)


def permanent(reader: FrameReader, run: Run) -> Content:
    users, series = reader.derived(_users, run), "permanently trackable users"
    rows = []
    for mark, prolonged, found in _marked(users):
        theirs = published_value("sy-fig-4.12", series, f"lifetime {mark}") if prolonged else None
        rows.append((_MODES[prolonged], mark, int(found["permanent"].sum()), len(found), theirs))

    def draw(axes: Axes, curves: pd.DataFrame) -> None:
        _plot(axes, curves, {"permanent_pct": ""})
        points = ((MARKED_LIFETIMES_S[m], cited_value("sy-fig-4.12", series, f"lifetime {m}")) for m in ("24 h", "7 d"))
        plot_published(axes, points, "Sy 2019, prolonged")
        axes.set(ylabel="Permanently trackable users (%)", ylim=(-2, 103))

    notes = "Users of whom some site links all visits, the first and the last within a lifetime of the trace's ends."
    return _content(run, users, share_table(rows, "credential", "lifetime", "users", "of"), draw, notes)


def _resumed_pct(resumed: ArrayLike, revisits: ArrayLike) -> float:
    return 100 * ratio(resumed, revisits)


def revisits_resumed(reader: FrameReader, run: Run) -> Content:
    users = reader.derived(_users, run)
    theirs = {mark: published_value("sy-fig-4.13", "revisits", f"gap <= {mark}") for mark in MARKED_LIFETIMES_S}
    rows = []
    for mark, prolonged, found in _marked(users):
        counts = int(found["resumed"].sum()), int(found["revisits"].sum())
        estimate = bootstrap(_resumed_pct, found["resumed"], found["revisits"])
        rows.append((_MODES[prolonged], mark, *counts, *estimate, theirs[mark] if prolonged else None))
    names = ["credential", "lifetime", "resumed", "of", "share_pct", "ci_low_pct", "ci_high_pct", "published_pct"]

    def draw(axes: Axes, curves: pd.DataFrame) -> None:
        _plot(axes, curves, {"resumed_pct": ""})
        plot_published(axes, [(MARKED_LIFETIMES_S[m], v) for m, v in theirs.items() if v], "Sy 2019, prolonged")
        axes.set(ylabel="Revisits that resume (%)", ylim=(-2, 103))

    notes = "With prolongation this is the distribution of the gaps between visits. The interval resamples users."
    return _content(run, users, pd.DataFrame(rows, columns=names).astype({"published_pct": float}), draw, notes)


def trade_off(reader: FrameReader, run: Run) -> Content:
    users, rows = reader.derived(_users, run), []
    for mark, prolonged, found in _marked(users):
        resumed_pct = _resumed_pct(found["resumed"], found["revisits"])
        rows.append((_MODES[prolonged], mark, resumed_pct, *bootstrap(np.median, found["longest_s"] / _DAY_S)))
    table = pd.DataFrame(rows, columns=["credential", "lifetime", "resumed_pct", "median_days", "ci_low", "ci_high"])

    def draw(axes: Axes, curves: pd.DataFrame) -> None:
        for index, (mode, name) in enumerate(_MODES.items()):
            line, style = curves[curves["prolongation"] == mode], line_style(index)
            axes.plot(line["resumed_pct"], line["median_longest_s"].clip(lower=1), label=name.capitalize(), **style)
            labelled = table[(table["credential"] == name) & table["lifetime"].isin(_LABELLED)]
            for row in labelled.to_dict("records"):
                spot, side = (row["resumed_pct"], max(row["median_days"] * _DAY_S, 1)), -1 if mode else 1
                axes.plot(*spot, "o", color=COLOURS[index], markersize=3)
                place = {"ha": "right" if mode else "left", "va": "bottom" if mode else "top", "fontsize": 5.8}
                axes.annotate(row["lifetime"], spot, (3 * side, -2 * side), textcoords="offset points", **place)  # type: ignore[arg-type]
        periods = curves["median_longest_s"].clip(lower=1)
        time_axis(axes, periods.min() / 2, periods.max() * 3, vertical=True)
        axes.set(xlabel="Revisits that resume (%)", ylabel="Median longest tracking period")
        axes.margins(x=0.15)
        left, right = axes.get_xlim()
        axes.set_xticks([tick for tick in axes.get_xticks() if max(left, 0) <= tick <= min(right, 100)])

    return _content(run, users, table, draw, "What each lifetime gains in speed and costs in privacy.")
