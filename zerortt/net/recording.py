"""What a browser's DevTools events say about one page load."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

# Until these have arrived whole, they may still ask for more.
_ACTIVE_TYPES = ("Document", "Script", "Stylesheet")


class Recording:
    """`hops` are the `requestWillBeSent` events of each request, and `responses` the final answers.

    `error` is why no document came, and `document` the request for the last one that the page went to.
    """

    def __init__(self, browser: str) -> None:
        self.browser = browser
        self.hops: dict[str, list[Any]] = defaultdict(list)
        self.responses: dict[str, Any] = {}
        self.onload: float | None = None
        self.error: str | None = None
        self.document: str | None = None
        self._open: set[str] = set()
        self._scripts: dict[str, str] = {}
        self._last_event_at = time.monotonic()

    @property
    def handlers(self) -> dict[str, Callable[[Any], None]]:
        return {
            "Network.requestWillBeSent": self._sent,
            "Network.responseReceived": lambda event: self._answered(event, event["response"]),
            # The only sign of an answer that is withheld from the page, as one that breaks CORS is.
            "Network.responseReceivedExtraInfo": self._withheld,
            "Network.loadingFinished": self._ended,
            "Network.loadingFailed": self._ended,
            "Network.webSocketCreated": lambda e: self._sent(
                {**e, "request": {"url": e["url"]}, "wallTime": time.time()}
            ),
            "Network.webSocketHandshakeResponseReceived": lambda event: self._answered(event, event["response"]),
            "Network.webSocketFrameError": self._not_upgraded,
            "Network.webSocketClosed": self._ended,
            "Debugger.scriptParsed": lambda e: self._scripts.update({e["scriptId"]: e.get("embedderName", "")}),
            "Page.frameNavigated": self._navigated,
            "Page.loadEventFired": self._loaded,
        }

    def has_settled(self, quiet_s: float) -> bool:
        """Loaded, quiet for that long, and waiting for nothing that could add a host. A long poll does not count."""
        if not self.onload or time.monotonic() - self._last_event_at < quiet_s:
            return False
        answered = {self._origin(key) for key in self.responses if key in self.hops}
        return not any(
            self.hops[key][-1].get("type") in _ACTIVE_TYPES or self._origin(key) not in answered for key in self._open
        )

    def add_answered(self, url: str, headers: dict[str, str], started: float, status: int) -> None:
        """For a worker's request, which another DevTools session saw. Of its cause, only the Referer is known."""
        answered = {self._origin(key) for key in self.responses if key in self.hops}
        if urlsplit(url)[:2] not in answered and not any(
            url == hop["request"]["url"] for hops in self.hops.values() for hop in hops[:-1]
        ):
            self.hops[url] = [{"request": {"url": url, "headers": headers}, "wallTime": started}]
            self.responses[url] = {"url": url, "status": status}

    def finished_elsewhere(self, url: str) -> None:
        """A worker's own script is asked for in the page's session, and arrives in the worker's."""
        self._open -= {key for key in self._open if self.hops[key][-1]["request"]["url"] == url}

    def _origin(self, key: str) -> tuple[str, ...]:
        return urlsplit(str(self.hops[key][-1]["request"]["url"]))[:2]

    def _sent(self, event: Any) -> None:
        # A script may call itself by another name than its address.
        stack = event.get("initiator", {}).get("stack")
        while stack:
            for frame in stack["callFrames"]:
                frame["url"] = self._scripts.get(frame["scriptId"]) or frame["url"]
            stack = stack.get("parent")
        key = event["requestId"]
        self.hops[key].append(event)
        if event["request"]["url"].startswith(("http", "ws")):
            self._open.add(key)
            self._last_event_at = time.monotonic()

    def _answered(self, event: Any, response: Any) -> None:
        self.responses[event["requestId"]] = response

    def _withheld(self, event: Any) -> None:
        if event["statusCode"] // 100 != 3:
            self.responses.setdefault(event["requestId"], {"status": event["statusCode"]})

    def _not_upgraded(self, event: Any) -> None:
        if status := re.search(r"response code: ([0-9]{3})", event["errorMessage"]):
            self.responses.setdefault(event["requestId"], {"status": int(status[1])})

    def _ended(self, event: Any) -> None:
        if event["requestId"] in self._open:
            self._open.remove(event["requestId"])
            self._last_event_at = time.monotonic()

    def _navigated(self, event: Any) -> None:
        if not (frame := event["frame"]).get("parentId") and frame["loaderId"] in self.hops:
            self.onload, self.document = None, frame["loaderId"]
            self._open &= {frame["loaderId"]}  # The last document's requests may never be heard of again.

    def _loaded(self, event: Any) -> None:
        if first := next(iter(self.hops.values()), None):
            self.onload = first[0]["wallTime"] + event["timestamp"] - first[0]["timestamp"]
            self._last_event_at = time.monotonic()
