"""The cause that a failed look-up carries."""

import errno
import os
import socket

import pytest
from dns.rdatatype import RdataType

from zerortt.model import Cause, Endpoint, Failure, OptOuts, Status
from zerortt.net.loop import run_blocking
from zerortt.net.policy import Policy
from zerortt.net.resolver import Resolver


def test_a_lack_of_sockets_is_not_blamed_on_the_resolver(monkeypatch):
    def exhausted(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    async def look_up(port):
        resolver = Resolver([Endpoint(None, "127.0.0.1", port)], Policy([], OptOuts()), 0, 1)
        with monkeypatch.context() as patch:
            patch.setattr("zerortt.net.channel._SHORTAGE_TIMEOUT_S", 0)
            patch.setattr(socket, "socket", exhausted)
            await resolver.lookup("a.test", RdataType.HTTPS)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        with pytest.raises(Failure) as raised:
            run_blocking(lambda: look_up(server.getsockname()[1]))
    assert (raised.value.status, raised.value.cause) == (Status.LOCAL_ERROR, Cause.OUT_OF_SOCKETS)
