"""The testbed's client end, with unmodified clients in place of ours."""

import socket
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from OpenSSL import SSL

from zerortt.testbed.client import ClientNode
from zerortt.testbed.content import NAME
from zerortt.testbed.plans import Cell, Variant
from zerortt.testbed.shapes import Shape
from zerortt.testbed.tap import Tap, own_frames, round_trips

RTT_MS = 150


class StockClients(ClientNode):
    def start(self):
        self.build(1, "proposals", 0, True, ["turbotls"])
        self.warm_up(Cell(Shape(RTT_MS), (Variant("turbotls"),), (16,), 1))
        self.calibrate(Shape(RTT_MS))
        self._servers = self._clients[Variant("turbotls")].servers
        return self._servers["tls13"].implementation

    def firewall(self, nft, hook, rule):
        table = f"flush ruleset; table inet fault {{ chain c {{ type filter hook {hook} priority 0; {rule}; }}; }}"
        subprocess.run([nft, "-f", "-"], input=table, text=True, check=True)

    def fetch(self, kind, curl):
        """Fetch with curl, or else with OpenSSL's post-quantum hello. Return the body, round trips and packets."""
        server = self._servers[kind]
        with closing(Tap()) as tap, tempfile.TemporaryDirectory() as folder:
            Path(folder, "ca").write_bytes(self._servers["tls13"].roots)
            if curl:
                options = [
                    "-q",
                    "--noproxy",
                    "*",
                    "--cacert",
                    f"{folder}/ca",
                    "--connect-to",
                    f"::{server.address}:{server.port}",
                ]
                body = subprocess.run(
                    [curl, *options, f"https://{NAME}/file16"], capture_output=True, check=True
                ).stdout
            else:
                body = _with_openssl(server.peer)
            ended, captured = time.time(), tap.take()
        time.sleep(RTT_MS / 1000)
        return body, round_trips(own_frames(captured), RTT_MS / 1000, ended), [each.packet for each in captured]


def _with_openssl(peer):
    with socket.create_connection(peer) as sock:
        tls = SSL.Connection(SSL.Context(SSL.TLS_METHOD), sock)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tls.set_connect_state()
        tls.sendall(b"GET /file16 HTTP/1.0\r\n\r\n")
        return tls.recv(4096).partition(b"\r\n\r\n")[2]
