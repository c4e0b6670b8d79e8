import pandas as pd
import pytest

from zerortt.analysis.artifacts.linkability import matrix


@pytest.mark.parametrize(
    ("scenario", "verdict", "linked_s", "cell"),
    [
        ("gap", "linked", 600.0, "linked ≥10 min"),
        ("gap", "linked", 60.0, "linked 1 min"),
        ("gap", "protected", None, "protected at 1 min"),
        ("gap", "not used", None, "not used"),
        ("prolongation", "linked", 60.0, "linked ≥1 min"),
        ("prolongation", "protected", None, "protected"),
        ("expired-hint", "not applicable", None, "n/a"),
    ],
)
def test_a_cell_is_bounded_by_the_gaps_that_were_tried(scenario, verdict, linked_s, cell):
    """The control follows after a second. The gaps are a minute and ten minutes, and one visit connects twice."""
    own = {"browser": "firefox", "mechanism": "tls13-psk"}
    times = pd.to_datetime([0, 1, 61.04, 62, 661.08], unit="s", utc=True)
    connections = pd.DataFrame({**own, "scenario": "gap", "visit": [1, 2, 3, 3, 4], "time": times})
    tests = pd.DataFrame([{**own, "scenario": scenario, "verdict": verdict, "linked_s": linked_s}])
    assert matrix(tests, connections).to_dict("records") == [{"scenario": scenario, "tls13-psk": cell}]
