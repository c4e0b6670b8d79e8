"""TTLs and ECS scopes at the authoritative servers."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Content, Marks, distribution, marked_shares
from zerortt.analysis.figures import plot_bars, plot_cdf, plot_published, time_axis
from zerortt.analysis.intervals import percent, wilson
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run
from zerortt.units import counted

_TTL_MARKS: Marks = {
    "TTL < 60 s": lambda ttl: ttl < 60,
    "TTL = 60 s": lambda ttl: ttl == 60,
    "TTL = 300 s": lambda ttl: ttl == 300,
    "TTL = 600 s": lambda ttl: ttl == 600,
    "TTL > 1800 s": lambda ttl: ttl > 1800,
}
_SCOPE_MARKS: Marks = {
    "scope /0": lambda scope: scope == 0,
    "scope other than /0": lambda scope: scope > 0,
    "scope /23 or /24": lambda scope: scope.isin([23, 24]),
}


def _records(reader: FrameReader, run: Run, column: str) -> pd.DataFrame:
    """Return one row per host and record type, however many ports and families the host was listed with."""
    frame = reader.frame(run, "dns", "host", "type", "status", "present", "subnet_sent", column)
    return frame.sort_values("present", ascending=False, kind="stable").drop_duplicates(["host", "type"])


def _ttls(reader: FrameReader, run: Run) -> Content:
    frame = _records(reader, run, "ttl_s")
    found = {kind: frame["ttl_s"][frame["type"] == kind].dropna() for kind in ("A", "AAAA")}
    if not (ttls := {kind: values for kind, values in found.items() if len(values)}):
        raise NoData("no authoritative server gave an address")
    curves = pd.concat(distribution(kind, values, "ttl_s") for kind, values in ttls.items())
    table = marked_shares(ttls, _TTL_MARKS, "TTL", lambda kind, mark: published_value("sy-fig-2.5", kind, mark))

    def draw(axes: Axes) -> None:
        left_s, right_s = 1, 10 * 86400
        plot_cdf(axes, curves, "ttl_s", left_s, right_s)
        time_axis(axes, left_s, right_s)
        for kind, marker in (("A", "o"), ("AAAA", "s")):
            short, long = (cited_value("sy-fig-2.5", kind, mark) for mark in ("TTL < 60 s", "TTL > 1800 s"))
            plot_published(axes, [(59, short), (1800, 100 - long)], f"Sy 2019, {kind}", marker)
        axes.set(xlabel="Original TTL", ylabel="Cumulative share of records (%)")

    unknown = int((~frame["status"][frame["type"] == "A"].isin(["ok", "nxdomain"])).sum())
    notes = (
        "Each series is over its own answers, from the authoritative servers. Where a name is an alias, the TTL is "
        f"that of the address record at the end of the chain. {counted(unknown, 'host')} gave no answer about A."
    )
    return Content(table, draw, notes, curves)


def _scopes(reader: FrameReader, run: Run) -> Content:
    if not run.options.get("subnet"):
        raise NoData("the run sent no client subnet")
    frame = _records(reader, run, "ecs_scope")
    found = frame[(frame["type"] == "A") & frame["present"].fillna(False)]
    answers = found["ecs_scope"][found["subnet_sent"].fillna(False)]
    if answers.empty:
        raise NoData("no authoritative server gave an address")
    # An answer without ECS holds for everyone (RFC 7871, 7.3), and a resolver reports it as /0.
    table = marked_shares(
        {"A": answers.fillna(0)},
        _SCOPE_MARKS,
        "scope",
        lambda _, mark: published_value("sy-text-ecs", "share of answers", mark),
    )
    silent = int(answers.isna().sum())
    counts = silent, len(answers)
    table.loc[len(table)] = ["A", "no ECS, counted as /0", *counts, percent(*counts), *wilson(*counts), None]
    table = table.astype({"published_pct": float})

    def draw(axes: Axes) -> None:
        plot_bars(axes, table, "scope", {"share_pct": "This run", "published_pct": "Sy 2019"})
        axes.set_xlabel(f"Share of {len(answers):,} A answers (%)")

    notes = (
        f"Asked of the authoritative servers for {run.options['subnet']}. The study asked through Google Public DNS, "
        f"to which some servers reveal a scope that they hide from others. {len(found) - len(answers):,} answers came "
        "only to a query without the subnet, and are left out."
    )
    return Content(table, draw, notes)


TTLS = Artifact("sy-fig-2.5", "TTLs of address records", ("dns",), "zerortt scan LIST --probes dns", _ttls)
SCOPES = Artifact("sy-text-ecs", "ECS scopes", ("dns",), "zerortt scan LIST --probes dns --subnet CIDR", _scopes)
