"""A client for the RIPE Atlas API. It adds the timeouts, retries and HTTP statuses that cousteau lacks."""

import asyncio
import json
import os
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from asyncio_throttle import Throttler  # type: ignore[attr-defined]

from zerortt.errors import InputError, RunError
from zerortt.net.web import TemporaryError, is_permanent, with_retries
from zerortt.version import __version__

KEY_VARIABLE = "RIPE_ATLAS_KEY"
LIVE_SERVER = "atlas.ripe.net"
MEASUREMENTS = "/api/v2/measurements/"

_TRIES, _CALLS_A_SECOND = 7, 20
_OVER_QUOTA = re.compile(
    r"concurrent|simultaneous|at the same time|too many (requests|measurements)|daily|per day|quota", re.IGNORECASE
)


class Problem(Enum):
    """Why a request to Atlas failed."""

    UNTRUSTED_CERTIFICATE = auto()
    NO_RESULT = auto()  # No usable answer came, so the request may or may not have taken effect.
    OVER_QUOTA = auto()
    TARGET_OVER_QUOTA = auto()  # Measurements of other targets can still be created.
    BAD_TARGET = auto()
    REFUSED = auto()  # for any other reason


@dataclass(frozen=True, slots=True)
class Answer:
    """The outcome of one request. `status` is the HTTP status, or 0 if no response came."""

    status: int
    body: Any
    problem: Problem | None = None
    retry_after_s: float = 0


class Refused(RunError):
    """Atlas refused a read for a reason that a retry would not change."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def key_from_environment(*, required: bool) -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if required and not key:
        raise InputError(f"creating measurements needs an API key: put it in the variable {KEY_VARIABLE}")
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(f"{KEY_VARIABLE} has spaces or odd characters in it: copy the key again")
    return key or None


class AtlasApi:
    """The calls that campaigns make. `error_text` extracts the message from the body of an error response."""

    def __init__(
        self,
        key: str | None,
        ca_file: Path | None,
        timeout_s: float,
        backoff_s: float,
        error_text: Callable[[Any], str],
    ) -> None:
        try:
            from ripe.atlas import cousteau
        except ImportError:
            raise InputError("this needs the atlas extra: pip install '.[atlas]' in zerortt's folder") from None
        url = urlsplit(os.environ.get("ZERORTT_ATLAS_URL") or f"https://{LIVE_SERVER}")
        if url.scheme != "https" or not url.hostname or "@" in url.netloc:
            raise InputError("ZERORTT_ATLAS_URL must be like https://HOST[:PORT]")
        if url.netloc == LIVE_SERVER and os.environ.get("ZERORTT_LAB"):
            raise InputError("the lab has no RIPE Atlas: run this outside zerortt lab")
        self.server = url.netloc
        self._cousteau = cousteau
        self._key = key
        self._common = {
            "server": url.netloc,
            "key": key,
            "verify": str(ca_file) if ca_file else True,
            "user_agent": f"zerortt/{__version__}",
        }
        self._timeout_s = timeout_s
        self._backoff_s = backoff_s
        self._error_text = error_text
        self._quota = Throttler(_CALLS_A_SECOND, 1)

    def describe(self, answer: Answer) -> str:
        """Return an answer's error as text for the user, with the API key removed if Atlas quoted it."""
        body = json.dumps(answer.body)
        text = self._error_text(json.loads(body.replace(json.dumps(self._key)[1:-1], "KEY") if self._key else body))
        return f"HTTP {answer.status}: {text}" if answer.status else text

    async def get(self, path: str, **parameters: object) -> Any:
        async def read() -> Any:
            request = self._cousteau.AtlasRequest(url_path=path, **self._common)
            answer = await self._call(request, lambda: request.get(**parameters))
            if not answer.problem:
                return answer.body
            if is_permanent(answer.status):
                raise Refused(f"Atlas refuses {path} ({self.describe(answer)})", answer.status)
            message = f"cannot read {path} at {self.server} ({self.describe(answer)}): try again later"
            if answer.problem is Problem.UNTRUSTED_CERTIFICATE:
                raise RunError(message)
            raise TemporaryError(message, answer.retry_after_s)

        return await with_retries(read, _TRIES, self._backoff_s)

    async def listing(self, path: str, **parameters: object) -> AsyncIterator[Any]:
        """Yield the items of all pages. Only the query of a `next` link is used, so the key stays on this server."""
        query, seen = {"page_size": 500, **parameters}, set()
        while True:
            page = await self.get(path, **query)
            if not isinstance(page, dict) or not isinstance(page.get("results"), list):
                raise RunError(f"{path} at {self.server} gave no list: try again later")
            for item in page["results"]:
                yield item
            if not (following := page.get("next")):
                return
            if following in seen:
                raise RunError(f"the pages of {path} at {self.server} go round in circles: try again later")
            seen.add(following)
            query = {k: v for k, v in parse_qsl(urlsplit(str(following)).query) if k != "key"}

    async def own_measurements(self, described_as: str) -> list[Any]:
        """Return the user's measurements whose description has this prefix. Atlas is replacing `mine` by `/my/`."""
        prefix = {"description__startswith": described_as}
        try:
            found = [each async for each in self.listing(f"{MEASUREMENTS}my/", **prefix)]
        except Refused as refusal:
            if refusal.status != 404:
                raise
            found = [each async for each in self.listing(MEASUREMENTS, mine="true", **prefix)]
        return [each for each in found if str(each.get("description")).startswith(described_as)]

    async def results(self, measurement: int) -> list[Any]:
        found = await self.get(f"{MEASUREMENTS}{measurement}/results/")
        if not isinstance(found, list):
            raise RunError(f"the results of measurement {measurement} are not a list: try again later")
        return found

    async def create(self, definition: Mapping[str, Any], probes: Sequence[str]) -> Answer:
        """Request a one-off measurement. There is no retry, since only the caller knows whether one is safe."""
        options = {key: value for key, value in definition.items() if key != "type"}
        measurement = {"ping": self._cousteau.Ping, "dns": self._cousteau.Dns}[definition["type"]](**options)
        source = self._cousteau.AtlasSource(type="probes", value=",".join(probes), requested=len(probes))
        request = self._cousteau.AtlasCreateRequest(
            measurements=[measurement], sources=[source], is_oneoff=True, **self._common
        )
        return await self._call(request, request.create)

    async def _call(self, request: Any, send: Callable[[], tuple[bool, Any]]) -> Answer:
        responses: list[Any] = []
        request.http_method_args.update(
            timeout=self._timeout_s,
            allow_redirects=False,
            auth=lambda prepared: prepared,  # else an entry in .netrc would replace the key
            hooks={"response": lambda response, **_: responses.append(response)},
        )
        async with self._quota:
            try:
                _, body = await asyncio.to_thread(send)
            except OSError as error:  # the CA file is gone
                raise InputError(str(error)) from error
        if isinstance(body, tuple) or not responses:  # cousteau returns the arguments of the exception that it caught
            return _unanswered(next(iter(body), None))
        status, wait = responses[-1].status_code, responses[-1].headers.get("Retry-After", "")
        return Answer(status, body, self._problem_in(status, body), float(wait) if wait.isdecimal() else 0)

    def _problem_in(self, status: int, body: Any) -> Problem | None:
        """Classify a response. Atlas answers 400 to a full quota and a bad target alike: only its text differs."""
        if 200 <= status < 300 and isinstance(body, dict | list):
            return None
        if not 300 <= status < 500 or status == 408:
            return Problem.NO_RESULT
        text = self._error_text(body)
        if status == 429 or _OVER_QUOTA.search(text):
            return Problem.TARGET_OVER_QUOTA if "same target" in text else Problem.OVER_QUOTA
        return Problem.BAD_TARGET if status == 400 and "target" in text.lower() else Problem.REFUSED


def _unanswered(error: object) -> Answer:
    """Classify a failed connection by the socket's error, which urllib3 wraps in several of its own."""
    while isinstance(error, BaseException):
        if isinstance(error, ssl.SSLCertVerificationError):
            return Answer(0, "its certificate is not trusted", Problem.UNTRUSTED_CERTIFICATE)
        if isinstance(error, TimeoutError):
            return Answer(0, "no answer in time", Problem.NO_RESULT)
        error = error.__context__
    return Answer(0, "the connection failed", Problem.NO_RESULT)
