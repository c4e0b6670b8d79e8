"""Two scans on the hosts that they have in common."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.adoption import HEADLINE_TABLES, HEADLINES
from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.figures import plot_bars
from zerortt.analysis.intervals import paired_change, percent
from zerortt.analysis.results import FrameReader, NoData
from zerortt.errors import InputError
from zerortt.model import Status
from zerortt.store.tables import Run

_KEY = ["host", "port", "family"]
_ANSWERED = ("quic", "supported")
_OVER_TCP = ("tls13", "tls12", "tfo")
_VERDICTS = {
    **HEADLINES,
    "TFO SYN data": ("tfo", "data_accepted"),
    "TLS 1.2 IDs": ("tls12", "session_id_resumed"),
    "QUIC token": ("quic", "token_skips_retry"),
    "QUIC 0-RTT": ("quic", "early_data_accepted"),
}


def _by_target(reader: FrameReader, run: Run, table: str, *columns: str) -> pd.DataFrame:
    return reader.frame(run, table, *_KEY, *columns).drop_duplicates(_KEY).set_index(_KEY)


def _verdicts(reader: FrameReader, run: Run, table: str, column: str) -> "pd.Series[bool]":
    """Return a run's verdicts by target. A host without QUIC is silent, so that counts as no unless TCP failed too."""
    rows = _by_target(reader, run, table, column, "status")
    if (table, column) != _ANSWERED:
        return rows[column]
    is_silent = rows[column].isna() & rows["status"].isin([Status.TIMEOUT, Status.REFUSED, Status.UNREACHABLE])
    if over_tcp := [_by_target(reader, run, name, "supported") for name in _OVER_TCP if name in run.tables]:
        is_silent &= rows.index.isin(pd.concat(over_tcp).dropna().index)
    return rows[column].mask(is_silent, False)


def _build(reader: FrameReader, _: Run) -> Content:
    if not reader.options.compare:
        raise NoData("no two runs were named")
    first, second = runs = [reader.store.run_named(choice) for choice in reader.options.compare]
    rows, counts = [], ""
    for label, (name, column) in sorted(_VERDICTS.items(), key=lambda item: item[1][0]):
        if name not in first.tables or name not in second.tables:
            continue
        one, other = (_verdicts(reader, run, name, column) for run in runs)
        common = pd.concat({"first": one, "second": other}, axis="columns", join="inner")
        counts = counts or f"{len(common):,} targets are in both runs, of {len(one):,} and {len(other):,}."
        if len(both := common.dropna()):
            gained, lost = (
                int((both[now] & ~both[then]).sum()) for now, then in (("second", "first"), ("first", "second"))
            )
            shares = (percent(int(both[run].sum()), len(both)) for run in both)
            change = percent(gained - lost, len(both)), *paired_change(gained, lost, len(both))
            label += " answered" * ((name, column) == _ANSWERED)
            rows.append((label, len(both), len(common) - len(both), *shares, gained, lost, *change))
    if not rows:
        raise InputError(
            f"--compare: no probe of a scan gave a verdict on the same host in run {first.run} and run {second.run}"
        )
    names = ["series", "targets", "null", "first_pct", "second_pct", "gained", "lost", "change", "ci_low", "ci_high"]
    table = pd.DataFrame(rows, columns=names)

    def draw(axes: Axes) -> None:
        plot_bars(axes, table, "series", {"first_pct": f"Run {first.run}", "second_pct": f"Run {second.run}"})
        axes.set_xlabel("Share of the targets with a verdict in both (%)")

    notes = (
        f"{counts} Each share is over those with a verdict in both, so that a host that was down once is not a change. "
        "A silent host counts as not answering HTTP/3, unless TCP was probed and gave no verdict either. QUIC's "
        "shortcuts are among the hosts that spoke it both times. The change and its interval are in percentage points."
    )
    return Content(
        table, draw, notes, other_runs=(first, second), height=1.7 + 0.26 * len(table), from_others_alone=True
    )


CHANGES = Artifact(
    "comparison",
    "Two runs on their common hosts",
    HEADLINE_TABLES,
    "zerortt report --compare RUN RUN",
    _build,
)
