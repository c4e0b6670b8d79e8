"""An object in a child process that has a network namespace to itself and dies with its parent."""

import ctypes
import signal
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from zerortt.childprocess import ChildProcess
from zerortt.errors import InputError
from zerortt.lab.namespace import enter_namespace

T = TypeVar("T")

_SET_DEATH_SIGNAL = 1


class Remote(ChildProcess[T]):
    """A child process that holds `create()`. With `beside`, it shares its parent's network instead."""

    def __init__(
        self, create: Callable[[], T], environment: Mapping[str, str] | None = None, *, beside: bool = False
    ) -> None:
        if sys.platform != "linux":
            raise InputError("this command needs Linux, for its network namespaces")
        super().__init__(partial(_prepare, beside), create, environment)
        try:
            self.wait()
        except BaseException:
            self.close()
            raise


def _prepare(beside: bool) -> None:
    if not beside and (obstacle := enter_namespace()):
        raise InputError(f"{obstacle}, which this command needs: run it as root")
    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)  # only now, since a user namespace resets it
