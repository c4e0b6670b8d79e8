"""The embedded servers' side of HTTP: one empty answer to one request."""

import h2.config
import h2.connection
import h2.events
import h2.exceptions


class WebResponder:
    def __init__(self, alpn: str, status: int = 200) -> None:
        self.done = False
        self._status = status
        self._seen = b""
        self._h2 = None
        if alpn == "h2":
            self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
            self._h2.initiate_connection()

    def receive(self, data: bytes) -> bytes:
        if self._h2:
            try:
                events = self._h2.receive_data(data)
            except h2.exceptions.H2Error:
                events, self.done = [], True
            for event in events:
                if isinstance(event, h2.events.RequestReceived):
                    self._h2.send_headers(event.stream_id, [(":status", str(self._status))], end_stream=True)
                    self.done = True
            return self._h2.data_to_send()
        self._seen += data
        if self.done or b"\r\n\r\n" not in self._seen:
            return b""
        self.done = True
        return f"HTTP/1.1 {self._status} Lab\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode()
