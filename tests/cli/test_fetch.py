"""`hosts --fetch` against a stand-in for Tranco."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.running import export, zerortt

LIST = b"1,zero-rtt.test\r\n2,nxdomain.test\r\n"


@pytest.fixture
def tranco(tmp_path):
    about = json.dumps({"list_id": "X5K9N", "available": True}).encode()
    routes = {"/api/lists/date/latest": [about], "/api/lists/date/20260131": [about], "/download/X5K9N/1000000": [LIST]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answers = routes.get(self.path, [404])
            answer = answers.pop(0) if len(answers) > 1 else answers[0]
            body, promised = (
                (b"", 0) if isinstance(answer, int) else answer if isinstance(answer, tuple) else (answer, len(answer))
            )
            self.send_response(answer if isinstance(answer, int) else 200)
            self.send_header("Content-Length", promised)
            self.end_headers()
            self.wfile.write(body)

    def fetch(*arguments, status=0):
        env = {"ZERORTT_TRANCO_URL": f"http://127.0.0.1:{server.server_port}"}
        return zerortt("hosts", "--fetch", "tranco", *arguments, env=env, cwd=tmp_path, status=status)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield routes, fetch
        server.shutdown()


def test_the_list_id_follows_a_download_into_the_run(tranco, tmp_path, lab, db):
    routes, fetch = tranco
    routes["/download/X5K9N/1000000"] = [b"", 503, LIST]
    assert "X5K9N" in fetch("--date", "2026-01-31").stderr
    path = tmp_path / "datasets" / "tranco_X5K9N.csv"
    assert path.read_bytes() == LIST
    zerortt("scan", path, "--db", db, "--probes", "tls13", "--tries", 0, lab=lab)
    assert export(db, "runs")[0]["list_id"] == "X5K9N"


@pytest.mark.parametrize(
    ("answer", "cause"), [(b"", "empty"), ((LIST, 999), "broke off"), (b"<html>", "something other")]
)
def test_a_bad_download_leaves_no_file(tranco, tmp_path, answer, cause):
    routes, fetch = tranco
    routes["/download/X5K9N/1000000"] = [answer]
    assert cause in fetch(status=3).stderr
    assert list((tmp_path / "datasets").iterdir()) == []


def test_a_day_without_a_list_and_an_id_that_is_a_path_are_refused(tranco):
    routes, fetch = tranco
    assert "no list for 2001-01-01" in fetch("--date", "2001-01-01", status=2).stderr
    routes["/api/lists/date/latest"] = [b'{"list_id": "../../x"}']
    assert "no list id" in fetch(status=3).stderr
