"""The lines of a key log, with which Wireshark decrypts a connection. The format is that of `SSLKEYLOGFILE`."""

from typing import Protocol

MASTER_SECRET = "CLIENT_RANDOM"  # the label for TLS 1.2 and older
# The labels for TLS 1.3, by those of the key schedule.
TRAFFIC_SECRETS = {
    b"c e traffic": "CLIENT_EARLY_TRAFFIC_SECRET",
    b"c hs traffic": "CLIENT_HANDSHAKE_TRAFFIC_SECRET",
    b"s hs traffic": "SERVER_HANDSHAKE_TRAFFIC_SECRET",
    b"c ap traffic": "CLIENT_TRAFFIC_SECRET_0",
    b"s ap traffic": "SERVER_TRAFFIC_SECRET_0",
}


class KeyLog(Protocol):
    """Takes whole lines. It has the two methods of a file that aioquic calls."""

    def write(self, line: str) -> None: ...

    def flush(self) -> None: ...


def key_line(label: str, client_random: bytes, secret: bytes) -> str:
    return f"{label} {client_random.hex()} {secret.hex()}\n"
