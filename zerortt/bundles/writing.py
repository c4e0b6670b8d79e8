"""Writing a bundle, whole or not at all."""

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from zerortt.analysis.report import check_report_options, write_report
from zerortt.analysis.results import ReportOptions, Results
from zerortt.bundles import settings
from zerortt.bundles.pseudonyms import Pseudonyms, authors_key
from zerortt.bundles.snapshot import take_snapshot
from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run
from zerortt.units import format_time
from zerortt.version import __version__

_log = logging.getLogger(__name__)
_DB = "zerortt.db"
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
            _fill(folder, db, run, blocklists, prefixes, pseudonyms)
            whole = Path(shutil.make_archive(str(folder), "zip", scratch, folder.name)) if is_zip else folder
            whole.replace(out.resolve())
    except OSError as error:
        raise InputError(f"cannot write the bundle to {out}: {error.strerror or error}") from error
    return out


def _fill(
    folder: Path,
    db: Path,
    run: int | str | None,
    blocklists: Sequence[Path],
    prefixes: Sequence[Path],
    pseudonyms: Pseudonyms | None,
) -> None:
    for personal in take_snapshot(db, folder / _DB, run, blocklists, pseudonyms):
        _log.warning("run %d (%s) is left out: a bundle takes no traces or captures", personal.run, personal.study)
    for name in ("lists", "configs"):
        (folder / name).mkdir()
    with StoreReader(folder / _DB) as store:
        runs = store.runs()
        for each in runs:
            list_file = f"lists/run-{each.run}.csv" if "hosts" in each.tables else None
            if list_file:
                settings.write_list(store, each, folder / list_file)
            config = settings.config_of(each, list_file, is_anonymous=bool(pseudonyms))
            (folder / "configs" / f"run-{each.run}.toml").write_text(config, "utf-8")
    copies = [f"lists/prefixes-{number}{path.suffix}" for number, path in enumerate(prefixes, 1)]
    for path, copy in zip(prefixes, copies, strict=True):
        shutil.copyfile(path, folder / copy)
    write_report(Results(folder / _DB), None, (), ReportOptions(tuple(folder / copy for copy in copies)))
    (folder / "requirements.txt").write_text(settings.requirements(), "utf-8")
    flags = "".join(f" --prefixes {copy}" for copy in copies)
    readme = _README.format(
        version=__version__,
        prefixes=flags,
        pseudonyms=_PSEUDONYMS if pseudonyms else "",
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
