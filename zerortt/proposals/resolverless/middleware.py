"""The server's side of resolver-less DNS, as ASGI middleware."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from zerortt.errors import InputError
from zerortt.net.resolvconf import system_resolvers
from zerortt.options.values import resolver_endpoint
from zerortt.proposals.resolverless.cache import ScopedCache, subnet_of
from zerortt.proposals.resolverless.header import FAMILIES, HEADER, Record, pull_records, push_records

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


class DnsRecordMiddleware:
    """Fills in the addresses of the hosts that `app` names with `DNS-Record: hostname=NAME`. A research prototype.

    `resolver` is `IP[:PORT]`, by default the system's. With `ecs` it is told each client's /24 or /56. A host is
    left out if its lookup takes more than `wait_s`, or less than `min_ttl_s` is left of its record.
    """

    def __init__(
        self, app: App, *, resolver: str | None = None, ecs: bool = True, wait_s: float = 0.1, min_ttl_s: int = 5
    ) -> None:
        try:
            server = resolver_endpoint(resolver) if resolver else system_resolvers()[0]
        except (ValueError, IndexError):
            raise InputError(f"resolver {resolver!r}: give an IP address, as in 192.0.2.53:5353") from None
        self._app, self._cache = app, ScopedCache((server.address, server.port), wait_s)
        self._ecs, self._wait_s, self._min_ttl_s = ecs, wait_s, max(min_ttl_s, 1)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        async def complete(message: Message) -> None:
            if message["type"] == "http.response.start":
                client = (scope.get("client") or ("",))[0]
                message = {**message, "headers": await self._completed(message.get("headers", ()), client)}
            await send(message)

        await self._app(scope, receive, complete if scope["type"] == "http" else send)

    async def _completed(self, given: Iterable[tuple[bytes, bytes]], client: str) -> list[tuple[bytes, bytes]]:
        headers, subnet = list(given), subnet_of(client) if self._ecs else None
        asked = [(name, kind) for name in pull_records(headers) for kind in FAMILIES]
        if lookups := {lookup for name, kind in asked if (lookup := self._cache.fill(name, kind, subnet))}:
            await asyncio.wait(lookups, timeout=self._wait_s)
        records: dict[str, dict[str, Record]] = {}
        for name, kind in asked:
            if (record := self._cache.record(name, kind, subnet)) and record.ttl_s >= self._min_ttl_s:
                records.setdefault(name, {})[kind] = record
        others = [(name, value) for name, value in headers if name.lower() != HEADER]
        return [*others, (HEADER, push_records(records))] if records else others
