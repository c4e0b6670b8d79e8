"""A name lookup, and then a page over HTTP/3."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from zerortt.testbed.services import Kind, RunningServer, Service
from zerortt.testbed.stacks.base import Client, Stopwatch
from zerortt.testbed.stacks.quic import Quic


class PageLoad:
    """With `shared`, the page is asked for in 0-RTT under the ticket that the lookup has just brought.

    RFC 8446, 4.2.10 forbids that, as the ticket is for another ALPN. Both our ends leave that check out.
    """

    implementation = Quic.implementation

    def __init__(
        self,
        service: Service,
        servers: Mapping[Kind, RunningServer],
        *,
        lookup: Callable[[Service, Mapping[Kind, RunningServer]], Client],
        shared: bool = False,
    ) -> None:
        self._lookup = lookup(replace(service, kind=next(iter(servers))), servers)
        self._web = Quic(service, servers, early=shared, token=shared)
        if shared and isinstance(self._lookup, Quic):
            self._web.credentials = self._lookup.credentials

    def visit(self, watch: Stopwatch, sizes: tuple[int, ...]) -> None:
        self._web.credentials.ticket = None
        self._lookup.visit(watch, sizes[:1])
        watch.marks = {"lookup": watch.marks["done"]}
        self._web.visit(watch, sizes)
