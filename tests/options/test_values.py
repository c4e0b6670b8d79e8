"""A bad value for an option is refused before anything is written."""

import pytest

from tests.support.running import zerortt


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("scan a.test --probes tls14", "choose from"),
        ("scan a.test --rate -1", "--rate"),
        ("scan a.test --rate nan", "--rate"),
        ("scan a.test --timeout soon", "duration"),
        ("scan a.test --allow nonsense", "--allow"),
        ("scan a.test --resolver dns.test", "IP address"),
        ("scan a.test --contact x@a.test\r\nEvil:1", "--contact"),
    ],
)
def test_a_bad_value_is_one_line_and_status_2(tmp_path, arguments, cause):
    done = zerortt(*arguments.split(" "), status=2, cwd=tmp_path)
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []
