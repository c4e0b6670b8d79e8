"""Running a proxy from the command line."""

import ipaddress
import threading
from collections.abc import Callable, Sequence
from contextlib import closing

from zerortt.errors import InputError
from zerortt.lab.embedded import EmbeddedServers, StreamHandler, listener
from zerortt.model import Peer
from zerortt.readers.names import BadValue, is_address, parse_host

Listen = Callable[[EmbeddedServers, str, int], object]


def peer_of(text: str, what: str, port: int | None, *, names: bool = False) -> Peer:
    """Parse the argument `what` as an address, or with `names` a host, and a port that defaults to `port`."""
    try:
        host = parse_host(text)
    except BadValue as reason:
        raise InputError(f"{what} {text!r}: {reason}") from None
    if not (host.is_address or names) or not (chosen := host.port or port):
        raise InputError(
            f"{what} {text!r}: give {'a host' if names else 'an IP address'} and a port, as in 127.0.0.1:443"
        )
    return host.name, chosen


def ranges_of(texts: Sequence[str], what: str) -> list[str]:
    try:
        return [str(ipaddress.ip_network(word.strip(), strict=False)) for text in texts for word in text.split(",")]
    except ValueError as reason:
        raise InputError(f"{what}: {reason}") from None


def on_tcp(handle: StreamHandler) -> Listen:
    return lambda embedded, address, port: embedded.serve_tcp(listener(address, port), handle)


def _refuse_loop(where: Peer, onward: Peer) -> None:
    if where[1] != onward[1] or not is_address(onward[0]):
        return
    own, other = ipaddress.ip_address(where[0]), ipaddress.ip_address(onward[0])
    if own == other or (own.is_unspecified and other.is_loopback and own.version == other.version):
        raise InputError(f"it would connect to itself at {onward[0]} port {onward[1]}: choose another --listen")


def serve(listen: Listen, at: str, say: Callable[[str], None], onward: Peer | None = None) -> None:
    """Run a proxy `at` the value of --listen until it is interrupted. `onward` is where it connects to, if fixed."""
    where = peer_of(at, "--listen", None)
    if onward:
        _refuse_loop(where, onward)
    with closing(EmbeddedServers()) as embedded:
        try:
            listen(embedded, *where)
        except OSError as error:
            raise InputError(f"cannot listen on {where[0]} port {where[1]}: {error.strerror}") from None
        say(f"listening on {at} until Ctrl-C")
        threading.Event().wait()
