"""What TFO saves a returning client under the measured churn."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts import churn
from zerortt.analysis.artifacts.base import Artifact, Built
from zerortt.analysis.figures import plot_bars
from zerortt.analysis.models.roundtrips import tfo_savings
from zerortt.analysis.published import published_value
from zerortt.analysis.results import FrameReader
from zerortt.store.tables import Run

_ID, _SECONDARY_HOSTS, _RTT_MS, _REVISITS = "sy-tab-3.6", 19, 60, 3


def _build(reader: FrameReader, run: Run) -> Built:
    rates, notes = churn.failure_rates(reader, run)
    data, worst, best = (
        tfo_savings(list(rates[column] / 100), _SECONDARY_HOSTS, _RTT_MS)
        for column in ("share_pct", "ci_high_pct", "ci_low_pct")
    )
    changes = (published_value(_ID, "TFO/TLS mean delay change", f"revisit {n}") for n in data["revisit"])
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

    def draw(axes: Axes) -> None:
        shown = table.head(_REVISITS).assign(revisit=lambda rows: "Revisit " + rows["revisit"].astype(str))
        labels = {"TFO_saved_ms": "TFO", "TCP_FOP_saved_ms": "TCP FOP", "published_TFO_saved_ms": "Sy 2019, TFO"}
        plot_bars(axes, shown, "revisit", labels)
        axes.set_xlabel(f"Mean delay saved at {_RTT_MS} ms RTT (ms)")

    model = (
        f"A model of a page with one primary host and then {_SECONDARY_HOSTS} in parallel, all with TFO, whose cookies "
        "miss independently at the measured rates. TCP FOP always saves both round trips."
    )
    return Built(table, draw, f"{model} {notes}")


SAVINGS = Artifact(_ID, "Round trips saved by TFO and TCP FOP", ("churn",), churn.COMMAND, _build)
