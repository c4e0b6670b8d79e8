"""`crawl --timing`: load a host's document again and again, with QUIC on and off in turn."""

import socket
from dataclasses import dataclass, replace

from zerortt.mechanisms.base import Outcome
from zerortt.model import Failure, Status
from zerortt.net.chromium import Chromium
from zerortt.net.line import Line
from zerortt.net.navigation import navigate
from zerortt.scanners.options import CrawlOptions
from zerortt.scanners.probes.base import ending
from zerortt.scanners.visit import Visit
from zerortt.store.timingtables import Navigation

MOST_HOSTS = 10

_TIMES = {
    "lookup_end_ms": "domainLookupEnd",
    "connect_start_ms": "connectStart",
    "connect_end_ms": "connectEnd",
    "request_start_ms": "requestStart",
    "response_start_ms": "responseStart",
    "response_end_ms": "responseEnd",
}


@dataclass(frozen=True, slots=True)
class Navigating:
    options: CrawlOptions
    chromium: Chromium

    async def run(self, visit: Visit) -> None:
        """A way that fails at first is not repeated."""
        ways = [False, True]
        for repeat in range(1, self.options.repeats + 1):
            rows = [await self._load(visit, Navigation(quic=quic, repeat=repeat)) for quic in ways]
            ways = [row.quic for row in reversed(rows) if repeat > 1 or row.status == Status.OK]
            for row in rows:
                visit.keep(row)

    async def _load(self, visit: Visit, blank: Navigation) -> Navigation:
        async def load(line: Line) -> Outcome[Navigation]:
            # The socket stays unused. Dialling puts the load through the blocklist and the pacer, and into `attempts`.
            async with line.dial(visit.endpoint, socket.SOCK_STREAM):
                agent, timeout_s = line.network.user_agent, self.options.page_timeout
                entry, browser = await navigate(self.chromium, visit.endpoint, agent, timeout_s, quic=blank.quic)
            if (entry["nextHopProtocol"] == "h3") != blank.quic:
                raise Failure(Status.REJECTED, f"the browser used {entry['nextHopProtocol']}")
            if entry["redirectCount"]:
                raise Failure(Status.REJECTED, "the document came after a redirect, on a connection that was open")
            row = replace(
                blank, protocol=entry["nextHopProtocol"], http_status=entry["responseStatus"], browser=browser
            )
            times = {column: round(entry[name], 3) for column, name in _TIMES.items()}
            return Outcome(facts=replace(row, transfer_bytes=entry["transferSize"], **times))

        outcome = Outcome(failure=visit.failure) if visit.failure else await visit.call("page", "load", load)
        return outcome.facts or replace(blank, **ending(outcome.failure))
