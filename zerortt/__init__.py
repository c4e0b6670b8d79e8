"""Measure the Internet's handshake shortcuts. The public API is `__all__` and nothing else."""

from typing import TYPE_CHECKING, Any

from zerortt.errors import InputError, RunError, ZerorttError
from zerortt.version import __version__

if TYPE_CHECKING:
    from zerortt.api import Results, churn, lifetime, load, report, rotation, scan, sharing

__all__ = [
    "InputError",
    "Results",
    "RunError",
    "ZerorttError",
    "__version__",
    "churn",
    "lifetime",
    "load",
    "report",
    "rotation",
    "scan",
    "sharing",
]


def __getattr__(name: str) -> Any:
    """The API needs pandas, which the command line should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'zerortt' has no attribute {name!r}")
    from zerortt import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
