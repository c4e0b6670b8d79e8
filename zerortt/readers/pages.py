"""Reading page loads from HAR files and urlscan.io results."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from zerortt.errors import InputError
from zerortt.model import Failure, Status
from zerortt.readers import devtools
from zerortt.readers.jsontext import as_list, as_number, as_text, dig, documents
from zerortt.readers.loads import Load, Request
from zerortt.readers.text import Text
from zerortt.trees import Attribution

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
    response = dig(entry, "response")
    try:
        detail = json.loads(as_text(dig(entry, "_initiator_detail")) or "null")
    except (ValueError, RecursionError):
        detail = None
    return Request(
        url=as_text(dig(entry, "request", "url")),
        time=_timestamp(dig(entry, "startedDateTime")),
        status=devtools.http_status(dig(response, "status")),
        location=as_text(dig(response, "redirectURL")) or devtools.header(dig(response, "headers"), "location"),
        possible_causes=(
            *devtools.initiator_urls(dig(entry, "_initiator")),
            *devtools.initiator_urls(detail),
            (Attribution.REFERER, devtools.header(dig(entry, "request", "headers"), "referer")),
            (Attribution.REFERER, as_text(dig(entry, "_documentURL"))),
            (Attribution.REFERER, devtools.header(dig(entry, "request", "headers"), "origin")),
        ),
        names=devtools.certificate_names(dig(entry, "_securityDetails")),
        content_type=as_text(dig(response, "content", "mimeType")),
        from_cache=bool(dig(entry, "_fromCache") or dig(entry, "_fromDiskCache")),
    )


def _urlscan(result: dict[str, Any]) -> Load:
    requests = [
        request
        for each in result["data"]["requests"]
        for request in devtools.requests_of(
            as_list(dig(each, "requests")) or [dig(each, "request")], dig(each, "response", "response")
        )
    ]
    return Load(
        requests, as_text(dig(result, "task", "url")), _timestamp(dig(result, "data", "timing", "loadEventFired"))
    )


def _timestamp(value: Any) -> float | None:
    try:
        moment = datetime.fromisoformat(as_text(value).strip())
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None
    return seconds if 0 <= seconds < 2**33 else None
