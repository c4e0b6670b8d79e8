"""Adoption over time, across the runs and rounds that scanned a comparable list."""

from datetime import timedelta

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.adoption import HEADLINE_TABLES, HEADLINES
from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.figures import MARKERS, date_axis, line_style
from zerortt.analysis.intervals import percent, with_wilson
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store import summaries
from zerortt.store.tables import Run
from zerortt.units import format_time

_MOST_SHOWN = 60
_SAME_OPTIONS = ("sample", "ip", "from_run", "where", "www", "port", "tries")


def _vantage(reader: FrameReader, run: Run) -> list[str | None]:
    table = next((table for table, _ in HEADLINES.values() if table in run.tables), "attempts")
    return summaries.first_vantage(reader.store, run.run, table)


def _is_comparable(reader: FrameReader, run: Run, chosen: Run) -> bool:
    return (
        all(run.options.get(key) == chosen.options.get(key) for key in _SAME_OPTIONS)
        and (run == chosen or not run.doubts)
        and _vantage(reader, run) == _vantage(reader, chosen)
        and run.shards == chosen.shards
        and run.lab == chosen.lab
        and abs(run.listed - chosen.listed) <= 0.1 * chosen.listed
    )


def _build(reader: FrameReader, chosen: Run) -> Content:
    runs, rows = [run for run in reader.store.runs() if run.study == "scan" and _is_comparable(reader, run, chosen)], []
    for label, (table, column) in HEADLINES.items():
        for run in runs:
            for number, time, targets, yes, answered in summaries.totals_by_round(reader.store, run, table, column):
                if answered:
                    shares = percent(yes, targets), percent(yes, answered)
                    rows.append((label, format_time(time), run.run, number, targets, yes, targets - answered, *shares))
    if not rows:
        raise NoData("no round of a scan is complete")
    names = ["series", "time", "run", "round", "targets", "yes", "null", "of_all_pct", "of_answered_pct"]
    data = with_wilson(pd.DataFrame(rows, columns=names), "yes", "targets", "of_all_pct")
    data = data.sort_values("time", kind="stable")

    def draw(axes: Axes) -> None:
        times = pd.to_datetime(data["time"])
        for index, label in enumerate(label for label in HEADLINES if label in set(data["series"])):
            mine = data["series"] == label
            axes.plot(times[mine], data["of_all_pct"][mine], marker=MARKERS[index], label=label, **line_style(index))
        if times.max() - times.min() < timedelta(minutes=1):
            axes.set(xlim=(times.min() - timedelta(minutes=5), times.max() + timedelta(minutes=5)))
        date_axis(axes)
        axes.set(xlabel="Time (UTC)", ylabel="Share of all targets (%)", ylim=(0, None))

    notes = (
        f"Every complete, trustworthy round of the scans whose list is within a tenth of run {chosen.run}'s size and "
        "was cut and probed the same way, from the same vantage point. The hosts on such lists may still differ."
    )
    if any(run.rule_changed for run in runs):
        notes += " Rounds from before a change of --tries are left out, as the change would look like adoption."
    used = tuple(run for run in runs if run.run in set(data["run"]) and run.run != chosen.run)
    return Content(data.tail(_MOST_SHOWN), draw, notes, data, used, of_all_rounds=True)


ADOPTION = Artifact(
    "adoption-over-time",
    "Adoption over time",
    HEADLINE_TABLES,
    "zerortt run configs/daily-scan.toml",
    _build,
)
