"""The file that the variable SSLKEYLOGFILE names."""

import logging
import os
from pathlib import Path

from zerortt.errors import InputError

_log = logging.getLogger(__name__)


class KeyLogFile:
    """Appends each line in one write, so that several processes can share the file. Only its owner can read a new one.

    A failed write costs a warning. As an error, it would pass for the failure of the connection.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._has_warned = False
        try:
            self._append("")
        except OSError as error:
            raise InputError(f"cannot write to SSLKEYLOGFILE, {path}: {error.strerror}") from error

    def write(self, line: str) -> None:
        try:
            self._append(line)
        except OSError as error:
            if not self._has_warned:
                _log.warning("keys are missing from SSLKEYLOGFILE, %s: %s", self._path, error.strerror)
            self._has_warned = True

    def flush(self) -> None:
        """Do nothing, since nothing is buffered."""

    def _append(self, line: str) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
        try:
            os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)


def key_log_from_environment() -> KeyLogFile | None:
    path = os.environ.get("SSLKEYLOGFILE")
    return KeyLogFile(Path(path).absolute()) if path else None
