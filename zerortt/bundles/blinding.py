"""Putting pseudonyms in the place of the author's identity, in a copy of a database.

What was measured stays. A pseudonym beside a target's real name would only tell what it stands for.
"""

import json
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from zerortt.bundles.identity import ADDRESS_OPTIONS, Identity, Scrubber, addresses_in, host_in, texts_in, words_in
from zerortt.bundles.pseudonyms import Pseudonyms
from zerortt.options.base import QUERY, flag
from zerortt.store.schema import Kind, Table
from zerortt.store.tables import STORED, Run
from zerortt.store.writer import StoreWriter

_log = logging.getLogger(__name__)
_FILE_OPTIONS = (
    *("blocklist", "ca_file", "policy", "save", "chromium", "prefix_files"),
    *("cluster_ca", "cluster_cert", "cluster_key"),
)
_SENTENCES = ("detail", "evidence", "flags")
_TARGETS = ("host", "name", "address", "quic_address", "site", "owner", "zone", "name_server", "name_server_address")
_MEASUREMENT = re.compile(r"(?<![^\W_])(?:(?<=measurement.)[0-9]{1,12}|[0-9]{7,12})(?![^\W_])")


class Blinding:
    def __init__(self, store: StoreWriter, identity: Identity, pseudonyms: Pseudonyms) -> None:
        self._store = store
        self._identity = identity
        self._pseudonyms = pseudonyms
        self._targets = self._targets_mentioned()
        self._scrubber = scrubber = Scrubber(identity, pseudonyms, self._targets)
        self._private_options: dict[str, Callable[[str], str]] = {
            **dict.fromkeys(ADDRESS_OPTIONS, scrubber.addresses),
            **dict.fromkeys(_FILE_OPTIONS, lambda path: pseudonyms.word("file", path)),
            **dict.fromkeys(("allow", "subnet"), pseudonyms.network),
            **dict.fromkeys(("zone", "whoami", "cluster"), pseudonyms.name),
            **dict.fromkeys(("controls", "tfo_controls"), lambda host: pseudonyms.name(host_in(host) or host)),
            "contact": lambda contact: f"https://{pseudonyms.word('contact', contact)}.invalid",
            "nonce": lambda nonce: pseudonyms.word("nonce", nonce),
            "query": lambda name: name if name == QUERY else pseudonyms.name(name),
            "vantage": self._vantage,
        }

    def apply(self) -> None:
        self._warn_of_own_targets()
        runs = self._store.runs()
        servers = {server for run in runs for server in texts_in(run.options.get("server"))}
        for run in runs:
            self._store.update_run(self._run(run))
        for table in (table for table in STORED if table.name != "runs"):
            for column, change, where in self._changes(table, servers):
                self._update(table, column, change, where)

    def _run(self, run: Run) -> Run:
        scrubber = self._scrubber
        others = dict.fromkeys(("name", "from_run", "prefixes", "doh_path", "api"), scrubber.label)
        others |= dict.fromkeys(("flag", "pref", "where", "cached_name"), scrubber.sentence)
        changes = others | self._private_options
        without_measurements = self._without_measurements(run)

        def note(text: str) -> str:
            return without_measurements(scrubber.sentence(self._without_old_values(text)))

        return replace(
            run,
            name=run.name and scrubber.label(run.name),
            options={key: _mapped(value, changes.get(key, scrubber.addresses)) for key, value in run.options.items()},
            resolver=scrubber.addresses(run.resolver),
            source=run.source and scrubber.addresses(run.source),
            lists=tuple(without_measurements(self._file_name(label)) for label in run.lists),
            notes=tuple(map(note, run.notes)),
            doubts=tuple(map(note, run.doubts)),
        )

    def _changes(self, table: Table, servers: set[str]) -> Iterator[tuple[str, Callable[[Any], Any], str]]:
        """Each is a column, what to make of its values, and in which rows."""
        pseudonyms, scrubber = self._pseudonyms, self._scrubber
        by_name: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(_SENTENCES, scrubber.sentence),
            "source": scrubber.addresses,
            "vantage": self._vantage,
            "lists": self._file_name,
            "waived": lambda reason: pseudonyms.word("reason", reason),
            # Both lead to the author's account at RIPE Atlas.
            "measurement_id": pseudonyms.number,
            "description": lambda description: pseudonyms.word("measurement", description),
        }
        yield from ((column.name, by_name[column.name], "1") for column in table.columns if column.name in by_name)
        if table.placed:  # Control hosts have the number 0.
            yield from ((column, pseudonyms.name, "target = 0") for column in ("host", "name"))
            yield "address", scrubber.addresses, "target = 0"
        if table.name == "pages":
            yield "recording", self._file_name, "run NOT IN (SELECT run FROM runs WHERE study = 'crawl')"
        if table.name == "tickets":
            yield "prefix", self._token, "mechanism LIKE 'quic%'"
        if table.name in ("atlas_measurements", "atlas_failures"):
            yield "target", lambda target: self._atlas_target(target, servers), "1"

    def _update(self, table: Table, name: str, change: Callable[[Any], Any], where: str) -> None:
        def in_list(cell: str) -> str:
            return json.dumps(_mapped(json.loads(cell), change))

        [column] = table.select(name)
        self._store.define("blinded", lru_cache(maxsize=2**12)(in_list if column.kind == Kind.LIST else change))
        self._store.fetch(f'UPDATE {table.name} SET "{name}" = blinded("{name}") WHERE "{name}" NOTNULL AND {where}')

    def _vantage(self, vantage: str) -> str:
        """The place and the worker each get a pseudonym, so that rows still group by either."""
        return "/".join(map(self._pseudonyms.word, ("vantage", "worker"), vantage.split("/", 1)))

    def _file_name(self, label: str) -> str:
        return self._scrubber.label(Path(label).name)

    def _token(self, prefix: bytes) -> bytes:
        """A server may write the client's address into a token in the clear."""
        for address in self._identity.addresses:
            prefix = prefix.replace(address.packed, self._pseudonyms.address(address).packed)
            prefix = prefix.replace(spelled := str(address).encode(), bytes(len(spelled)))
        return prefix

    def _atlas_target(self, target: str, servers: set[str]) -> str:
        if addresses_in(target):
            return self._scrubber.addresses(target) if target in servers else target
        return self._pseudonyms.name(target) if self._identity.has_name(target) else target

    def _without_old_values(self, note: str) -> str:
        """A run's record of a changed option is the only place that has its earlier value."""
        flags = "|".join(map(flag, self._private_options))
        return re.sub(rf"(?s)((?:{flags}) changed) from .*", r"\1", note)

    def _without_measurements(self, run: Run) -> Callable[[str], str]:
        """A function that replaces the numbers of Atlas measurements in the run's file names and notes."""
        if "resolver_rtts" not in run.tables:
            return str
        return lambda text: _MEASUREMENT.sub(lambda found: str(self._pseudonyms.number(int(found[0]))), text)

    def _targets_mentioned(self) -> set[str]:
        """The measured names and addresses that some text mentions, or that are the author's. All would be too many."""
        store = self._store
        words = {*map(str, self._identity.addresses), *self._identity.names}
        for table in STORED:
            for name in (c.name for c in table.columns if c.name in (*_SENTENCES, "lists", "notes", "doubts")):
                for (text,) in store.stream(f"SELECT DISTINCT {name} FROM {table.name} WHERE {name} NOTNULL", {}):
                    words |= words_in(text)
        found: set[str] = set()
        for table in (table for table in STORED if table.placed or table.name in ("hosts", "page_hosts")):
            names = ", ".join(column.name for column in table.columns if column.name in _TARGETS)
            for row in store.stream(f"SELECT {names} FROM {table.name}{' WHERE target' * table.placed}", {}):
                found.update(words.intersection(row))
        return found

    def _warn_of_own_targets(self) -> None:
        own = {*map(str, self._identity.addresses), *self._identity.names} & self._targets
        if telling := sorted(word for word in own if not _is_loopback(word)):
            _log.warning("these are in your settings, but stay where they were measured: %s", ", ".join(telling))


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    """A JSON value with its strings changed."""
    if isinstance(value, dict):
        return {key: _mapped(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_mapped(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _is_loopback(word: str) -> bool:
    return any(address.is_loopback for address in addresses_in(word))
