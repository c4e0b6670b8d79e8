"""Writing a bundle, whole or not at all."""

import hashlib
import json
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from zerortt.analysis.report import check_report_options, write_report
from zerortt.analysis.results import ReportOptions, Results
from zerortt.bundles.pseudonyms import Pseudonyms, authors_key
from zerortt.bundles.snapshot import take_snapshot
from zerortt.errors import InputError
from zerortt.scanners.studies import STUDIES
from zerortt.store.formats import printable, write_csv
from zerortt.store.reader import StoreReader
from zerortt.store.redaction import listed_hosts
from zerortt.store.tables import Run
from zerortt.units import format_time
from zerortt.version import __version__

_DB = "zerortt.db"
# Options that chose the targets, which the list now holds, or that belong to the author's machine or person.
_NOT_TO_REPEAT = {
    *("top", "sample", "shard", "from_run", "where", "within_pages"),
    *("name", "contact", "blocklist", "ca_file", "policy", "save", "chromium", "source", "resolver", "vantage"),
    *("workers", "cluster", "cluster_ca", "cluster_cert", "cluster_key", "allow", "controls", "tfo_controls"),
    "plugin",  # No run stores it. A database that does must not make a bundle's reader run code.
}
_MAY_BE_PSEUDONYMS = {"subnet", "query"}
_README = """\
# Measurements made with zerortt

zerortt is not on PyPI: in a clone of version {version}, run `pip install . -c THIS_FOLDER/requirements.txt`.
Then check the files, and rebuild the report's CSV files:

```sh
sha256sum -c SHA256SUMS
zerortt report --db zerortt.db --out rebuilt{prefixes}
grep ' report/.*csv$' SHA256SUMS | sed 's, report/, rebuilt/,' | sha256sum -c -
```

| Path | Holds |
|---|---|
| `zerortt.db` | Every observation, in SQLite. `zerortt export TABLE --db zerortt.db` prints a table. |
| `report/` | The figures and tables, built from that file. |
| `lists/`, `configs/` | Each run's targets and options. `zerortt run` takes a study's file, and then scans its hosts. |
| `requirements.txt` | The software that built the report. |

Credentials, browsing traces, packet captures and hosts that opted out are left out. Where another host's row names
one of those hosts, it reads `withheld-N.invalid`.
{pseudonyms}
| Run | Study | Began | Targets | Complete | Lab data |
|---|---|---|---|---|---|
{runs}
"""
_PSEUDONYMS = """
The authors' addresses, resolvers, machines, contact and control hosts have pseudonyms: addresses in 240.0.0.0/4 and
3fff::/20, and names such as `vantage-0123456789`. Equal values have equal pseudonyms. The numbers of RIPE Atlas
measurements are replaced likewise.
"""


def write_bundle(
    db: Path,
    out: Path | None,
    run: int | str | None,
    blocklists: Sequence[Path],
    prefixes: Sequence[Path],
    *,
    keep_identity: bool,
) -> Path:
    """Write a bundle to `out`, a new or empty folder or a new `.zip` file, and return its path."""
    out = out or db.parent / "bundle"
    is_zip = out.suffix.lower() == ".zip"
    with StoreReader(db) as store:
        check_report_options(store, ReportOptions(tuple(prefixes)))
    pseudonyms = None if keep_identity else Pseudonyms(authors_key())
    try:
        if out.exists() and (is_zip or not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} is in the way of the bundle: remove it, or name another place")
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".bundle-", dir=out.resolve().parent) as scratch:
            (folder := Path(scratch, out.stem if is_zip and out.stem else "bundle")).mkdir()
            take_snapshot(db, folder / _DB, run, blocklists, pseudonyms)
            _describe_snapshot(folder, prefixes, is_anonymous=not keep_identity)
            whole = Path(shutil.make_archive(str(folder), "zip", scratch, folder.name)) if is_zip else folder
            whole.replace(out.resolve())
    except OSError as error:
        raise InputError(f"cannot write the bundle to {out}: {error.strerror or error}") from error
    return out


def _describe_snapshot(folder: Path, prefixes: Sequence[Path], *, is_anonymous: bool) -> None:
    """Add the files that follow from the bundle's database: lists, options, report, README and checksums."""
    for name in ("lists", "configs"):
        (folder / name).mkdir()
    with StoreReader(folder / _DB) as store:
        runs = store.runs()
        for run in runs:
            list_file = f"lists/run-{run.run}.csv" if "hosts" in run.tables else None
            if list_file:
                with (folder / list_file).open("w", encoding="utf-8", newline="") as file:
                    write_csv(store.table("hosts").columns[:4], listed_hosts(store, run.run), file)
            config = _config(run, list_file, is_anonymous=is_anonymous)
            (folder / "configs" / f"run-{run.run}.toml").write_text(config, "utf-8")
    copies = [f"lists/prefixes-{number}{path.suffix}" for number, path in enumerate(prefixes, 1)]
    for path, copy in zip(prefixes, copies, strict=True):
        shutil.copyfile(path, folder / copy)
    write_report(Results(folder / _DB), None, (), ReportOptions(tuple(folder / copy for copy in copies)))
    (folder / "requirements.txt").write_text(_requirements(), "utf-8")
    readme = _README.format(
        version=__version__,
        prefixes="".join(f" --prefixes {copy}" for copy in copies),
        pseudonyms=_PSEUDONYMS if is_anonymous else "",
        runs="\n".join(map(_row, runs)),
    )
    (folder / "README.md").write_text(readme, "utf-8")
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    (folder / "SHA256SUMS").write_text("".join(f"{_sha256(path)}  {path.relative_to(folder)}\n" for path in files))


def _row(run: Run) -> str:
    complete, lab = ("yes" if each else "no" for each in (run.complete, run.lab))
    return f"| {run.run} | {run.study} | {format_time(run.started)[:10]} | {run.targets:,} | {complete} | {lab} |"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _config(run: Run, list_file: str | None, *, is_anonymous: bool) -> str:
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


def _requirements() -> str:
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
