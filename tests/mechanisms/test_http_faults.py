"""A fault in the answer to our request costs no verdict about the handshake."""

import pytest
from aioquic.h3.connection import ErrorCode, FrameType, encode_frame

import zerortt as api
from tests.support.handlers import healthy, scan
from tests.support.running import export, lab_of, list_entry
from zerortt.lab.hosts import LabHost, Server
from zerortt.lab.responders import Responder
from zerortt.lab.tls13 import Tls13Server
from zerortt.lab.toplist import HTTP3_HOSTS

PLAIN = LabHost("plain.test", Server.TLS13, ("1.3",), early_data="on", quic="retry")
BARE = LabHost("bare.test", Server.TLS13, ("1.3",), tickets=False, quic="retry", token_s=0)
VERDICTS = ("new_token", "token_skips_retry", "resumed", "early_data_accepted")


def on_stream(data, end=True):
    return lambda http, stream: http.quic_connection.send_stream_data(stream, data, end)


HTTP3_FAULTS = {
    "no status": lambda http, stream: http.send_headers(stream, [(b"server", b"lab")], True),
    "a status that is no number": lambda http, stream: http.send_headers(stream, [(b":status", b"OK")]),
    "bad QPACK": on_stream(encode_frame(FrameType.HEADERS, b"\xff\xff\xff\xff")),
    "data before headers": on_stream(encode_frame(FrameType.DATA, b"x"), end=False),
    "half a frame": on_stream(b"\x01\x20abc"),
    "an empty stream": on_stream(b""),
    "a reset stream": lambda http, stream: http.quic_connection.reset_stream(stream, ErrorCode.H3_INTERNAL_ERROR),
    "settings twice": lambda http, _: http.quic_connection.send_stream_data(3, encode_frame(FrameType.SETTINGS, b"")),
}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with lab_of(tmp_path_factory.mktemp("http"), [PLAIN, BARE, *HTTP3_HOSTS]) as lab:
        yield lab


@pytest.fixture
def quic_row(own, db, monkeypatch):
    for name, value in own.environment.items():
        monkeypatch.setenv(name, value)

    def row_of(host, fault=None):
        if fault:
            monkeypatch.setattr(
                "zerortt.lab.quic._Session._answer", lambda _, http, asked: fault(http, asked.stream_id)
            )
        api.scan(list_entry(own, host.name), db=db, probes="quic", per_address=0, timeout=3, single_pass=True)
        [row] = export(db, "quic")
        return row

    return row_of


@pytest.mark.parametrize("host", HTTP3_HOSTS, ids=lambda host: host.http3_quirk)
def test_an_http3_field_that_browsers_pass_over_costs_nothing(quic_row, host):
    row = quic_row(host)
    assert [row[name] for name in VERDICTS] == [True] * 4
    assert (row["status"], row["http_status"], row["early_data_http_status"]) == ("ok", 200, 200)


@pytest.mark.parametrize("host", [PLAIN, BARE], ids=lambda host: host.name)
@pytest.mark.parametrize("fault", HTTP3_FAULTS.values(), ids=HTTP3_FAULTS)
def test_a_broken_http3_answer_costs_only_its_status(quic_row, host, fault):
    row = quic_row(host, fault)
    assert [row[name] for name in VERDICTS] == [host is PLAIN] * 4
    assert (row["status"], row["http_status"]) == ("ok", None)


@pytest.mark.parametrize("host", [PLAIN, BARE], ids=lambda host: host.name)
def test_a_server_that_closes_over_our_request_is_judged_without_one(quic_row, host):
    row = quic_row(host, lambda http, _: http.quic_connection.close(ErrorCode.H3_INTERNAL_ERROR))
    assert [row[name] for name in VERDICTS] == [host is PLAIN] * 4
    assert row["status"] == "ok"


@pytest.mark.parametrize("tickets", [True, False])
@pytest.mark.parametrize("alpn", ["http/1.1", "h2"])
@pytest.mark.parametrize("answer", [b"\0\0\x01\x01\x04\0\0\0\x01\xff\r\n\r\n", None], ids=["garbage", "hangs up"])
def test_a_broken_answer_over_tcp_costs_only_its_status(db, monkeypatch, alpn, answer, tickets):
    def respond(*_):
        if answer is None:
            raise EOFError  # The lab closes the socket.
        return answer

    monkeypatch.setattr(Responder, "_http2" if alpn == "h2" else "_http1", respond)
    early_data = "on" if answer else "declined"
    row = scan(healthy(Tls13Server, alpn=(alpn,), tickets=tickets, early_data=early_data), db, "tls13", timeout=3)
    assert (row["status"], row["http_status"], row["resumed"]) == ("ok", None, tickets)
    assert row["early_data_accepted"] == bool(tickets and answer)
