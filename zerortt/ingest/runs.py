"""Reading an import's files and storing them as a run: whole or not at all, with the hash of what was read."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

from zerortt.errors import InputError
from zerortt.model import Ranking
from zerortt.readers.text import Text, open_text
from zerortt.store.schema import Time
from zerortt.store.tables import Run
from zerortt.store.writer import StoreWriter
from zerortt.version import __version__

T = TypeVar("T")
Files = Sequence[str | Path]

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Importer:
    """One import in progress. It collects the names and hashes of its files, and the warnings about them."""

    name: str | None = None
    labels: list[str] = field(default_factory=list)
    digests: dict[bytes, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped_lines: int = 0
    _folders: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.name is not None and (not self.name.strip() or self.name.isdigit() or not self.name.isprintable()):
            raise InputError(f"--name {self.name!r}: give a printable name that is not a number")

    def note(self, message: str) -> None:
        """Log a warning, and keep it for the run without the files' folders, which may identify their owner."""
        _log.warning("%s", message)
        for folder in sorted(self._folders, key=len, reverse=True):
            message = message.replace(folder, "")
        self.notes.append(message)

    def read(
        self, files: Files, reader: Callable[[Text], T], *, leave_out_bad: bool = False, until: ExitStack | None = None
    ) -> list[T]:
        """Apply `reader` to each file, or to each file in a folder.

        With `leave_out_bad`, a bad file among several only draws a warning. A file is closed once it is read, or with
        `until` when that stack is closed.
        """
        paths, results = list(_expanded(files)), []
        self._folders |= {folder + os.sep for path in paths if (folder := os.path.dirname(path)).strip(os.sep)}  # noqa: PTH120
        for path in paths:
            try:
                with ExitStack() as now:
                    text = (until or now).enter_context(open_text(path))
                    if same := self.digests.get(text.sha256):
                        self.note(f"left out: {text.label} is the same file as {same}")
                        continue
                    results.append(reader(text))
            except InputError as error:
                if not leave_out_bad or len(paths) == 1 or not Path(path).exists():
                    raise
                self.note(f"left out: {error}")
            else:
                self.digests[text.sha256] = text.label
                self.labels.append(Path(text.label).name)
        if not results:
            raise InputError("none of the files could be read" if paths else "name at least one file to import")
        return results

    def store(
        self,
        db: Path,
        kind: str,
        tables: tuple[str, ...],
        rows: Callable[[int], Iterable[object]],
        *,
        count: int,
        times: Sequence[float],
        options: Mapping[str, Any] | None = None,
        lab: bool = False,
        synthetic: bool = False,
    ) -> Run:
        """Store the run. `rows` is called with its number. `times` need only include the earliest and the latest."""
        digests = list(self.digests)
        run = Run(
            name=self.name,
            study=f"import {kind}",
            started=Time(time.time()),
            complete=True,
            listed=count,
            tables=tables,
            version=__version__,
            options={"files": len(self.labels), **(options or {})},
            resolver="",
            lists=tuple(self.labels[:20]),
            list_sha256=digests[0] if len(digests) == 1 else sha256(b"".join(digests)).digest(),
            list_id=None,
            ranking=Ranking.UNRANKED,
            skipped_lines=self.skipped_lines,
            seed=(options or {}).get("seed", 0),
            lab=lab,
            synthetic=synthetic,
            recorded_from=Time(min(times)) if times else None,
            recorded_until=Time(max(times)) if times else None,
            notes=tuple(self.notes),
        )
        with StoreWriter(db) as store, store.writing():
            run = store.create_run(run, ())
            store.add(rows(run.run))
            run = replace(run, targets=count, finished=Time(time.time()))
            store.update_run(run)
        return run


def _expanded(files: Files) -> Iterator[str | Path]:
    for file in files:
        if Path(file).is_dir():
            inside = (path for path in Path(file).rglob("*") if path.is_file())
            yield from sorted(p for p in inside if not any(part[0] == "." for part in p.relative_to(file).parts))
        else:
            yield file
