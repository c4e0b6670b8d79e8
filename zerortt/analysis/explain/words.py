"""The words that several parts of an explanation use."""

from collections.abc import Sequence
from typing import NamedTuple

from zerortt.model import Status
from zerortt.store.hostrecords import Stored


class Shortcut(NamedTuple):
    """What a mechanism's credential is called, and what the server's two answers to it mean."""

    credential: str
    honoured: str = "The server honoured it."
    refused: str = "The server did not honour it."


_RESUMED = "The server resumed the session.", "The server refused it, and began a full handshake."
_EARLY = "The server accepted the early data.", "The server did not accept the early data."
_SHORTCUTS = {
    "tfo": Shortcut(
        "TFO cookie", "The server acknowledged the data in the SYN.", "The server ignored the data in the SYN."
    ),
    "tls12-id": Shortcut("TLS 1.2 session ID", *_RESUMED),
    "tls12-ticket": Shortcut("TLS 1.2 ticket", *_RESUMED),
    "tls13-psk": Shortcut("TLS 1.3 ticket", *_RESUMED),
    "tls13-0rtt": Shortcut("TLS 1.3 ticket for early data", *_EARLY),
    "quic-token": Shortcut("QUIC token", "The server sent no Retry."),
    "quic-psk": Shortcut("QUIC ticket", *_RESUMED),
    "quic-0rtt": Shortcut("QUIC ticket for early data", *_EARLY),
}
_FAILURES: dict[str, str] = {
    Status.NXDOMAIN: "The name does not exist",
    Status.NO_ADDRESS: "The name has no address",
    Status.DNS_ERROR: "A DNS look-up failed",
    Status.BLOCKED: "zerortt's own rules forbade it",
    Status.REFUSED: "The connection was refused",
    Status.UNREACHABLE: "The address was unreachable",
    Status.TIMEOUT: "Time ran out",
    Status.RESET: "The connection was cut off",
    Status.REJECTED: "It did not succeed",
    Status.PROTOCOL_ERROR: "The answer broke the protocol",
    Status.LOCAL_ERROR: "The fault was on our side",
}


def shortcut(mechanism: str) -> Shortcut:
    return _SHORTCUTS.get(mechanism) or Shortcut(f"credential of {mechanism}")


def outcome(row: Stored) -> str:
    """Return the row's failure as a sentence, or its note if it has no failure. That may be empty."""
    status, detail = row["status"], row["detail"]
    if status == Status.OK:
        return f"Note: {detail}." if detail else ""
    return f"{_FAILURES.get(status, 'It failed')} ({f'{status}: {detail}' if detail else status})."


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count) or f"{count:,} times"
