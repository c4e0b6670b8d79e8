"""Every stack, by the experiments that can use it. A new one is a client and a line here."""

from functools import partial

from zerortt.testbed.stacks.base import CLASSICAL, FOR_TLS12, FOR_TLS13, Stack
from zerortt.testbed.stacks.datagrams import Dtls
from zerortt.testbed.stacks.lookups import Udp
from zerortt.testbed.stacks.pages import PageLoad
from zerortt.testbed.stacks.quic import Quic
from zerortt.testbed.stacks.streams import LibraryTls, OwnTls13, Tcp

_doq = partial(Quic, alpn="doq")
_TLS = (
    Stack("tls12", 4, ("tls12",), FOR_TLS12, LibraryTls),
    Stack("tls12-resumed", 3, ("tls12",), FOR_TLS12, partial(LibraryTls, resume=True)),
    Stack("tls13", 3, ("tls13",), FOR_TLS13, OwnTls13),
    Stack("tls13-resumed", 3, ("tls13",), FOR_TLS13, partial(OwnTls13, resume=True)),
    Stack("tls13-0rtt", 2, ("tls13",), FOR_TLS13, partial(OwnTls13, resume=True, early=True)),
)
_HANDSHAKES = (
    Stack("tcp", 2, ("http",), (), Tcp),
    *_TLS,
    *(Stack(f"tfo-{s.name}", s.round_trips - 1, s.needs, s.exchanges, partial(s.client, tfo=True)) for s in _TLS),  # type: ignore[call-arg]
    Stack("dtls12", 4, ("dtls12",), FOR_TLS12, Dtls),
    Stack("quic", 2, ("quic",), FOR_TLS13, Quic),
    Stack("quic-retry", 3, ("quic-retry",), FOR_TLS13, Quic),
    Stack("quic-token", 2, ("quic-retry",), FOR_TLS13, partial(Quic, token=True)),
    Stack("quic-0rtt", 1, ("quic",), FOR_TLS13, partial(Quic, early=True)),
)
_TRANSFERS = (
    *(stack for stack in _HANDSHAKES if stack.name in ("tcp", "tls12", "dtls12", "quic")),
    Stack("tls13", 3, ("tls13",), CLASSICAL, LibraryTls),
)
_LOOKUPS = (
    Stack("doudp", 1, ("udp",), (), Udp),
    Stack("dot", 3, ("dot",), FOR_TLS13, OwnTls13),
    Stack("doh", 3, ("doh",), FOR_TLS13, OwnTls13),
    Stack("doq", 2, ("doq+h3",), FOR_TLS13, _doq),
    Stack("h3", 2, ("doq+h3",), FOR_TLS13, Quic),
    Stack("h3-0rtt", 1, ("doq+h3",), FOR_TLS13, partial(Quic, early=True)),
)
_PAGE_LOADS = (
    Stack("doudp+h3", 3, ("udp", "doq+h3"), FOR_TLS13, partial(PageLoad, lookup=Udp)),
    Stack("doh+h3", 5, ("doh", "doq+h3"), FOR_TLS13, partial(PageLoad, lookup=OwnTls13)),
    Stack("doq+h3", 4, ("doq+h3",), FOR_TLS13, partial(PageLoad, lookup=_doq)),
    Stack("doq+h3-0rtt", 3, ("doq+h3",), FOR_TLS13, partial(PageLoad, lookup=_doq, shared=True)),
)
STACKS = {
    experiment: {stack.name: stack for stack in stacks}
    for experiment, stacks in {
        "handshakes": _HANDSHAKES,
        "transfer": _TRANSFERS,
        "dns": _LOOKUPS,
        "pageload": _PAGE_LOADS,
    }.items()
}
