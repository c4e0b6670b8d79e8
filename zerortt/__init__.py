"""Measure the Internet's handshake shortcuts. The public API is `__all__` and nothing else."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from zerortt.errors import InputError, RunError, ZerorttError
from zerortt.version import __version__

if TYPE_CHECKING:
    from zerortt.analysis.exhibit import Exhibit
    from zerortt.analysis.explain.document import Explanation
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
        diff,
        exhibit,
        explain,
        export_bundle,
        import_atlas,
        import_capture,
        import_httparchive,
        import_pages,
        import_visits,
        lifetime,
        load,
        merge,
        operators,
        report,
        rotation,
        run_browsers,
        run_testbed,
        scan,
        shares,
        sharing,
        status,
        synthetic_visits,
    )
    from zerortt.engine.visit import Visit
    from zerortt.model import Failure
    from zerortt.proposals.resolverless.middleware import DnsRecordMiddleware
    from zerortt.scanners.http import head
    from zerortt.scanners.probes.base import ProbeRow as Row
    from zerortt.scanners.probes.base import probe

__all__ = [
    "DnsRecordMiddleware",
    "Exhibit",
    "Explanation",
    "Failure",
    "InputError",
    "Results",
    "Row",
    "RunError",
    "Visit",
    "ZerorttError",
    "__version__",
    "atlas_fetch",
    "atlas_plan",
    "atlas_run",
    "audit",
    "churn",
    "crawl",
    "diff",
    "exhibit",
    "explain",
    "export_bundle",
    "head",
    "import_atlas",
    "import_capture",
    "import_httparchive",
    "import_pages",
    "import_visits",
    "lifetime",
    "load",
    "merge",
    "operators",
    "probe",
    "report",
    "rotation",
    "run_browsers",
    "run_testbed",
    "scan",
    "shares",
    "sharing",
    "simulate_pages",
    "simulate_quicsocks",
    "simulate_tfo",
    "simulate_tokens",
    "simulate_tracking",
    "status",
    "synthetic_visits",
]


_SIMULATIONS = ("pages", "quicsocks", "tfo", "tokens", "tracking")
# Where the names are that are not in `api`.
_ELSEWHERE = {
    **{f"simulate_{name}": f"analysis.simulations:simulate_{name}" for name in _SIMULATIONS},
    "DnsRecordMiddleware": "proposals.resolverless.middleware:DnsRecordMiddleware",
    "Failure": "model:Failure",
    "Row": "scanners.probes.base:ProbeRow",
    "Visit": "engine.visit:Visit",
    "head": "scanners.http:head",
    "probe": "scanners.probes.base:probe",
}


def __getattr__(name: str) -> Any:
    """Import each name when it is first used, so that the command line does not wait for pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'zerortt' has no attribute {name!r}")
    globals()[name] = resolve_name(f"zerortt.{_ELSEWHERE.get(name, f'api:{name}')}")
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
