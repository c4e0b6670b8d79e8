"""How numbers are written in the report's tables and charts."""

import pandas as pd
from matplotlib.figure import Figure

from zerortt.analysis.figures import bar_chart
from zerortt.analysis.tabular import cells

GAINS = pd.DataFrame({"link": ["near", "far"], "gain_pct": [-1.26, -0.001]})


def test_a_table_has_no_negative_zero():
    assert cells(GAINS) == [["near", "-1.3"], ["far", "0.00"]]


def test_a_bar_has_no_negative_zero():
    axes = Figure().subplots()
    bar_chart(GAINS, "link", {"gain_pct": ""}, "Gain")(axes)
    assert [label.get_text() for label in axes.texts] == ["-1.3", "0.0"]
