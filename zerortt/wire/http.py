"""One HTTP request and its response, over HTTP/1.1 or HTTP/2."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h11


@dataclass(frozen=True, slots=True)
class Request:
    authority: str
    user_agent: str
    method: str = "HEAD"
    path: str = "/"
    headers: tuple[tuple[str, str], ...] = ()


class Exchange:
    """A request on its way and what has come back. An answer that is not HTTP ends it without a status."""

    def __init__(self) -> None:
        self.opening = b""
        self.done = False
        self.status: int | None = None
        self.alt_svc: str | None = None
        self.body = b""

    def receive(self, data: bytes) -> bytes:
        """Take the server's bytes, and give those that the protocol owes in return."""
        raise NotImplementedError

    def farewell(self) -> bytes:
        return b""

    def note_headers(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.status = status
        values = [value.decode("latin-1") for name, value in headers if name == b"alt-svc"]
        self.alt_svc = ", ".join(values) or None


class Http1(Exchange):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._http = h11.Connection(h11.CLIENT)
        headers = [("Host", request.authority), ("User-Agent", request.user_agent), *request.headers]
        head = h11.Request(method=request.method, target=request.path, headers=[*headers, ("Connection", "close")])
        self.opening = self._http.send(head) + self._http.send(h11.EndOfMessage())

    def receive(self, data: bytes) -> bytes:
        try:
            self._http.receive_data(data)
            while not self.done and (event := self._http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Response):
                    self.note_headers(event.status_code, event.headers)
                elif isinstance(event, h11.Data):
                    self.body += event.data
                elif not isinstance(event, h11.InformationalResponse):
                    self.done = True
        except h11.ProtocolError:
            self.done = True
        return b""


class Http2(Exchange):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=True))
        self._http.initiate_connection()
        self._http.send_headers(1, field_section(request), end_stream=True)
        self.opening = self._http.data_to_send()

    def receive(self, data: bytes) -> bytes:
        try:
            for event in self._http.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    headers = [(bytes(name), bytes(value)) for name, value in event.headers]
                    self.note_headers(int(dict(headers).get(b":status", b"")), headers)
                elif isinstance(event, h2.events.DataReceived):
                    self.body += event.data
                elif isinstance(event, h2.events.StreamEnded | h2.events.StreamReset | h2.events.ConnectionTerminated):
                    self.done = True
        except (h2.exceptions.H2Error, ValueError):
            self.done = True
        return self._http.data_to_send()

    def farewell(self) -> bytes:
        with suppress(h2.exceptions.H2Error):
            self._http.close_connection()
        return self._http.data_to_send()


def field_section(request: Request) -> list[tuple[bytes, bytes]]:
    """The request as HTTP/2 and HTTP/3 carry it."""
    fields = [
        (":method", request.method),
        (":scheme", "https"),
        (":authority", request.authority),
        (":path", request.path),
        ("user-agent", request.user_agent),
        *request.headers,
    ]
    return [(name.lower().encode(), value.encode()) for name, value in fields]
