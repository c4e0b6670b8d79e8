"""How often a returning client meets another address, and what TFO then saves it."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Content, first_drawn, share_table
from zerortt.analysis.figures import COLOURS, bar_chart, has_overlay, plot_published
from zerortt.analysis.models.roundtrips import tfo_savings
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run
from zerortt.units import format_duration

_SECONDARY_HOSTS, _RTT_MS, _REVISITS = 19, 60, 3


def _connections(reader: FrameReader, run: Run) -> tuple[pd.DataFrame, str]:
    """Return the numbered connections to the hosts that offered the shortcut in every round, and a note on them."""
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


def addresses(reader: FrameReader, run: Run) -> Content:
    frame, notes = _connections(reader, run)
    per_host = frame.groupby("target")["address"].nunique()
    counts = per_host.value_counts().reindex(range(1, int(per_host.max()) + 1), fill_value=0)
    single = 100 - cited_value("sy-fig-3.2", "share of hosts", "addresses > 1")
    rows = ((number, hosts, len(per_host), single if number == 1 else None) for number, hosts in counts.items())
    table = share_table(rows, "addresses", "hosts", "of")

    def draw(axes: Axes) -> None:
        axes.bar(table["addresses"], table["share_pct"], 0.6, color=COLOURS[5], label="This run" * has_overlay(axes))
        plot_published(axes, [(1, single)], "Sy 2019, at most")
        axes.set(xlabel="Distinct addresses", ylabel=f"Share of {len(per_host):,} hosts (%)")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)

    mean = published_value("sy-fig-3.2", "mean addresses per host")
    return Content(table, draw, f"{notes} The mean is {per_host.mean():.2f} addresses; the study's was {mean}.")


def failure_rates(reader: FrameReader, run: Run) -> tuple[pd.DataFrame, str]:
    """Return the share of hosts at a new address for each connection after the first, and a note on the hosts."""
    frame, notes = _connections(reader, run)
    rows = [
        (k, int(found["new"].sum()), len(found), published_value("sy-fig-3.3", "failure rate", f"connection {k}"))
        for k, found in frame[frame["k"] > 1].groupby("k")
    ]
    if not rows:
        raise NoData("no host has had a second round")
    return share_table(rows, "connection", "new_address", "of"), notes


def misses(reader: FrameReader, run: Run) -> Content:
    table, notes = failure_rates(reader, run)

    def draw(axes: Axes) -> None:
        share = table["share_pct"]
        errors = [(share - table["ci_low_pct"]).clip(lower=0), (table["ci_high_pct"] - share).clip(lower=0)]
        label = "This run" * has_overlay(axes)
        axes.errorbar(table["connection"], share, errors, fmt="o-", color=COLOURS[0], elinewidth=0.7, label=label)
        plot_published(axes, zip(table["connection"], table["published_pct"], strict=True), "Sy 2019")
        axes.set(xlabel="Connection", ylabel="Hosts at a new address (%)", ylim=(-2, 103))
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)

    return Content(table, draw, f"At a new address, a cached TFO cookie misses. {notes}")


def savings(reader: FrameReader, run: Run) -> Content:
    rates, notes = failure_rates(reader, run)
    data, worst, best = (
        tfo_savings(list(rates[column] / 100), _SECONDARY_HOSTS, _RTT_MS)
        for column in ("share_pct", "ci_high_pct", "ci_low_pct")
    )
    changes = (published_value("sy-tab-3.6", "TFO/TLS mean delay change", f"revisit {n}") for n in data["revisit"])
    table = pd.DataFrame(
        {
            "revisit": data["revisit"],
            "hosts": rates["of"],
            "failure_pct": 100 * data["failure_rate"],
            **{f"saves_{n}_RTT_pct": 100 * data[f"p_save_{n}"] for n in range(3)},
            "TFO_saved_ms": data["saved_ms"],
            "ci_low": worst["saved_ms"],
            "ci_high": best["saved_ms"],
            "TCP_FOP_saved_ms": data["fop_saved_ms"],
            "published_TFO_saved_ms": -pd.Series(changes, dtype=float),
        }
    )
    shown = table.head(_REVISITS).assign(revisit=lambda rows: "Revisit " + rows["revisit"].astype(str))
    labels = {"TFO_saved_ms": "TFO", "TCP_FOP_saved_ms": "TCP FOP", "published_TFO_saved_ms": "Sy 2019, TFO"}
    draw = bar_chart(shown, "revisit", labels, f"Modelled mean saving at {_RTT_MS} ms RTT (ms)")
    model = (
        f"A model of a page with one primary host and then {_SECONDARY_HOSTS} in parallel, all with TFO, whose cookies "
        "miss independently at the measured rates. TCP FOP always saves both round trips."
    )
    caveat = f"The savings are a model's, for a page of {1 + _SECONDARY_HOSTS} hosts at the measured failure rates."
    not_drawn = first_drawn(_REVISITS, len(table), "revisits")
    return Content(table, draw, f"{model} {notes}", caveat=caveat, not_drawn=not_drawn)
