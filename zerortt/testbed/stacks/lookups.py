"""The DNS question that every lookup asks, and a client for plain UDP."""

import base64
import socket
from contextlib import suppress

from zerortt.testbed.content import NAME
from zerortt.testbed.devices import SERVER
from zerortt.testbed.stacks.base import Client, Stopwatch
from zerortt.wire import addresses
from zerortt.wire.exchange import Request

_ASKED = addresses.push_question(NAME, 4)
_QUERY = addresses.push_query(0, _ASKED)
_PATH = f"/dns-query?dns={base64.urlsafe_b64encode(_QUERY).rstrip(b'=').decode()}"
_RESEND_S = 1

QUESTION = Request(NAME, "zerortt", "GET", _PATH, (("Accept", "application/dns-message"),), _QUERY)


def expect_address(watch: Stopwatch, answer: bytes) -> None:
    found = addresses.pull_addresses(answer, _ASKED) if addresses.answers(answer, _ASKED) else None
    watch.expect("address in the answer", found and found.addresses == [SERVER])


class Udp(Client):
    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.connect(self.server.peer)
            sock.settimeout(_RESEND_S + watch.rtt_s)
            watch.mark("request")
            while watch.elapsed_s < watch.timeout_s:
                sock.send(_QUERY)
                with suppress(TimeoutError):
                    answer = sock.recv(2048)
                    watch.mark("first_byte")
                    watch.mark("done")
                    expect_address(watch, answer)
                    return
        raise TimeoutError
