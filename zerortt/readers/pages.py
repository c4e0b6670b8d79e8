"""Page loads as HAR files, and as events of the Chrome DevTools protocol from a crawl or a urlscan.io result."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from zerortt.errors import InputError
from zerortt.model import Failure, Status
from zerortt.readers.jsontext import as_list, as_number, as_text, dig, documents
from zerortt.readers.loads import Load, Request
from zerortt.readers.text import Text
from zerortt.trees import Attribution
from zerortt.version import __version__

_URL_IN_TITLE = re.compile(r"(?:^|View for )(https?://\S+)")


def read_loads(text: Text) -> Iterator[Load]:
    for document in documents(text):
        for each in document if isinstance(document, list) and document else [document]:
            if isinstance(dig(each, "log", "entries"), list):
                yield from _har(each["log"])
            elif isinstance(dig(each, "data", "requests"), list):
                yield _urlscan(each)
            elif message := as_text(dig(each, "message")):
                words = ": ".join(filter(None, (message, as_text(dig(each, "description")))))
                raise InputError(f"{text.label} is an error message and no page load ({words[:200]}): fetch it again")
            else:
                raise InputError(
                    f"{text.label} is neither a HAR file (log.entries) nor from urlscan.io (data.requests)"
                )


def _har(log: dict[str, Any]) -> Iterator[Load]:
    pages = {str(dig(page, "id")): page for page in as_list(log.get("pages"))}
    entries: dict[str, list[Request]] = {name: [] for name in pages}
    pageless = []
    for entry in log["entries"]:
        name = dig(entry, "pageref")
        if name is None and len(pages) > 1:
            pageless.append(_har_request(entry))
        else:
            entries.setdefault(next(iter(pages), "") if name is None else str(name), []).append(_har_request(entry))
    starts = {name: _timestamp(dig(page, "startedDateTime")) or 0 for name, page in pages.items()}
    for request in pageless:  # Workers' requests often name no page. They go to the one that was open.
        begun = (name for name in pages if starts[name] <= (request.time or 0))
        entries[max(begun, key=starts.__getitem__, default=next(iter(pages)))].append(request)
    for name, requests in entries.items():
        page = pages.get(name)
        in_title = _URL_IN_TITLE.search(as_text(dig(page, "title")))
        url = as_text(dig(page, "_URL")) or as_text(dig(page, "_url")) or (in_title[1] if in_title else "")
        onload_ms, start = as_number(dig(page, "pageTimings", "onLoad")) or 0, starts.get(name)
        onload = start + onload_ms / 1000 if start and onload_ms > 0 else None
        status = next((each for each in Status if each == dig(page, "_failure", "status")), None)
        failure = Failure(status, as_text(dig(page, "_failure", "detail"))) if status else None
        yield Load(requests, url, onload, bool(as_number(dig(page, "_cached"))), failure)


def _har_request(entry: Any) -> Request:
    response, headers = dig(entry, "response"), dig(entry, "request", "headers")
    try:
        detail = json.loads(as_text(dig(entry, "_initiator_detail")) or "null")
    except (ValueError, RecursionError):
        detail = None
    return Request(
        url=as_text(dig(entry, "request", "url")),
        time=_timestamp(dig(entry, "startedDateTime")),
        status=_http_status(dig(response, "status")),
        location=as_text(dig(response, "redirectURL")) or _header(dig(response, "headers"), "location"),
        possible_causes=(
            *_initiator_urls(dig(entry, "_initiator")),
            *_initiator_urls(detail),
            (Attribution.REFERER, _header(headers, "referer")),
            (Attribution.REFERER, as_text(dig(entry, "_documentURL"))),
            (Attribution.REFERER, _header(headers, "origin")),
        ),
        names=_certificate_names(dig(entry, "_securityDetails")),
        content_type=as_text(dig(response, "content", "mimeType")),
        from_cache=bool(dig(entry, "_fromCache") or dig(entry, "_fromDiskCache")),
    )


def _urlscan(result: dict[str, Any]) -> Load:
    requests: list[Request] = []
    for each in result["data"]["requests"]:
        hops = as_list(dig(each, "requests")) or [dig(each, "request")]
        requests += requests_of(hops, dig(each, "response", "response"))
    onload = _timestamp(dig(result, "data", "timing", "loadEventFired"))
    return Load(requests, as_text(dig(result, "task", "url")), onload)


def _timestamp(value: Any) -> float | None:
    try:
        moment = datetime.fromisoformat(as_text(value).strip())
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None
    return seconds if 0 <= seconds < 2**33 else None


def _initiator_urls(initiator: Any) -> Iterator[tuple[Attribution, str]]:
    """Yield the URLs in a request's initiator: the parser's document, the running scripts, then what scheduled them."""
    if url := as_text(initiator) or as_text(dig(initiator, "url")):
        yield Attribution.INITIATOR, url
    yield from ((Attribution.INITIATOR, as_text(dig(frame, "url"))) for frame in as_list(dig(initiator, "stackTrace")))
    stack, cause = dig(initiator, "stack"), Attribution.INITIATOR
    while stack:
        yield from ((cause, as_text(dig(frame, "url"))) for frame in as_list(dig(stack, "callFrames")))
        stack, cause = dig(stack, "parent"), Attribution.ASYNC_STACK


def _header(headers: Any, name: str) -> str:
    """Return a header's value from a HAR's list of headers or from DevTools' object."""
    listed = ((dig(header, "name"), dig(header, "value")) for header in as_list(headers))
    pairs = headers.items() if isinstance(headers, dict) else listed
    return next((as_text(value) for key, value in pairs if as_text(key).lower() == name), "")


def _certificate_names(details: Any) -> tuple[str, ...] | None:
    return tuple(as_text(name).lower() for name in as_list(dig(details, "sanList"))) or None


def _http_status(value: Any) -> int | None:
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
        referer = _header(headers, "referer") or as_text(dig(hop, "documentURL")) or _header(headers, "origin")
        yield Request(
            url=as_text(dig(hop, "request", "url")),
            time=as_number(dig(hop, "wallTime")),
            status=_http_status(dig(answer, "status")) or (302 if following else None),
            location=as_text(dig(following, "request", "url")) or None,
            possible_causes=(*_initiator_urls(dig(hop, "initiator")), (Attribution.REFERER, referer)),
            names=_certificate_names(dig(answer, "securityDetails")),
            content_type=as_text(dig(answer, "mimeType")),
        )


def as_har(load: Load, browser: str) -> dict[str, Any]:
    """Return a page load as a HAR file with what its domain tree needs, and no bodies, cookies or other headers."""
    start = min((request.time for request in load.requests if request.time), default=0)
    page: dict[str, Any] = {"id": "page", "title": load.url, "startedDateTime": _iso_time(start)}
    page["pageTimings"] = {"onLoad": round(1000 * (load.onload - start), 3) if load.onload else -1}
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
