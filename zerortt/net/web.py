"""Requests to web APIs: the retry loop that all of them use, and downloads."""

import asyncio
import http.client
import shutil
import urllib.error
import urllib.request
from collections.abc import Awaitable, Callable
from typing import IO, TypeVar

from asyncio_throttle import Throttler  # type: ignore[attr-defined]

from zerortt.errors import RunError
from zerortt.version import __version__

T = TypeVar("T")

_DOWNLOAD_TRIES, _TIMEOUT_S, _LONGEST_WAIT_S = 3, 60, 300


class NotFound(RunError):
    """The API does not have what was requested."""


class TemporaryError(RunError):
    """A request failed, but may succeed if it is repeated."""

    def __init__(self, message: str, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


def is_permanent(http_status: int) -> bool:
    return 300 <= http_status < 500 and http_status != 429


async def with_retries(request: Callable[[], Awaitable[T]], tries: int, backoff_s: float = 0) -> T:
    """Repeat a request while it raises `TemporaryError`. The pause starts at `backoff_s` and doubles each time."""
    for retries in range(tries - 1):
        try:
            return await request()
        except TemporaryError as error:
            await asyncio.sleep(min(max(backoff_s * 2**retries, error.retry_after_s), _LONGEST_WAIT_S))
    return await request()


class Downloader:
    """Downloads files from one server, with at most one request a second."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url.rstrip("/")
        self._quota = Throttler(1, 1)

    async def download(self, path: str, into: IO[bytes], check: Callable[[], str | None] = lambda: None) -> None:
        """Write the whole body to a file. An empty or short body is retried, as are 429 and 5xx.

        HTTP cannot detect every short body, so `check` inspects the file and returns what is wrong with it, or None.
        """
        url = self._base_url + path

        async def request() -> None:
            into.seek(0)
            into.truncate()
            async with self._quota:
                if problem := await asyncio.to_thread(_get, url, into) or check():
                    raise TemporaryError(f"cannot download {url}: {problem}. Try again later.")

        await with_retries(request, _DOWNLOAD_TRIES)


def _get(url: str, into: IO[bytes]) -> str | None:
    """Download once. Return the description of a temporary problem, and raise a permanent one."""
    request = urllib.request.Request(url, headers={"User-Agent": f"zerortt/{__version__}"})
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as response:
            shutil.copyfileobj(response, into)
            if response.length:
                return "the download broke off"
    except urllib.error.HTTPError as error:
        if error.code == 404:
            raise NotFound(f"{url} does not exist") from error
        if is_permanent(error.code):
            raise RunError(f"cannot download {url}: HTTP status {error.code}") from error
        return f"HTTP status {error.code}"
    except (OSError, http.client.HTTPException) as error:
        return str(getattr(error, "reason", error)) or "the connection failed"
    return None if into.tell() else "the answer was empty"
