"""How long ticket keys stay in use."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts import bounds
from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.figures import plot_published, time_axis
from zerortt.analysis.published import cited_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run

_ID, _DAY_S = "sy-fig-4.10", 86400


def _build(reader: FrameReader, run: Run) -> Content:
    frame = reader.frame(run, "keys", "target", "mechanism", "key_name", "ticket_layout", "in_use_s", "at_most_s")
    named = frame[frame["key_name"].notna()]
    if named.empty:
        raise NoData("no host's tickets carry a key name")
    changed, kept = (
        cited_value(_ID, "share of ticket sites", x) for x in ("key changed within 3 days", "key unchanged for 14 days")
    )
    curves, table = [], []
    for mechanism, keys in named.groupby("mechanism", sort=False):
        lower, upper = (keys.groupby("target")[column].max() for column in ("in_use_s", "at_most_s"))
        upper = upper.where(upper >= lower)  # else the longest-lived key was never seen from start to end
        curves.append(bounds.bounds(str(mechanism), lower, upper))
        hosts, after_3, after_14 = len(lower), *(bounds.longer_than(lower, upper, days * _DAY_S) for days in (3, 14))
        for mark, counts, cited in (
            ("key changed within 3 days", (hosts - after_3[1], hosts - after_3[0]), changed),
            ("key unchanged for 14 days", after_14, kept),
        ):
            table.append((str(mechanism), mark, *counts, hosts, cited))
    data = pd.concat(curves)

    def draw(axes: Axes) -> None:
        left_s, right_s = run.options["every"] / 2, max(run.options["every"] * run.rounds, 20 * _DAY_S)
        bounds.plot_bounds(axes, data, left_s, right_s)
        time_axis(axes, left_s, right_s)
        plot_published(axes, [(3 * _DAY_S, changed), (14 * _DAY_S, 100 - kept)], "Sy 2019")
        axes.set_xlabel("Longest use of one ticket key during the study")

    without = frame[frame["key_name"].isna() & frame["ticket_layout"].notna()]["target"].nunique()
    notes = (
        f"Of the hosts whose tickets carry a key name. {without:,} hosts have tickets without one and are left out; "
        f"the study counted those as rotating at once, which understates reuse. A key that was in use when the "
        "study began or ended counts for the time that it was seen, and if that is its host's longest, the interval is "
        f"open. {bounds.EXPLANATION}"
    )
    return Content(bounds.marks_table(table), draw, notes, data)


USE = Artifact(_ID, "Time that one ticket key stays in use", ("keys",), "zerortt rotation LIST", _build)
