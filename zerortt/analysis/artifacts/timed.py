"""Selecting, describing and drawing timed samples, for the artifacts that show them."""

from collections.abc import Collection

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis import samples
from zerortt.analysis.artifacts.base import Series, distributions
from zerortt.analysis.figures import Draw, plot_cdf
from zerortt.analysis.results import FrameReader, NoData
from zerortt.store.tables import Run


def samples_of(reader: FrameReader, run: Run) -> pd.DataFrame:
    """Return the labelled samples of a testbed run."""
    return reader.derived(_read, run)


def _read(reader: FrameReader, run: Run) -> pd.DataFrame:
    table = reader.store.table(run.tables[-1])
    found = reader.frame(run, table.name, *(column.name for column in table.columns))
    return samples.labelled(require_ok(found, "good sample"))


def require_ok(found: pd.DataFrame, what: str) -> pd.DataFrame:
    if not (found["status"] == "ok").any():
        raise NoData(f"the run has no {what}")
    return found


def lossless(reader: FrameReader, run: Run) -> pd.DataFrame:
    """Return the samples of links without loss, which alone compare with the studies' values."""
    found = samples_of(reader, run)
    return require_ok(found[found["loss_pct"] == 0], "sample without loss")


def on_links_of(found: pd.DataFrame, leading: Collection[str], stacks: Collection[str]) -> pd.DataFrame:
    """Return the samples of `stacks` on the links and with the keys at which one of `leading` succeeded."""
    setting = [found[column] for column in ("link", "key", "exchange")]
    is_leader = found["stack"].isin(leading) & (found["status"] == "ok")
    has_leader = is_leader.groupby(setting, dropna=False).transform("any")
    return require_ok(found[has_leader & found["stack"].isin(stacks)], f"sample of {' or '.join(leading)}")


def distinct_names(found: pd.DataFrame, names: "pd.Series[str]") -> "pd.Series[str]":
    """Add the key and the key exchange to each name that would otherwise stand for several."""
    for column in ("key", "exchange"):
        differs = found[column].groupby(names).transform("nunique") > 1
        names = names.mask(differs, names + " " + found[column])
    return names


def setting_note(found: pd.DataFrame) -> str:
    """Describe the samples' links, keys, clients and servers."""
    suites = (found["key"].str.upper() + " with " + found["exchange"]).dropna().unique()
    pairs = found.groupby("implementation", sort=False)["variant"].unique()
    who = "; ".join(f"{pair} for {', '.join(variants)}" for pair, variants in pairs.items())
    keys = f" Keys: {', '.join(suites)}." if len(suites) else ""
    return f"Links: {'; '.join(found['link'].unique())}.{keys} Client and server: {who}."


def link_note(reader: FrameReader, run: Run, found: pd.DataFrame) -> str:
    links = reader.frame(run, "calibrations", "status", "rtt_ms", "measured_rtt_ms")
    off_ms = (links["measured_rtt_ms"] - links["rtt_ms"])[links["status"] == "ok"].abs().max()
    return f"{setting_note(found)} The measured RTT was within {off_ms:.2f} ms of its setting. {samples.NOTE}"


def curves(series: Series, x: str, label: str) -> tuple[pd.DataFrame, Draw]:
    """Return the numbers behind a CDF of each series, and a function that draws them."""
    data = distributions(series, x)

    def draw(axes: Axes) -> None:
        plot_cdf(axes, data, x, min(0, data[x].min()), 1.05 * data[x].max())
        axes.set(xlabel=label, ylabel="Samples (%)")

    return data, draw


def split(found: pd.DataFrame, by: str, value: str) -> Series:
    """Return the non-null values of each group that has any."""
    groups = found.dropna(subset=value).groupby(by, sort=False)
    return {str(name): group[value].astype(float) for name, group in groups}
