"""An object in a child process, whose methods are called through a pipe."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from zerortt.errors import RunError, ZerorttError

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")


class ProcessEnded(RunError):
    pass


class ChildProcess(Generic[T]):
    """The child calls `prepare`, and only then imports and calls `create`. It ends when the pipe closes.

    multiprocessing will not do: without fork it imports the user's script again, and fork is unsafe beside threads.
    The child has a session of its own, so that Ctrl-C reaches only the parent, which can then stop it in order.
    """

    def __init__(
        self, prepare: Callable[[], object], create: Callable[[], T], environment: Mapping[str, str] | None = None
    ) -> None:
        self._pipe, theirs = Pipe()
        code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env=os.environ | dict(environment or {}),
            )
        self.pid = self._process.pid
        self._unanswered = 0
        self._first_messages = [prepare, create]  # not sent here, since a large one blocks until the child reads it

    def call(self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.begin(method, *args, **kwargs)()

    def begin(self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs) -> Callable[[], R]:
        """Start a call, and return the function that waits for its result."""
        self.wait()
        self._send((method, args, kwargs))
        return self.wait

    def wait(self) -> Any:
        """Wait until the child has done all that it was asked, and return the last result or raise the first error."""
        while self._first_messages:
            self._send(self._first_messages.pop(0))
        result = None
        while self._unanswered:
            try:
                result, error = self._pipe.recv()
            except (EOFError, OSError):
                raise ProcessEnded(f"our process {self.pid} has ended: run the command again") from None
            self._unanswered -= 1
            if error:
                raise error
        return result

    def close(self) -> None:
        """Kill the child. The pipe is left to the garbage collector, since another thread may be reading it."""
        self._process.kill()
        self._process.wait()

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # `wait` reports it
            self._pipe.send(message)
        self._unanswered += 1


def serve(descriptor: int) -> None:
    """Run the child's side: prepare, create the object, and then answer calls of its methods."""
    pipe = Connection(descriptor)
    os.set_inheritable(descriptor, False)

    def answer(act: Callable[[Any], Any]) -> Exception | None:
        result, error = None, None
        message = pipe.recv_bytes()
        try:
            result = act(pickle.loads(message))
        except ZerorttError as known:
            error = known
        except Exception as unknown:
            if os.environ.get("ZERORTT_TRACEBACK"):
                raise
            error = RunError(f"a bug in zerortt, or a fault of this machine: {unknown!r}")
        pipe.send((result, error))
        return error

    subject: list[Any] = []
    with suppress(EOFError, ConnectionError):
        if not (answer(lambda prepare: prepare()) or answer(lambda create: subject.append(create()))):
            while True:
                answer(lambda call: call[0](subject[0], *call[1], **call[2]))
    os._exit(0)
