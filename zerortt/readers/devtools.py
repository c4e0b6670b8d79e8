"""Requests as the Chrome DevTools protocol describes them, in a crawl, a urlscan.io result or a HAR file."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from zerortt.readers.jsontext import as_list, as_number, as_text, dig
from zerortt.readers.loads import Load, Request
from zerortt.trees import Attribution
from zerortt.version import __version__


def initiator_urls(initiator: Any) -> Iterator[tuple[Attribution, str]]:
    """Yield the URLs in a request's initiator: the parser's document, the running scripts, then what scheduled them."""
    if url := as_text(initiator) or as_text(dig(initiator, "url")):
        yield Attribution.INITIATOR, url
    yield from ((Attribution.INITIATOR, as_text(dig(frame, "url"))) for frame in as_list(dig(initiator, "stackTrace")))
    stack, cause = dig(initiator, "stack"), Attribution.INITIATOR
    while stack:
        yield from ((cause, as_text(dig(frame, "url"))) for frame in as_list(dig(stack, "callFrames")))
        stack, cause = dig(stack, "parent"), Attribution.ASYNC_STACK


def header(headers: Any, name: str) -> str:
    """Return a header's value from a HAR's list of headers or from DevTools' object."""
    pairs = (
        headers.items() if isinstance(headers, dict) else ((dig(h, "name"), dig(h, "value")) for h in as_list(headers))
    )
    return next((as_text(value) for key, value in pairs if as_text(key).lower() == name), "")


def certificate_names(details: Any) -> tuple[str, ...] | None:
    return tuple(as_text(name).lower() for name in as_list(dig(details, "sanList"))) or None


def http_status(value: Any) -> int | None:
    """Return an HTTP status, or None for the 0, -1 or error number that tools write where no answer came."""
    number = as_number(value) or 0
    return int(number) if 100 <= number < 1000 else None


def requests_of(hops: Sequence[Any], response: Any) -> Iterator[Request]:
    """Yield a request and its redirects, given their `requestWillBeSent` events and the final response."""
    if earlier := dig(hops[0], "redirectResponse"):
        # Only the last hop was kept, and it still has the initiator of the first.
        first = {**hops[0], "request": {"url": dig(earlier, "url"), "headers": dig(hops[0], "request", "headers")}}
        hops = [first, *hops]
    for hop, following in zip(hops, [*hops[1:], None], strict=True):
        answer = dig(following, "redirectResponse") if following else response
        headers = dig(hop, "request", "headers")
        referer = header(headers, "referer") or as_text(dig(hop, "documentURL")) or header(headers, "origin")
        yield Request(
            url=as_text(dig(hop, "request", "url")),
            time=as_number(dig(hop, "wallTime")),
            status=http_status(dig(answer, "status")) or (302 if following else None),
            location=as_text(dig(following, "request", "url")) or None,
            possible_causes=(*initiator_urls(dig(hop, "initiator")), (Attribution.REFERER, referer)),
            names=certificate_names(dig(answer, "securityDetails")),
            content_type=as_text(dig(answer, "mimeType")),
        )


def as_har(load: Load, browser: str) -> dict[str, Any]:
    """Return a page load as a HAR file with what its domain tree needs, and no bodies, cookies or other headers."""
    start = min((request.time for request in load.requests if request.time), default=0)
    onload_ms = round(1000 * (load.onload - start), 3) if load.onload else -1
    page: dict[str, Any] = {
        "id": "page",
        "title": load.url,
        "startedDateTime": _iso_time(start),
        "pageTimings": {"onLoad": onload_ms},
    }
    if load.failure:
        page["_failure"] = {"status": load.failure.status, "detail": load.failure.detail}
    entries = [_entry(request) for request in load.requests if request.url.startswith(("http", "ws"))]
    creator = {"name": "zerortt", "version": __version__, "comment": browser}
    return {"log": {"version": "1.2", "creator": creator, "pages": [page], "entries": entries}}


def _entry(request: Request) -> dict[str, Any]:
    urls = {cause: [url for kind, url in request.possible_causes if kind == cause and url] for cause in Attribution}
    now, before = (
        [{"url": url} for url in dict.fromkeys(urls[kind])] for kind in (Attribution.INITIATOR, Attribution.ASYNC_STACK)
    )
    return {
        "pageref": "page",
        "startedDateTime": _iso_time(request.time or 0),
        "request": {
            "url": request.url,
            "headers": [{"name": "Referer", "value": url} for url in urls[Attribution.REFERER]],
        },
        "response": {"status": request.status or 0, "redirectURL": request.location or ""},
        "_initiator": {"stack": {"callFrames": now, "parent": {"callFrames": before}}},
        "_securityDetails": {"sanList": request.names or []},
    }


def _iso_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat()
