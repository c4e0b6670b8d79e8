"""The files behind the report's host search. `hostsearch.html` reads them.

A page that is opened from a file may load scripts but not fetch data, so each file is a script that makes one call.
A shard holds the explanations of hosts that are neighbours in the alphabet, as JSON, compressed and in Base64. The
index holds each shard's first name.
"""

import base64
import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from zerortt.analysis.explain.document import Explanation
from zerortt.analysis.explain.hosts import explain_all
from zerortt.store.formats import printable
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run

_log = logging.getLogger(__name__)

FOLDER = "hosts"

_HOSTS_PER_NOTICE = 50_000
_SHARD_CHARACTERS = 2**21  # before compression
_COMPRESSION = 4


def write_host_search(store: StoreReader, runs: Sequence[Run], folder: Path) -> None:
    """Write the explanation of each host of these runs into the report's folder, in place of an earlier report's."""
    folder = folder / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    for stale in (folder / "index.js", *folder.glob("shard-*.js")):
        stale.unlink(missing_ok=True)
    firsts: list[str] = []
    hosts = 0
    if (targets := sum(run.targets for run in runs)) >= _HOSTS_PER_NOTICE:
        _log.warning(
            "writing the host search for %s targets takes a while; the rest of the report is ready", f"{targets:,}"
        )
    for first, entries in _shards(explain_all(store, runs)):
        packed = base64.b64encode(zlib.compress(f"[{','.join(entries)}]".encode(), _COMPRESSION)).decode()
        _write_script(folder / f"shard-{len(firsts)}.js", packed)
        firsts.append(first)
        hosts += len(entries)
        if hosts % _HOSTS_PER_NOTICE < len(entries):
            _log.warning("the host search has %s hosts so far", f"{hosts:,}")
    _write_script(folder / "index.js", {"hosts": hosts, "firsts": firsts})


def _shards(explanations: Iterable[Explanation]) -> Iterator[tuple[str, list[str]]]:
    """Yield each shard's first name, and the JSON of its hosts."""
    first, entries, size = "", list[str](), 0
    for each in explanations:
        sections = [
            (part, _visible(title), [(_visible(subject), verdict, _visible(text)) for subject, verdict, text in lines])
            for part, title, lines, _, _ in each.sections
        ]
        first = first if entries else each.host
        entries.append(json.dumps((each.host, sections, each.command), separators=(",", ":")))
        if (size := size + len(entries[-1])) >= _SHARD_CHARACTERS:
            yield first, entries
            entries, size = [], 0
    if entries:
        yield first, entries


def _visible(text: str) -> str:
    return text if text.isprintable() else printable(text)


def _write_script(path: Path, value: object) -> None:
    path.write_text(f"zerorttHostFile({json.dumps(value)});\n", encoding="ascii")
