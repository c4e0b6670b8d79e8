"""How many hosts honour each other's credentials."""

from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Content, distributions
from zerortt.analysis.figures import has_overlay, plot_cdf, plot_published
from zerortt.analysis.intervals import percent, wilson
from zerortt.analysis.published import cited_value, published_value
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run

_ID = "sy-fig-4.9"


def group_sizes(reader: FrameReader, run: Run) -> Content:
    if run.options.get("within_pages"):
        lists = [each for each in reader.store.runs() if each.study == "sharing" and not each.options["within_pages"]]
        if reader.is_of_one_run or not lists:
            raise NoData(f"run {run.run} paired only hosts on the same page")
        run = ([each for each in lists if each.complete] or lists)[-1]
    frame = reader.frame(run, "groups", "host", "mechanism", "size", "resolved")
    largest_first = frame.sort_values("size", ascending=False, kind="stable")
    frame = largest_first.drop_duplicates(["host", "mechanism"]).sort_index()
    found = {str(name): rows for name, rows in frame.groupby("mechanism", sort=False) if rows["size"].notna().any()}
    if not found:
        raise NoData("no host has a group yet")
    alone, many = (
        cited_value(_ID, "share of Top 1K", x) for x in ("no sharing or no resumption", "shares with >= 25 other sites")
    )
    largest = published_value(_ID, "largest group (Google)") or 0
    curves = distributions({name: rows["size"] for name, rows in found.items()}, "group_size")
    table = []
    for name, rows in found.items():
        sizes, (shared, sampled) = rows["size"].dropna(), reader.store.sampled_pairs(run.run, name)
        table.append(
            {
                "mechanism": name,
                "hosts": len(sizes),
                "null": int(rows["size"].isna().sum()),
                "unresolved": int((~rows["resolved"].fillna(True)).sum()),
                "alone_pct": percent(lone := int((sizes == 1).sum()), len(sizes)),
                **dict(zip(("ci_low_pct", "ci_high_pct"), wilson(lone, len(sizes)), strict=True)),
                "with_25_others_pct": percent(int((sizes > 25).sum()), len(sizes)),
                "largest": int(sizes.max()),
                "sampled_pairs": sampled,
                "of_which_share": shared,
                "missed_at_most_pct": wilson(shared, sampled)[1],
            }
        )
    table.append({"mechanism": "published", "alone_pct": alone, "with_25_others_pct": many, "largest": int(largest)})
    counts = ("hosts", "null", "unresolved", "sampled_pairs", "of_which_share")

    def draw(axes: Axes) -> None:
        right = 1.3 * max(float(curves["group_size"].max()), largest if has_overlay(axes) else 10)
        plot_cdf(axes, curves, "group_size", 0.9, right)
        plot_published(axes, [(1, alone), (25, 100 - many), (largest, 100)], "Sy 2019, Top 1K")
        ticks = [10**power for power in range(7) if 10**power <= right]
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.set(xlabel="Hosts in the group", ylabel="Cumulative share of hosts (%)")

    notes = (
        "Of the hosts that gave a verdict. As in the study, one without resumption counts as alone. An unresolved host "
        "may belong to a larger group. “Missed at most” is the upper end of the 95% interval for the share of "
        "pairs without a common key, certificate or network that do share."
    )
    summary = pd.DataFrame(table).astype(dict.fromkeys(counts, "Int64"))
    content = Content(summary, draw, notes, curves, (run,), from_others_alone=True)
    return replace(content, for_paper=replace(content, table=summary[:-1]))
