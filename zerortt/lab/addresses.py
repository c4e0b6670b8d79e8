"""Allocating loopback addresses and ports."""

import socket
from itertools import count

from zerortt.net.channel import socket_family

# Loopback, so that nothing could leave the machine, and outside the range that the lab allows.
BLOCKED_ADDRESS = "127.255.0.1"
ALLOWED = ("127.0.0.0/9", "::1/128")


def can_bind(address: str, port: int = 0, kind: socket.SocketKind = socket.SOCK_STREAM) -> bool:
    try:
        with socket.socket(socket_family(address), kind) as sock:
            sock.bind((address, port))
    except OSError:
        return False
    return True


class AddressAllocator:
    """Gives each server its own address if loopback has many, and the standard port if `isolated` in a namespace."""

    def __init__(self, isolated: bool, block: int = 1) -> None:
        self.isolated = isolated
        self.many_addresses = can_bind(f"127.{block}.0.1")
        self.ipv6 = can_bind("::1")
        self._addresses = (f"127.{block}.{n % 250}.{1 + n // 250}" for n in count(1))
        self._taken: set[int] = set()

    def address(self) -> str:
        return next(self._addresses) if self.many_addresses else "127.0.0.1"

    def port(self, address: str, usual: int | None = None) -> int:
        """Return `usual` if possible, or else a port that is free for both TCP and UDP."""
        if usual and self.isolated and self.many_addresses:
            return usual
        while True:
            with socket.socket(socket_family(address)) as sock:
                sock.bind((address, 0))
                port = int(sock.getsockname()[1])
            if port not in self._taken and can_bind(address, port, socket.SOCK_DGRAM):
                self._taken.add(port)
                return port
