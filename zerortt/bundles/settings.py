"""The files of a bundle with which a run can be repeated: its targets, its options and the software's versions."""

import json
import platform
import re
from importlib import metadata
from pathlib import Path

from zerortt.scanners.studies import STUDIES
from zerortt.store.formats import printable, write_csv
from zerortt.store.reader import StoreReader
from zerortt.store.redaction import listed_hosts
from zerortt.store.tables import Run
from zerortt.version import __version__

# Options that chose the targets, which the list now holds, or that belong to the author's machine or person.
_NOT_TO_REPEAT = {
    *("top", "sample", "shard", "from_run", "where", "within_pages"),
    *("name", "contact", "blocklist", "ca_file", "policy", "save", "chromium", "source", "resolver", "vantage"),
    *("workers", "cluster", "cluster_ca", "cluster_cert", "cluster_key", "allow", "controls", "tfo_controls"),
    "plugin",  # No run stores it. A database that does must not make a bundle's reader run code.
}
_MAY_BE_PSEUDONYMS = {"subnet", "query"}


def write_list(store: StoreReader, run: Run, path: Path) -> None:
    columns = store.table("hosts").select("rank", "host", "port", "address")
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(columns, listed_hosts(store, run.run), file)


def config_of(run: Run, list_file: str | None, *, is_anonymous: bool) -> str:
    """Return a run's options as TOML, which for a study is a campaign file. JSON spells these values as TOML does."""
    lines = [printable(f"# Run {run.run}: {run.study}, begun with zerortt {run.version}.")]
    is_study = run.study in STUDIES
    commented = _NOT_TO_REPEAT | _MAY_BE_PSEUDONYMS if is_anonymous else _NOT_TO_REPEAT
    if is_study:
        lines += [f'study = "{run.study}"', f'lists = ["../{list_file}"]']
    for key, value in run.options.items():
        if value not in (None, []) and key.isidentifier():
            is_comment = isinstance(value, dict) or (is_study and key in commented)
            lines.append(f"{'# ' * is_comment}{key} = {json.dumps(value, ensure_ascii=False)}")
    return "\n".join([*lines, ""])


def requirements() -> str:
    """Return a requirements file with the installed versions of zerortt's dependencies, extras left out."""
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
