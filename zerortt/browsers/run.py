"""Taking each client through the scenarios, and storing what the servers could link."""

import logging
import shutil
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from zerortt.browsers.clients import Environment
from zerortt.browsers.harness import Harness
from zerortt.browsers.installed import find_client
from zerortt.browsers.manual import ManualBrowser
from zerortt.browsers.observer import PORTS
from zerortt.browsers.options import NAMES, SCENARIOS, BrowserOptions
from zerortt.browsers.verdicts import INCONCLUSIVE, NOT_APPLICABLE
from zerortt.engine.results import Progress
from zerortt.engine.runrecord import Result, lab_run
from zerortt.errors import InputError
from zerortt.lab.embedded import EmbeddedServers, listener
from zerortt.lab.nameserver import name_server
from zerortt.lab.processes import Processes
from zerortt.lab.remote import Remote
from zerortt.lab.responders import Site, serve_plain_http
from zerortt.store.locks import claim
from zerortt.store.schema import Time
from zerortt.store.trackingtables import BrowserConnection, BrowserTest
from zerortt.store.writer import StoreWriter

Rows = list[BrowserTest | BrowserConnection]

_log = logging.getLogger(__name__)
_PROGRAMS = ("chromium", "firefox", "curl")


def run_browser_tests(given: Mapping[str, Any], db: Path, progress: Progress, tell: Callable[[str], None]) -> Result:
    """Test the clients and store the results. With `--serve`, `tell` shows the user each step."""
    options = BrowserOptions.of(given)
    names, scenarios = _clients(options), [name for name in SCENARIOS if name in (options.scenarios or SCENARIOS)]
    with StoreWriter(db) as store:
        run = store.create_run(lab_run("browsers", ("browser_tests", "browser_connections"), options, len(names)), ())
        store.update_run(run := replace(run, targets=len(names)))
        results = (
            _run_manual(options, scenarios, run.run, tell)
            if options.serve
            else _run_isolated(options, names, scenarios, run.run)
        )
        tests: list[BrowserTest] = []
        with claim(db, f"run {run.run}"), closing(results):
            for done, rows in enumerate(results, 1):
                store.add(rows)
                tests += (row for row in rows if isinstance(row, BrowserTest) and row.verdict != NOT_APPLICABLE)
                progress(done, len(names) * len(scenarios))
        unjudged = {test.browser for test in tests} - {test.browser for test in tests if test.verdict != INCONCLUSIVE}
        doubts = tuple(f"every test of {name} is inconclusive" for name in sorted(unjudged))
        store.update_run(run := replace(run, complete=True, finished=Time(time.time()), doubts=doubts))
    return Result(run, doubts)


def _clients(options: BrowserOptions) -> list[str]:
    if bad := next((pref for pref in options.pref if "=" not in pref), None):
        raise InputError(f"--pref {bad!r}: write it as NAME=VALUE")
    if options.serve:
        if options.browsers or ":" in options.listen or options.listen == "0.0.0.0":
            raise InputError("--serve takes no --browsers, and with --listen one IPv4 address of this machine")
        return ["visitor"]
    missing = [name for name in options.browsers or _PROGRAMS if name in _PROGRAMS and not find_client(name)]
    names = [name for name in options.browsers or _PROGRAMS if name not in missing]
    if missing and (options.browsers or not names):
        raise InputError(f"{missing[0]} is not installed: install it, or test another browser with --serve")
    if {"chromium", "firefox"} & set(names) and not shutil.which("certutil"):
        raise InputError("the browsers learn of the lab's CA through certutil: install libnss3-tools")
    if missing:
        _log.warning("not installed, and left out: %s", ", ".join(missing))
    return names


def _run_isolated(
    options: BrowserOptions, names: list[str], scenarios: list[str], run: int
) -> Generator[Rows, None, None]:
    with closing(Remote(Harness)) as harness:
        harness.call(Harness.build_isolated, options)
        for name in names:
            harness.call(Harness.start_client, name)
            yield from (harness.call(Harness.run_scenario, run, scenario) for scenario in scenarios)


def _run_manual(
    options: BrowserOptions, scenarios: list[str], run: int, tell: Callable[[str], None]
) -> Generator[Rows, None, None]:
    with closing(Processes()) as processes, closing(Harness()) as harness:
        try:
            _guide_setup(harness.build(options, options.listen, processes), harness.embedded, tell)
        except OSError as error:
            ports = f"{options.port} to {options.port + PORTS + 1}"
            raise InputError(
                f"cannot listen on {options.listen}, ports {ports}: {error.strerror}. See --listen and --port."
            ) from None
        harness.start_client("visitor", lambda env: ManualBrowser(env, tell))
        yield from (harness.run_scenario(run, scenario) for scenario in scenarios)
        tell("Done. Remove the CA from the device, and undo step 1.")


def _guide_setup(env: Environment, embedded: EmbeddedServers, tell: Callable[[str], None]) -> None:
    """Serve the CA's certificate and DNS, and tell the user how to set the device up."""
    address, port, how = env.address, env.options.port, "Add this line to the device's hosts file:"
    download = 200, [("content-type", "application/x-x509-ca-cert")], env.ca_file.read_bytes()
    embedded.serve_tcp(listener(address, port), partial(serve_plain_http, Site(pages=lambda _: download)))
    with suppress(OSError):
        embedded.serve_udp(address, 53, name_server(NAMES, address).on_datagram)
        how = f"Make {address} the device's DNS server, which knows no other names. Or add this line to its hosts file:"
    tell(f"1. {how}")
    tell(f"   {address} {' '.join(NAMES)}")
    tell(f"2. Install http://{address}:{port}/ca.pem as a CA for websites. Its key ends with this process.")
