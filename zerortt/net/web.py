"""Downloads from web APIs, with timeouts, a quota and retries."""

import asyncio
import http.client
import shutil
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import IO

from asyncio_throttle import Throttler  # type: ignore[attr-defined]

from zerortt.errors import RunError
from zerortt.version import __version__

_TRIES = 3
_TIMEOUT_S = 60


class NotFound(RunError):
    """The API has no such thing."""


class WebApi:
    def __init__(self, base_url: str, calls: int, per_s: float) -> None:
        self.base_url = base_url.rstrip("/")
        self._quota = Throttler(calls, per_s)

    async def download(self, path: str, into: IO[bytes], flaw: Callable[[], str | None] = lambda: None) -> None:
        """Write the whole body. An empty or short one counts as a passing fault, like 429 and 5xx.

        `flaw` says what is wrong with the body that was written, if anything: HTTP cannot tell every short one.
        """
        url = self.base_url + path
        for _ in range(_TRIES):
            into.seek(0)
            into.truncate()
            async with self._quota:
                problem = await asyncio.to_thread(_get, url, into) or flaw()
            if problem is None:
                return
        raise RunError(f"cannot download {url}: {problem}. Try again later.")


def _get(url: str, into: IO[bytes]) -> str | None:
    request = urllib.request.Request(url, headers={"User-Agent": f"zerortt/{__version__}"})
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as response:
            shutil.copyfileobj(response, into)
            if response.length:
                return "the download broke off"
    except urllib.error.HTTPError as error:
        if error.code == 404:
            raise NotFound(f"{url} does not exist") from error
        if error.code != 429 and error.code < 500:
            raise RunError(f"cannot download {url}: HTTP status {error.code}") from error
        return f"HTTP status {error.code}"
    except (OSError, http.client.HTTPException) as error:
        return str(getattr(error, "reason", error))
    return None if into.tell() else "the answer was empty"
