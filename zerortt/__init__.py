"""Measure the Internet's handshake shortcuts. The public API is `__all__` and nothing else."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zerortt.errors import InputError, RunError, ZerorttError
from zerortt.version import __version__

if TYPE_CHECKING:
    from zerortt.analysis.exhibit import Exhibit
    from zerortt.analysis.results import Results
    from zerortt.analysis.simulations import (
        simulate_pages,
        simulate_quicsocks,
        simulate_tfo,
        simulate_tokens,
        simulate_tracking,
    )
    from zerortt.api import (
        atlas_fetch,
        atlas_plan,
        atlas_run,
        audit,
        churn,
        crawl,
        exhibit,
        export_bundle,
        import_atlas,
        import_capture,
        import_httparchive,
        import_pages,
        import_visits,
        lifetime,
        load,
        merge,
        report,
        rotation,
        run_browsers,
        run_testbed,
        scan,
        sharing,
        synthetic_visits,
    )
    from zerortt.proposals.resolverless.middleware import DnsRecordMiddleware

__all__ = [
    "DnsRecordMiddleware",
    "Exhibit",
    "InputError",
    "Results",
    "RunError",
    "ZerorttError",
    "__version__",
    "atlas_fetch",
    "atlas_plan",
    "atlas_run",
    "audit",
    "churn",
    "crawl",
    "exhibit",
    "export_bundle",
    "import_atlas",
    "import_capture",
    "import_httparchive",
    "import_pages",
    "import_visits",
    "lifetime",
    "load",
    "merge",
    "report",
    "rotation",
    "run_browsers",
    "run_testbed",
    "scan",
    "sharing",
    "simulate_pages",
    "simulate_quicsocks",
    "simulate_tfo",
    "simulate_tokens",
    "simulate_tracking",
    "synthetic_visits",
]


def __getattr__(name: str) -> Any:
    """The API needs pandas, which the command line should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'zerortt' has no attribute {name!r}")
    homes = {"simulate": "analysis.simulations", "DnsRecordMiddleware": "proposals.resolverless.middleware"}
    return getattr(import_module(f"zerortt.{homes.get(name.partition('_')[0], 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
