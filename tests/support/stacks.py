"""The servers that `make servers` installs from conda-forge."""

import pytest

from zerortt.lab.programs import CURRENT, find_program


def need_current(name):
    """The path of `sbin/nginx`, `bin/caddy` or `bin/openssl`. A machine without micromamba has none, in CI too."""
    return find_program(str(CURRENT / name)) or pytest.skip(f"{CURRENT / name} is not installed: run make servers")
