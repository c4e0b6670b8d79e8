"""The rows of timed connections to real hosts."""

from dataclasses import dataclass
from typing import Annotated as Doc

from zerortt.store.schema import Row


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing(Row):
    """One row per full handshake of the `timing` probe. A protocol that fails at first is not repeated."""

    protocol: Doc[str, "`tls12` (or older), `tls13` or `quic`."]
    repeat: Doc[int, "Counted from 1."]
    supported: Doc[bool | None, "Whether the host speaks it."] = None
    version: Doc[str | None, "The version negotiated."] = None
    retry: Doc[bool | None, "Whether a Retry or a HelloRetryRequest cost a round trip."] = None
    connect_ms: Doc[float | None, "From the first packet to the end of the handshake, TCP's included."] = None
    first_byte_ms: Doc[float | None, "To the answer to `HEAD /`."] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Navigation(Row):
    """One row per load of `crawl --timing`. Times are the document's Navigation Timing, since the navigation began."""

    quic: Doc[bool, "Whether the browser was made to use QUIC, or kept from it."]
    repeat: Doc[int, "Counted from 1."]
    protocol: Doc[str | None, "`nextHopProtocol`."] = None
    http_status: Doc[int | None, "`responseStatus`."] = None
    lookup_end_ms: Doc[float | None, "`domainLookupEnd`."] = None
    connect_start_ms: Doc[float | None, "`connectStart`."] = None
    connect_end_ms: Doc[float | None, "`connectEnd`."] = None
    request_start_ms: Doc[float | None, "`requestStart`."] = None
    response_start_ms: Doc[float | None, "`responseStart`."] = None
    response_end_ms: Doc[float | None, "`responseEnd`."] = None
    transfer_bytes: Doc[int | None, "`transferSize`."] = None
    browser: Doc[str | None, "Its name and version."] = None
