"""An object in a process of its own, which has a network namespace to itself and dies with its caller."""

import ctypes
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from zerortt.errors import InputError, RunError, ZerorttError
from zerortt.lab.namespace import enter_namespace

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

_COMMAND = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); from {__name__} import serve; serve()"
_SET_DEATH_SIGNAL = 1


class Remote(Generic[T]):
    def __init__(
        self, kind: Callable[[], T], environment: Mapping[str, str] | None = None, *, beside: bool = False
    ) -> None:
        """One that is `beside` its caller shares the caller's network."""
        if sys.platform != "linux":
            raise InputError("this command needs Linux, for its network namespaces")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _COMMAND, *["beside"] * beside],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
            env=os.environ | dict(environment or {}),
        )
        self.pid = self._process.pid
        try:
            self._send(kind)
            self._receive()
        except BaseException:
            self.close()
            raise

    def call(self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.begin(method, *args, **kwargs)()

    def begin(self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs) -> Callable[[], R]:
        """Gives the function that waits for the result."""
        self._send((method, args, kwargs))
        return self._receive

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.communicate()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout
        try:
            result, error = pickle.load(self._process.stdout)
        except EOFError:
            raise RunError("one of our own processes has ended: run the command again") from None
        if error:
            raise error
        return result


def serve() -> None:
    back, subject = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)
    obstacle = None if "beside" in sys.argv else enter_namespace()
    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)  # after that, since a user namespace resets it
    with suppress(EOFError, BrokenPipeError):
        while True:
            message, result, error = pickle.load(sys.stdin.buffer), None, None
            try:
                if obstacle:
                    raise InputError(f"{obstacle}, which this command needs: run it as root")
                if subject is None:
                    subject = message()
                else:
                    result = message[0](subject, *message[1], **message[2])
            except ZerorttError as known:
                error = known
            except Exception as unknown:
                if os.environ.get("ZERORTT_TRACEBACK"):
                    raise
                error = RunError(f"a bug in zerortt, or a fault of this machine: {unknown!r}")
            back.write(pickle.dumps((result, error)))
            back.flush()
    os._exit(0)
