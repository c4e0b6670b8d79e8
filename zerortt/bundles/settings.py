"""What it takes to repeat a run: its targets, its options and the software."""

import json
import platform
import re
from importlib import metadata
from pathlib import Path

from zerortt.scanners.studies import STUDIES
from zerortt.store.formats import write_csv
from zerortt.store.reader import StoreReader
from zerortt.store.tables import TABLES, Run
from zerortt.version import __version__

# They chose the targets, which the list now holds, or they belong to the machine or the person that ran it.
_NOT_TO_REPEAT = {
    *("top", "sample", "shard", "from_run", "where", "within_pages"),
    *("name", "contact", "blocklist", "ca_file", "policy", "save", "chromium", "source", "resolver", "vantage"),
    *("workers", "cluster", "cluster_ca", "cluster_cert", "cluster_key", "allow", "controls", "tfo_controls"),
}
_MAY_BE_PSEUDONYMS = {"subnet", "query"}


def write_list(store: StoreReader, run: Run, path: Path) -> None:
    columns = TABLES["hosts"].select("rank", "host", "port", "address")
    rows = store.stream(
        "SELECT min(rank), host, port, address FROM hosts WHERE run = :run GROUP BY 2, 3, 4 ORDER BY 1, 2, 3, 4",
        {"run": run.run},
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(columns, rows, file)


def config_of(run: Run, list_file: str | None, *, is_blind: bool) -> str:
    """For a study, a campaign file. A JSON value is also TOML's."""
    lines = [f"# Run {run.run}: {run.study}, begun with zerortt {run.version}."]
    is_study = run.study in STUDIES
    aside = _NOT_TO_REPEAT | _MAY_BE_PSEUDONYMS if is_blind else _NOT_TO_REPEAT
    if is_study:
        lines += [f'study = "{run.study}"', f'lists = ["../{list_file}"]']
    for key, value in run.options.items():
        if value not in (None, []):
            is_aside = isinstance(value, dict) or (is_study and key in aside)
            lines.append(f"{'# ' * is_aside}{key} = {json.dumps(value, ensure_ascii=False)}")
    return "\n".join([*lines, ""])


def requirements() -> str:
    """The installed versions of all that zerortt depends on, without the extras that it does not need."""
    versions: dict[str, str] = {}
    waiting = ["zerortt"]
    while waiting:
        try:
            found = metadata.distribution(waiting.pop())
        except metadata.PackageNotFoundError:
            continue
        if found.name not in versions:
            versions[found.name] = found.version
            waiting += (re.split(r"[^\w.-]", line)[0] for line in found.requires or () if "extra" not in line)
    pins = (f"{name}=={version}" for name, version in sorted(versions.items()) if name != "zerortt")
    return "\n".join([f"# zerortt {__version__} on Python {platform.python_version()}, {platform.system()}", *pins, ""])
