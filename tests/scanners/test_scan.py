"""Which of two passes over a host the scan keeps."""

from zerortt.model import Status
from zerortt.scanners.probes.tfo import Tfo
from zerortt.scanners.probes.tls13 import Tls13
from zerortt.scanners.scan import should_replace


def test_a_second_pass_does_not_undo_a_yes():
    first = Tls13(status=Status.TIMEOUT, detail="", supported=True, resumed=True)
    assert should_replace(first, Tls13(supported=True, resumed=True, early_data_accepted=False))
    assert not should_replace(first, Tls13(supported=True, resumed=False, early_data_accepted=False))
    dropped = Tfo(status=Status.TIMEOUT, detail="", option_dropped=True)
    assert should_replace(dropped, Tfo(supported=True, data_accepted=True, option_dropped=False))
