"""Importing this cuts the process off from every other machine."""

import os
import runpy
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from zerortt.lab.namespace import enter_namespace
from zerortt.lab.programs import find_program

GUARD = Path(__file__).with_name("guard")
STRICT = bool(os.environ.get("ZERORTT_REQUIRE_INTEROP"))
NO_NAMESPACE = enter_namespace()

# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
for _name in list(os.environ):
    if _name.startswith("ZERORTT_") or _name.lower().endswith("_proxy") or _name == "PYTHONDONTWRITEBYTECODE":
        del os.environ[_name]
sys.dont_write_bytecode = False  # Each worker and each command would compile everything again.
# A test that forgets the lab must not reach the system's resolver, which may well listen on loopback.
os.environ["ZERORTT_RESOLVER"] = "127.0.0.1:9"
_CONFIGURATION = tempfile.TemporaryDirectory()  # where the developer's own pause file is not
os.environ["XDG_CONFIG_HOME"] = _CONFIGURATION.name
if NO_NAMESPACE:
    os.environ["PYTHONPATH"] = str(GUARD)
    runpy.run_path(str(GUARD / "sitecustomize.py"))


def unavailable(reason):
    """Skip a test that lacks a server or a namespace. In CI, fail it."""
    (pytest.fail if STRICT else pytest.skip)(reason)


def need_namespace():
    if NO_NAMESPACE:
        unavailable(NO_NAMESPACE)


def need_program(name):
    return find_program(name) or unavailable(f"{name} is not installed")


def without_privilege():
    """A prefix that runs a command with no more rights than an ordinary user's."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return []
    return [shutil.which("setpriv") or need_program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"]
