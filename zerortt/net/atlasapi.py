"""The RIPE Atlas API through cousteau, with the timeouts, retries and HTTP statuses that it lacks."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from asyncio_throttle import Throttler  # type: ignore[attr-defined]

from zerortt.errors import InputError, RunError
from zerortt.version import __version__

KEY_VARIABLE = "RIPE_ATLAS_KEY"
LIVE_SERVER = "atlas.ripe.net"
MEASUREMENTS = "/api/v2/measurements/"

_TRIES, _LONGEST_WAIT_S, _CALLS_A_SECOND = 7, 300, 20
_NO_ANSWER = 0


@dataclass(frozen=True, slots=True)
class Answer:
    """Without a `status`, nothing came back and `body` says why."""

    status: int
    body: Any
    retry_after_s: float = 0

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300 and isinstance(self.body, dict | list)


class Refused(RunError):
    """A read that trying again does not help."""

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
    """`words` turns an error's body into text. A failed read is repeated after `backoff_s`, then twice that."""

    def __init__(
        self, key: str | None, ca_file: Path | None, timeout_s: float, backoff_s: float, words: Callable[[Any], str]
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
        self._words = words
        self._quota = Throttler(_CALLS_A_SECOND, 1)

    def words(self, answer: Answer) -> str:
        """Atlas's own, less the key if it is quoted back."""
        body = json.dumps(answer.body)
        said = self._words(json.loads(body.replace(json.dumps(self._key)[1:-1], "KEY") if self._key else body))
        return f"HTTP {answer.status}: {said}" if answer.status else said

    async def get(self, path: str, **parameters: object) -> Any:
        for attempt in range(1, _TRIES + 1):
            request = self._cousteau.AtlasRequest(url_path=path, **self._common)
            answer = await self._call(request, lambda: request.get(**parameters))  # noqa: B023
            if answer.ok:
                return answer.body
            if 300 <= answer.status < 500 and answer.status != 429:
                raise Refused(f"Atlas refuses {path} ({self.words(answer)})", answer.status)
            if attempt == _TRIES or "certificate" in self.words(answer):
                break
            await asyncio.sleep(min(max(self._backoff_s * 2 ** (attempt - 1), answer.retry_after_s), _LONGEST_WAIT_S))
        raise RunError(f"cannot read {path} at {self.server} ({self.words(answer)}): try again later")

    async def listing(self, path: str, **parameters: object) -> AsyncIterator[Any]:
        """Every page. Of a link to the next, only the query is taken, so the key goes to no other server."""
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
        """Those whose description begins so. `/my/` is replacing the `mine` parameter."""
        try:
            found = [each async for each in self.listing(f"{MEASUREMENTS}my/", description__startswith=described_as)]
        except Refused as refusal:
            if refusal.status != 404:
                raise
            found = [
                each async for each in self.listing(MEASUREMENTS, mine="true", description__startswith=described_as)
            ]
        return [each for each in found if str(each.get("description")).startswith(described_as)]

    async def results(self, measurement: int) -> list[Any]:
        found = await self.get(f"{MEASUREMENTS}{measurement}/results/")
        if not isinstance(found, list):
            raise RunError(f"the results of measurement {measurement} are not a list: try again later")
        return found

    async def create(self, definition: Mapping[str, Any], probes: Sequence[str]) -> Answer:
        """One attempt at a one-off measurement, since only the caller can know whether another is safe."""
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
        if isinstance(body, tuple) or not responses:
            return Answer(_NO_ANSWER, _cause(str(body)))
        wait = responses[-1].headers.get("Retry-After", "")
        return Answer(responses[-1].status_code, body, float(wait) if wait.isdecimal() else 0)


def _cause(error: str) -> str:
    known = {
        "CERTIFICATE": "its certificate is not trusted",
        "imeout": "no answer in time",
        "timed out": "no answer in time",
    }
    return next((words for sign, words in known.items() if sign in error), "the connection failed")
