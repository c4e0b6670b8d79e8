"""Running the command line inside the test's process, which saves the second that Python takes to load it.

The command finds what a process of its own would, and whatever it changes in this process is put back.
"""

import contextvars
import logging
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import ExitStack, chdir, contextmanager
from unittest.mock import patch

from zerortt.cli import main

_IGNORED_BY_PYTHON = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


def run_in_process(arguments, stdin, cwd, environment):
    """Return what `subprocess.run` would for this command. Only the main thread may call it."""
    with ExitStack() as files:
        source, output, errors = (files.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8")) for _ in range(3))
        source.write(stdin or "")
        source.seek(0)
        with (
            chdir(cwd or "."),
            patch.dict(os.environ, {name: str(value) for name, value in environment.items()}, clear=True),
            patch.object(sys, "argv", ["zerortt", *arguments]),
            _redirected("stdin", 0, source, "r"),
            _redirected("stdout", 1, output, "w"),
            _redirected("stderr", 2, errors, "w"),
            _default_reporting(),
            _signals_and_limits_restored(),
        ):
            status = contextvars.Context().run(_exit_status)  # The run's clock is a context variable.
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(arguments, status, output.read(), errors.read())


def _exit_status():
    try:
        main()
    except SystemExit as stop:
        return stop.code or 0
    return 0


@contextmanager
def _redirected(name, descriptor, file, mode):
    """Point a standard stream at `file`, and its descriptor too, which worker processes inherit."""
    usual = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        with open(descriptor, mode, 1, "utf-8", closefd=False) as stream, patch.object(sys, name, stream):
            yield
    finally:
        os.dup2(usual, descriptor)
        os.close(usual)


@contextmanager
def _default_reporting():
    """Send warnings, log records and the exceptions of threads to standard error, where pytest would keep them."""
    with (
        warnings.catch_warnings(),
        patch.object(threading, "excepthook", threading.__excepthook__),
        patch.object(sys, "unraisablehook", sys.__unraisablehook__),
        patch.object(logging.getLogger(), "handlers", []),
        patch.object(logging.getLogger("zerortt"), "handlers", []),
    ):
        warnings.resetwarnings()
        for category in _IGNORED_BY_PYTHON:
            warnings.simplefilter("ignore", category)
        warnings.showwarning = lambda *warning: sys.stderr.write(warnings.formatwarning(*warning[:4]))
        yield


@contextmanager
def _signals_and_limits_restored():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, descriptors)
        for number, handler in handlers.items():
            signal.signal(number, handler)
