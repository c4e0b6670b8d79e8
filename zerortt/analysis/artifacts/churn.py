"""How often a returning client meets another address."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Built, NoData
from zerortt.analysis.figures import COLOURS, plot_published
from zerortt.analysis.intervals import percent, wilson, with_wilson
from zerortt.analysis.published import published_value
from zerortt.analysis.results import FrameReader
from zerortt.store.tables import Run
from zerortt.units import format_duration

COMMAND = "zerortt churn --from-run RUN --where tfo.supported"


def _connections(reader: FrameReader, run: Run) -> tuple[pd.DataFrame, str]:
    """The connections of the hosts that offered the shortcut every time, numbered, and how they were chosen."""
    frame = reader.frame(run, "churn", "target", "round", "mechanism", "address", "issued")
    mechanism = run.options["mechanisms"][0]
    frame = frame[(frame["mechanism"] == mechanism) & ~frame["round"].isin(reader.store.untrustworthy_rounds(run.run))]
    hosts = frame.groupby("target")["issued"]
    offered, answered, rounds = hosts.sum(), hosts.count(), hosts.size()
    always = offered == rounds
    chosen = (
        f"{int(always.sum()):,} of {len(rounds):,} targets offered {mechanism} in every round and are the denominator"
    )
    if not answered.any():  # The addresses are known even where the shortcut cannot be probed.
        always = frame.groupby("target")["address"].count() == rounds
        chosen = f"{mechanism} gave no verdict, so the denominator is the {int(always.sum()):,} that always resolved"
    frame = frame[frame["target"].isin(always.index[always])].sort_values(["target", "round"])
    if frame.empty:
        raise NoData(f"no target offered {mechanism} in every round")
    varies = int(((offered > 0) & (offered < answered)).sum())
    notes = f"{chosen}; support varied at {varies:,}. Rounds were {format_duration(run.options['every'])} apart."
    numbered = frame.assign(k=frame.groupby("target").cumcount() + 1, new=~frame.duplicated(["target", "address"]))
    return numbered, f"{notes} Rounds that were missed or untrustworthy are left out."


def _addresses(reader: FrameReader, run: Run) -> Built:
    frame, notes = _connections(reader, run)
    per_host = frame.groupby("target")["address"].nunique()
    counts = per_host.value_counts().reindex(range(1, int(per_host.max()) + 1), fill_value=0)
    table = pd.DataFrame({"addresses": counts.index, "hosts": counts.to_numpy(), "of": len(per_host)})
    table["share_pct"] = 100 * table["hosts"] / len(per_host)
    table = with_wilson(table, "hosts", "of", "share_pct")
    single = 100 - (published_value("sy-fig-3.2", "share of hosts", "addresses > 1") or 0)
    table["published_pct"] = pd.Series([single], dtype=float)

    def draw(axes: Axes) -> None:
        axes.bar(table["addresses"], table["share_pct"], 0.6, color=COLOURS[5], label="This run")
        plot_published(axes, [(1, single)], "Sy 2019, at most")
        axes.set(xlabel="Distinct addresses", ylabel=f"Share of {len(per_host):,} hosts (%)")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)

    mean = published_value("sy-fig-3.2", "mean addresses per host")
    return Built(table, draw, f"{notes} The mean is {per_host.mean():.2f} addresses; the study's was {mean}.")


def failure_rates(reader: FrameReader, run: Run) -> tuple[pd.DataFrame, str]:
    """For each connection after the first, the share of hosts at a new address; and which hosts those are."""
    frame, notes = _connections(reader, run)
    rows = []
    for k, found in frame[frame["k"] > 1].groupby("k"):
        new, hosts = int(found["new"].sum()), len(found)
        printed = published_value("sy-fig-3.3", "failure rate", f"connection {k}")
        rows.append((k, new, hosts, percent(new, hosts), *wilson(new, hosts), printed))
    if not rows:
        raise NoData("no host has had a second round")
    names = ["connection", "new_address", "of", "share_pct", "ci_low_pct", "ci_high_pct", "published_pct"]
    return pd.DataFrame(rows, columns=names).astype({"published_pct": float}), notes


def _misses(reader: FrameReader, run: Run) -> Built:
    table, notes = failure_rates(reader, run)

    def draw(axes: Axes) -> None:
        share = table["share_pct"]
        errors = [(share - table["ci_low_pct"]).clip(lower=0), (table["ci_high_pct"] - share).clip(lower=0)]
        axes.errorbar(table["connection"], share, errors, fmt="o-", color=COLOURS[0], elinewidth=0.7, label="This run")
        plot_published(axes, zip(table["connection"], table["published_pct"], strict=True), "Sy 2019")
        axes.set(xlabel="Connection", ylabel="Hosts at a new address (%)", ylim=(-2, 103))
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)

    return Built(table, draw, f"At a new address, a cached TFO cookie misses. {notes}")


ADDRESSES = Artifact("sy-fig-3.2", "Distinct addresses per host", ("churn",), COMMAND, _addresses)
MISSES = Artifact("sy-fig-3.3", "Connections that meet a new address", ("churn",), COMMAND, _misses)
