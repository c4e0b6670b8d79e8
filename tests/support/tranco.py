"""A stand-in for Tranco."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

DOWNLOAD = "/download/X5K9N/2"
LIST = b"1,zero-rtt.test\r\n2,nxdomain.test\r\n"


@contextmanager
def serving_tranco():
    """Yield the stand-in's answers by path, which a test may change, and the environment that selects it."""
    about = json.dumps({"list_id": "X5K9N", "available": True, "download": f"https://tranco.test{DOWNLOAD}"}).encode()
    routes = {"/api/lists/date/latest": [about], "/api/lists/date/20260131": [about], DOWNLOAD: [LIST]}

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

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield routes, {"ZERORTT_TRANCO_URL": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()
