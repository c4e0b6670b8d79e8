import pytest

from tests.fuzz.readers import READERS
from zerortt.wire.exchange import Http2, Request


@pytest.mark.parametrize(("read", "sound"), READERS.values(), ids=READERS)
def test_each_readers_seed_is_sound(read, sound):
    assert read(sound)


@pytest.mark.parametrize("piece", [1, 100])
def test_an_origin_frame_does_not_cost_the_answer(piece):
    settings, origin, ok = "000000 04 00 00000000", "000000 0c 00 00000000", "000001 01 05 00000001 88"
    exchange, data = Http2(Request("a.test", "x")), bytes.fromhex(settings + origin + ok)
    for at in range(0, len(data), piece):
        exchange.receive(data[at : at + piece])
    assert [answer.status for answer in exchange.answers] == [200]
