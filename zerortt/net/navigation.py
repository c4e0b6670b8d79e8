"""The Navigation Timing of one document, in a fresh Chromium that can reach that one endpoint and nothing else."""

import re
from typing import Any

from zerortt.model import Endpoint, Failure, Status
from zerortt.net.chromium import Chromium, launched, user_agent

_ENTRY = "() => { const [e] = performance.getEntriesByType('navigation'); return e && e.responseEnd && e.toJSON(); }"
_ERRORS = {"REFUSED": Status.REFUSED, "TIMED_OUT": Status.TIMEOUT, "RESET": Status.RESET, "CERT": Status.REJECTED}


async def navigate(
    chromium: Chromium, endpoint: Endpoint, agent: str, timeout_s: float, *, quic: bool
) -> tuple[dict[str, Any], str]:
    """And the browser's name. Scripts are off, so the page asks for little else, and cannot touch its times."""
    from playwright.async_api import Error

    origin, there = (
        f"[{host}]:{endpoint.port}" if ":" in host else f"{host}:{endpoint.port}"
        for host in (endpoint.host, endpoint.address)
    )
    flags = [f"--host-resolver-rules=MAP {origin} {there}, MAP * ~NOTFOUND", "--no-proxy-server"]
    flags += ["--enable-quic", f"--origin-to-force-quic-on={origin}"] if quic else ["--disable-quic"]
    async with launched(chromium, flags, timeout_s) as browser:
        context = await browser.new_context(
            user_agent=await user_agent(browser, agent), java_script_enabled=False, accept_downloads=False
        )
        page = await context.new_page()
        try:
            await page.goto(f"https://{endpoint.authority}/", wait_until="domcontentloaded", timeout=1000 * timeout_s)
        except Error as error:
            raise _failure(str(error)) from None
        if not (entry := await page.evaluate(_ENTRY)):
            raise Failure(Status.PROTOCOL_ERROR, "the browser has no timing of the document")
        return entry, f"Chromium {browser.version}"


def _failure(words: str) -> Failure:
    if not (found := re.search(r"ERR_\w+|Download is starting", words)):
        late = Failure(Status.TIMEOUT, "no document within --page-timeout")
        return late if "Timeout" in words else Failure(Status.LOCAL_ERROR, f"the browser failed: {words[:200]}")
    if found[0] == "ERR_NAME_NOT_RESOLVED":
        return Failure(Status.BLOCKED, "it redirects to another host or port: name that one")
    status = next((status for part, status in _ERRORS.items() if part in found[0]), Status.PROTOCOL_ERROR)
    return Failure(status, f"the browser says {found[0]}")
