"""How long servers say that their tickets last."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts import bounds, lifetimes
from zerortt.analysis.artifacts.base import Artifact, Content, Marks, distribution, marked_shares
from zerortt.analysis.figures import plot_cdf, plot_published, time_axis
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.analysis.tiers import TIERS
from zerortt.store.tables import Run

_HOUR_S = 3600
_NOTES = (
    "One hint per host, from its first ticket. “Issued” counts every host with a ticket, as the study does; "
    "“resumed” only those that honoured it. A hint is a claim and not a lifetime. In TLS 1.2, 0 means "
    "unspecified; like the study, the curves count it as 0."
)
_VERSIONS = {"tls12": ("TLS 1.2", "ticket_resumed"), "tls13": ("TLS 1.3", "resumed")}

_CITED_HINTS = {0: "hint = 0 s", 600: "hint <= 600 s"}
_MEASURED = {"tls12-ticket": "TLS 1.2, measured"}

_HintSeries = dict[str, "pd.Series[float]"]


def _hints(reader: FrameReader, run: Run) -> _HintSeries:
    hints = {}
    for table, (version, resumed) in _VERSIONS.items():
        if table not in run.tables:
            continue
        frame = reader.frame(run, table, "rank", "ticket_hint_s", resumed).dropna(subset="ticket_hint_s")
        hints[f"{version}, issued"] = frame["ticket_hint_s"]
        hints[f"{version}, resumed"] = frame["ticket_hint_s"][frame[resumed].fillna(False)]
        if table == "tls12" and run.listed > TIERS["Top 100K"] and run.ranking != "unranked":
            hints[f"{version}, issued, Top 100K"] = frame["ticket_hint_s"][frame["rank"] <= TIERS["Top 100K"]]
    return {name: values for name, values in hints.items() if len(values)}


def _curves(hints: _HintSeries) -> pd.DataFrame:
    return pd.concat(distribution(name, values, "hint_s") for name, values in hints.items())


def _marks(artifact: str, hints: _HintSeries, marks: Marks) -> pd.DataFrame:
    """Tabulate the shares at the marks. The study has values only for issued TLS 1.2 tickets."""
    theirs = {"TLS 1.2, issued": "hint Top 1M", "TLS 1.2, issued, Top 100K": "hint Top 100K"}
    return marked_shares(hints, marks, "mark", lambda name, mark: published_value(artifact, theirs.get(name, ""), mark))


def _short(reader: FrameReader, run: Run) -> Content:
    """Build the figure of a scan's hints, beside the ticket lifetimes that a lifetime study measured."""
    hints, study = _hints(reader, run), reader.run_of("lifetimes")
    found = lifetimes.measured(reader, study, _MEASURED) if study else {}
    if not (hints or found):
        raise NoData("no target issued a ticket")
    marks: Marks = {
        "hint = 0 s": lambda hint: hint == 0,
        "hint = 300 s": lambda hint: hint == 300,
        "hint <= 600 s": lambda hint: hint <= 600,
    }
    tables, data = ([_marks("sy-fig-4.6", hints, marks)], [_curves(hints)]) if hints else ([], [])
    if found:
        tables.append(lifetimes.marks_of(found, "sy-fig-4.6", {"TLS 1.2, measured": "measured tickets Top 100K"}))
        data.append(lifetimes.curves_of(found))

    def draw(axes: Axes) -> None:
        if hints:
            plot_cdf(axes, data[0], "hint_s", 0, 1.02 * _HOUR_S)
            points = [(x, cited_value("sy-fig-4.6", "hint Top 1M", mark)) for x, mark in _CITED_HINTS.items()]
            plot_published(axes, points, "Sy 2019, issued")
        if found:
            bounds.plot_bounds(axes, data[-1], 0, 1.02 * _HOUR_S, first_style=len(hints))
            longer = cited_value("sy-fig-4.6", "measured tickets Top 100K", "lifetime > 300 s")
            plot_published(axes, [(300, 100 - longer)], "Sy 2019, measured", "s")
        axes.set_xticks(range(0, _HOUR_S + 1, 600), [str(minutes) for minutes in range(0, 61, 10)])
        axes.set(xlabel="Ticket lifetime (min)", ylabel="Cumulative share of hosts (%)")

    table = pd.concat(tables, ignore_index=True)
    table["published_pct"] = table.pop("published_pct")
    others = (study,) if study and found and study.run != run.run else ()
    return Content(table, draw, f"{_NOTES} {bounds.EXPLANATION}" if found else _NOTES, pd.concat(data), others)


def _long(reader: FrameReader, run: Run) -> Content:
    if not (hints := _hints(reader, run)):
        raise NoData("no target issued a ticket")
    curves = _curves(hints)
    marks: Marks = {"hint > 24 h": lambda hint: hint > 24 * _HOUR_S, "hint > 7 d": lambda hint: hint > 7 * 24 * _HOUR_S}

    def draw(axes: Axes) -> None:
        left_s, right_s = 50, 40 * 24 * _HOUR_S
        plot_cdf(axes, curves, "hint_s", left_s, right_s)
        time_axis(axes, left_s, right_s)
        points = [
            (_HOUR_S * cited_value("sy-fig-4.7", f"{site} hint"), cited_value("sy-fig-4.7", f"{site} percentile"))
            for site in ("Google", "Facebook")
        ]
        plot_published(axes, points, "Sy 2019: Google, Facebook")
        axes.set(xlabel="Ticket lifetime hint", ylabel="Cumulative share of hosts (%)")

    return Content(_marks("sy-fig-4.7", hints, marks), draw, _NOTES, curves)


_COMMAND = "zerortt scan LIST --probes tls"
SHORT = Artifact("sy-fig-4.6", "Ticket lifetimes up to an hour", (*_VERSIONS, "lifetimes"), _COMMAND, _short)
LONG = Artifact("sy-fig-4.7", "Ticket lifetime hints, long range", tuple(_VERSIONS), _COMMAND, _long)
