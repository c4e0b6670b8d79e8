import math
import subprocess

import pytest

from tests.support.isolation import need_program
from zerortt.analysis.intervals import median_interval
from zerortt.lab.openssl import dh_parameters
from zerortt.testbed import options as declared
from zerortt.testbed import plans
from zerortt.testbed.calibration import deviation
from zerortt.testbed.shapes import Shape
from zerortt.testbed.tap import Frame, round_trips


def frames(script):
    """`>` goes out, `<` comes in, and a dot marks a bare acknowledgement. Times are in RTTs."""
    return [Frame(float(word[1:].rstrip(".")), word[0] == ">", 60, word[-1] != ".") for word in script.split()]


@pytest.mark.parametrize(
    ("script", "count"),
    [
        (">0 <1 >1.01 <2.01", 2),
        (">0 <1 >1.01 <1.02 >1.03 <1.04 <2.04", 2),
        (">0 <1 >1.01. <5", 1),
        (">0 >1 >3 <4", 1),
    ],
    ids=["two turns", "a flight in pieces", "a slow server", "retransmissions"],
)
def test_only_what_could_be_an_answer_adds_a_round_trip(script, count):
    assert round_trips(frames(script), 1, 9) == count


@pytest.mark.parametrize(
    ("rtt_ms", "found", "is_off"),
    [
        (100, (104.9, 9.6, 1), False),
        (100, (105.1, 10, 1), True),
        (2, (2.9, 10, 1), False),
        (2, (3.1, 10, 1), True),
        (2, (2, 9.4, 1), True),
        (2, (2, 10, 1.06), True),
        (2, (None, 10, 1), True),
    ],
)
def test_a_link_may_be_off_by_five_percent_or_a_millisecond(rtt_ms, found, is_off):
    assert bool(deviation(Shape(rtt_ms, 10, 1), *found)) == is_off


def test_the_medians_interval_has_the_textbooks_ranks():
    assert [median_interval(range(1, size + 1)) for size in (6, 10, 100)] == [(1, 6), (2, 9), (40, 61)]
    assert all(map(math.isnan, median_interval(range(5))))


def test_openssl_knows_our_dh_group():
    command = [need_program("openssl"), "pkeyparam", "-text"]
    assert b"ffdhe2048" in subprocess.run(command, input=dh_parameters(2048), capture_output=True, check=True).stdout


def planned(experiment, **options):
    return plans.plan(experiment, declared.TestbedOptions.of(options))


def test_an_option_replaces_only_its_part_of_the_preset():
    cells = planned("transfer", preset="paper", mbit="100", stacks="tls12")
    assert [(cell.shape.rtt_ms, len(cell.loads), cell.runs) for cell in cells] == [(20, 3, 10), (200, 3, 10)]
    assert {variant.exchange for variant in cells[0].variants} == {"x25519", "dhe"}
    assert [cell.runs for cell in planned("handshakes", preset="paper", rtt="0.3,50")] == [10_000, 1000]
    assert [cell.variants[0].key for cell in planned("throughput", rtt="132")] == ["ecdsa", "pq-sized"]


def test_the_small_dh_group_is_a_safe_prime():
    command = [need_program("openssl"), "pkeyparam", "-check", "-text"]
    assert b"(1024 bit)" in subprocess.run(command, input=dh_parameters(1024), capture_output=True, check=True).stdout
