"""A page load's requests, whatever recorded them, and the domain tree that follows from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote, urljoin, urlsplit

from zerortt.model import Failure
from zerortt.readers.names import parse_address, parse_name
from zerortt.trees import Attribution, Node

_TLS = {"https": True, "wss": True, "http": False, "ws": False}
_REVOCATION_TYPES = ("ocsp-response", "pkix-crl")

Origin = tuple[str, bool]


@dataclass(frozen=True, slots=True)
class Request:
    """One request of a page load. `status` is None without an answer. `possible_causes` has the likeliest URL first."""

    url: str
    time: float | None = None
    status: int | None = None
    location: str | None = None
    possible_causes: tuple[tuple[Attribution, str], ...] = ()
    names: tuple[str, ...] | None = None
    content_type: str = ""
    from_cache: bool = False


@dataclass(frozen=True, slots=True)
class Load:
    """A page load. `url` is the page's address if the file gives it. `onload` is on the same clock as the requests."""

    requests: Sequence[Request]
    url: str = ""
    onload: float | None = None
    repeat_view: bool = False
    failure: Failure | None = None


@lru_cache(maxsize=4096)
def located(url: str) -> tuple[Origin, int] | None:
    """Return a URL's host, whether it uses TLS, and its port; or None if it needs no connection."""
    try:
        parts = urlsplit(url.strip())
        host, tls = parts.hostname or "", _TLS[parts.scheme]
        name = parse_address(host) if ":" in host or host.replace(".", "").isdigit() else parse_name(host)
        return (name, tls), parts.port or (443 if tls else 80)
    except (KeyError, ValueError):
        return None


def origin_of(url: str) -> Origin | None:
    """Return a URL's host and whether it uses TLS. A blob belongs to the origin that made it."""
    found = located(url.removeprefix("blob:"))
    return found[0] if found else None


def page_requests(load: Load) -> list[Request]:
    """Return a load's requests in order, from the document's on, without the browser's own revocation checks."""
    requests = [request for request in load.requests if located(request.url)]
    if all(request.time is not None for request in requests):
        requests.sort(key=lambda request: request.time or 0)
    declared = (origin_of(load.url) or ("",))[0]
    requests = [r for r in requests if _host(r.url) == declared or not _checks_revocation(r)]
    if declared in {_host(request.url) for request in requests}:
        # What comes before the document is left over from another page, unless it redirects there.
        chains = (redirects(requests[at:]) for at in range(len(requests)))
        first = next(at for at, chain in enumerate(chains) if any(_host(hop.url) == declared for hop in chain))
        return requests[first:]
    return requests


def redirects(requests: Sequence[Request]) -> Iterator[Request]:
    """Yield the first request, and the ones that its redirects led to."""
    at: int | None = 0
    while at is not None:
        yield requests[at]
        if not (wanted := _redirect_target(requests[at])):
            return
        later = [n for n in range(at + 1, len(requests)) if origin_of(requests[n].url) == origin_of(wanted)]
        at = next((n for n in later if _normalized(requests[n].url) == wanted), later[0] if later else None)


def was_warm(requests: Sequence[Request]) -> bool:
    """Return whether the first request to some host was served or validated from the cache."""
    firsts = {origin_of(request.url): request for request in reversed(requests)}
    return any(request.from_cache or request.status == 304 for request in firsts.values())


def tree_of(requests: Sequence[Request], onload: float | None) -> list[Node]:
    """Return the domain tree of `page_requests`. A host is placed by its first answered request, else by its first."""
    by_origin: dict[Origin | None, list[Request]] = {}
    for request in requests:
        by_origin.setdefault(origin_of(request.url), []).append(request)
    firsts = {id(next((r for r in same if r.status), same[0])) for same in by_origin.values()}
    tree: list[Node] = []
    index: dict[Origin | None, int] = {}
    sent_by: dict[object, str] = {}
    for request in requests:
        found = located(request.url)
        assert found
        origin, port = found
        if origin not in index and (id(request) in firsts or not tree):
            causes = (
                (Attribution.REDIRECT, sent_by.get(_normalized(request.url), "")),
                *request.possible_causes,
                (Attribution.REDIRECT, sent_by.get(origin, "")),
            )
            known = ((cause, index[host]) for cause, url in causes if (host := origin_of(url)) in index)
            cause, parent = next(known, (Attribution.UNKNOWN if tree else Attribution.ROOT, None))
            start, began, same = request.time, requests[0].time, by_origin[origin]
            node = Node(
                host=origin[0],
                port=port,
                tls=origin[1],
                answered=any(each.status for each in same),
                parent=parent,
                cause=cause,
                start_ms=None if start is None or began is None else round(1000 * (start - began), 3),
                before_onload=None if start is None or onload is None else start <= onload,
                names=next((each.names for each in same if each.names and origin[1]), None),
            )
            index[origin] = len(tree)
            tree.append(node)
        if destination := _redirect_target(request):
            # The browser may respell the URL, so its origin is the last resort.
            sent_by[destination] = sent_by[origin_of(destination)] = request.url
    return tree


def _redirect_target(request: Request) -> str | None:
    if not request.location or not 300 <= (request.status or 0) < 400:
        return None
    try:
        return _normalized(urljoin(request.url, request.location.strip()))
    except ValueError:
        return None


def _normalized(url: str) -> str:
    """Return one spelling for all the URLs that a browser takes to be the same."""
    if not (found := located(url)):
        return url
    ((host, tls), port), parts = found, urlsplit(url.strip())
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return f"{'https' if tls else 'http'}://{authority}{unquote(parts.path) or '/'}?{unquote(parts.query)}"


def _host(url: str) -> str | None:
    return origin[0] if (origin := origin_of(url)) else None


def _checks_revocation(request: Request) -> bool:
    by_name = request.url.startswith(("http://ocsp", "http://crl."))
    return by_name or any(kind in request.content_type for kind in _REVOCATION_TYPES)
