import random

import pytest

from zerortt.wire.certificates import Certificate
from zerortt.wire.tickets import Layout, Sample, infer_key_name, shared_key_name, ticket_prefix

A, B = b"A" * 16, b"B" * 16


def samples(*tickets, length=200):
    chance = random.Random(1)
    whole = ((connection, (start + chance.randbytes(length))[:length]) for connection, start in tickets)
    return [Sample(connection, len(ticket), ticket_prefix(ticket)) for connection, ticket in whole]


@pytest.mark.parametrize(
    ("seen", "conclusion"),
    [
        (samples(), (None, None)),
        (samples((1, A)), (None, None)),
        (samples((1, A), (1, A)), (None, None)),
        (samples((1, A), (2, A)), (Layout.KEY_NAME, A)),
        (samples((1, A), (2, B), (3, B)), (Layout.KEY_NAME, B)),
        (samples((1, b""), (2, b"")), (Layout.NO_COMMON_NAME, None)),
        (samples((1, b"abcd"), (2, b"abcd")), (Layout.HEADER, None)),
        (samples((1, A + B), (2, A + B)), (Layout.HEADER, None)),
        (samples((1, A), (2, A), length=32), (Layout.HANDLE, None)),
    ],
)
def test_a_key_name_takes_two_connections_and_a_random_iv_behind_it(seen, conclusion):
    assert infer_key_name(seen) == conclusion


@pytest.mark.parametrize(
    ("starts", "length", "name"),
    [((A, A), 200, A), ((A, B), 200, None), ((b"", b""), 200, None), ((A + B, A + B), 200, None), ((A, A), 32, None)],
)
def test_two_tickets_share_a_name_only_under_one_key(starts, length, name):
    chance = random.Random(1)
    assert shared_key_name(*((start + chance.randbytes(length))[:length] for start in starts)) == name


@pytest.mark.parametrize(
    ("name", "host", "covered"),
    [
        ("*.a.test", "www.a.test", True),
        ("*.a.test", "a.test", False),
        ("*.a.test", "x.www.a.test", False),
        ("*.test", "a.test", False),
        ("*.0.2.1", "192.0.2.1", False),
        ("192.0.2.1", "192.0.2.1", True),
    ],
)
def test_a_wildcard_stands_for_one_label_of_a_name(name, host, covered):
    assert Certificate(b"", (name,)).covers(host) == covered
