"""The testbed's samples, labelled and summarised."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from zerortt.analysis.intervals import median_interval

NOTE = "Spread is the interquartile range, and the interval is the median's, at 95%, which takes six samples."


def labelled(samples: pd.DataFrame) -> pd.DataFrame:
    """With the words for each one's `link`, `variant`, `load` and `implementation`.

    A variant names its key and exchange only where the stack was run with several.
    """

    def link(profile: object, rtt_ms: float, down: float, up: float, loss_pct: float) -> str:
        rate = "" if pd.isna(down) else f", {down:g}{f'/{up:g}' * (up != down)} Mbit/s"
        return (profile if isinstance(profile, str) else f"{rtt_ms:g} ms{rate}") + f", {loss_pct:g}% loss" * (
            loss_pct > 0
        )

    links = samples[["profile", "rtt_ms", "down_mbit", "up_mbit", "loss_pct"]].itertuples(index=False)
    samples = samples.assign(link=[link(*each) for each in links], variant=samples["stack"])
    for column in ("key", "exchange"):
        differs = samples.groupby(["link", "stack"])[column].transform("nunique") > 1
        samples["variant"] = samples["variant"].mask(differs, samples["variant"] + " " + samples[column])
    if "size_bytes" in samples:
        samples["load"] = samples["page"] if "page" in samples else samples["size_bytes"].map(format_size)
    same = samples["client"] == samples["server"]
    samples["implementation"] = samples["client"].where(same, samples["client"] + " to " + samples["server"])
    return in_order(samples)


def in_order(samples: pd.DataFrame) -> pd.DataFrame:
    """Stacks by name, but with Fast Open behind those without."""
    keys = samples.assign(name=samples["variant"].str.replace("tfo-", "tlsz").str.replace("tcp", "a"))
    order = [name for name in ("rtt_ms", "down_mbit", "link", "size_bytes", "name", "repeat") if name in keys]
    return samples.loc[keys.sort_values(order, kind="stable").index]


def format_size(size: int) -> str:
    return next(
        (f"{size / 2**bits:.4g} {unit}" for bits, unit in ((20, "MB"), (10, "kB")) if size >> bits), f"{size} B"
    )


def summary(samples: pd.DataFrame, by: Sequence[str], value: str, unit: str = "ms") -> pd.DataFrame:
    """Of each group: its good samples, and their median with its interval and the quartiles."""
    rows = []
    for keys, group in samples.groupby(list(by), sort=False):
        values = group[value].dropna().to_numpy(float)
        quartiles = np.percentile(values, [50, 25, 75]) if len(values) else [np.nan] * 3
        rows.append((*keys, len(values), len(group) - len(values), *quartiles, *median_interval(values)))
    figures = [f"{name}_{unit}" for name in ("median", "p25", "p75", "ci_low", "ci_high")]
    return pd.DataFrame(rows, columns=[*by, "samples", "failed", *figures])


def savings(samples: pd.DataFrame) -> pd.DataFrame:
    """Of labelled samples of the proposals: each against the baseline's that was taken with it."""
    together, rows = ["link", "key", "exchange", "repeat"], []
    theirs = samples[[*together, "stack", "first_byte_ms", "expected_round_trips"]].rename(
        columns={"stack": "baseline"}
    )
    pairs = samples.dropna(subset="baseline").merge(theirs, on=[*together, "baseline"], suffixes=("", "_before"))
    for _, own in pairs.groupby(["link", "variant"], sort=False):
        first, good = own.iloc[0], own[own["status"] == "ok"]
        saved_ms = (own["first_byte_ms_before"] - own["first_byte_ms"]).dropna().to_numpy(float)
        predicted_ms = first["rtt_ms"] * (first["expected_round_trips_before"] - first["expected_round_trips"])
        rows.append(
            (
                *first[["link", "rtt_ms", "proposal", "variant", "baseline"]],
                len(saved_ms),
                predicted_ms,
                np.median(saved_ms) if len(saved_ms) else np.nan,
                *median_interval(saved_ms),
                100 * np.mean([len(each) > 0 for each in good["linked_by"]]) if len(good) else np.nan,
                ", ".join(sorted({name for each in good["linked_by"] for name in each})),
            )
        )
    figures = ["predicted_ms", "measured_ms", "ci_low_ms", "ci_high_ms", "linked_pct", "linked_by"]
    return pd.DataFrame(rows, columns=["link", "rtt_ms", "proposal", "stack", "baseline", "samples", *figures])


def overview(samples: pd.DataFrame) -> pd.DataFrame:
    """An experiment's result for the terminal."""
    if "baseline" in samples and samples["baseline"].notna().any():
        return savings(labelled(samples)).drop(columns=["rtt_ms", "proposal"]).round(1)
    samples, is_bulk = labelled(samples), "size_bytes" in samples
    by, value = (["link", "load", "variant"], "done_ms") if is_bulk else (["link", "variant"], "first_byte_ms")
    table = summary(samples, by, value).rename(columns={"median_ms": value, "variant": "stack"})
    groups = samples.groupby(by, sort=False)
    if is_bulk:
        table["cpu_limited"] = groups["cpu_limited"].mean().fillna(0).to_numpy(float) >= 0.5
        if samples["lost_bytes"].notna().any():
            table["lost_pct"] = (
                100 * (groups["lost_bytes"].mean() / groups["size_bytes"].mean()).astype(float).to_numpy()
            )
    else:
        for column in ("connect_ms", "round_trips", "client_cpu_ms", "server_cpu_ms"):
            table[column] = groups[column].median().astype(float).to_numpy()
    return table.round(1)
