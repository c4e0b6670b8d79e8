"""The addresses, names and folders that identify a database's author, and how to find and replace them in text."""

import ipaddress
import os
import pwd
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from zerortt.bundles.pseudonyms import Address, Pseudonyms
from zerortt.store.reader import StoreReader
from zerortt.store.redaction import Scope, distinct_rows
from zerortt.store.tables import Run

ADDRESS_OPTIONS = ("source", "resolver", "server", "listen")
_NAME_OPTIONS = ("zone", "whoami", "controls", "tfo_controls", "cluster")

_ADDRESS = re.compile(r"(?<![\w:])(?:[0-9a-fA-F]{0,4}:){2,8}[0-9a-fA-F.]*|(?<![0-9.])[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_TOKEN = re.compile(r"[\w-]+(?:\.[\w-]+)*")
_HOST = re.compile(r"(?:\w+://|mailto:)?(?:[^@/]*@)?([\w.-]*)")
_FOLDERS = re.compile(r"(?<![\w/.-])(?:~[\w-]*|\.{1,2})?/(?:[^\s/'\"]+/)+")
_HOME = re.compile(r"/(?:home|Users)/([^/]+)")
_GENERIC_NAMES = {"root", "zerortt", "localhost"}
_SHORTEST_WORD = 3


class Identity:
    """The author's addresses, names and folders, collected from a database's runs and from this machine."""

    def __init__(self, store: StoreReader, runs: Sequence[Run], db: Path) -> None:
        self.addresses: set[Address] = set()
        self.names: set[str] = set()
        self.phrases: set[str] = set()
        self.folders = {str(db.absolute().parent), str(db.resolve().parent), os.path.expanduser("~")}  # noqa: PTH111
        machines = {socket.gethostname()}
        with suppress(KeyError):
            self.names.add(pwd.getpwuid(os.getuid()).pw_name)
        for run in runs:
            self._add_run(run)
            machines.update(texts_in(run.options.get("vantage")))
        for table in (table for table in store.stored_tables if table.placed):
            machines.update(name for (name,) in distinct_rows(store, table, ["vantage"]) if name)
        for (source,) in distinct_rows(store, store.table("attempts"), ["source"]):
            self.addresses.update(addresses_in(source or ""))
        for host, address in distinct_rows(store, store.table("attempts"), ("host", "address"), Scope.CONTROLS):
            self.names.add(host)
            self.addresses.update(addresses_in(address or ""))
        for machine in (part for vantage in machines for part in vantage.split("/", 1)):
            self.addresses.update(addresses_in(machine))
            if _TOKEN.fullmatch(machine):
                self.names.update((machine, machine.partition(".")[0]))
            elif len(machine) >= _SHORTEST_WORD:
                self.phrases.add(machine)
        self.names.update(user for folder in self.folders for user in _HOME.findall(folder))
        self.names = {name.lower() for name in self.names if len(name) >= _SHORTEST_WORD and re.search(r"[^\d.]", name)}
        self.names -= _GENERIC_NAMES
        self.folders = {folder for folder in self.folders if folder.count("/") > 1}

    def _add_run(self, run: Run) -> None:
        options = run.options
        for text in texts_in([run.source, run.resolver, *map(options.get, (*ADDRESS_OPTIONS, *_NAME_OPTIONS))]):
            self.addresses.update(addresses_in(text))
        self.names.update(map(host_in, texts_in([*map(options.get, (*_NAME_OPTIONS, "contact"))])))
        self.names.update(texts_in(options.get("nonce")))
        self.phrases.update(text.removeprefix("mailto:") for text in texts_in(options.get("contact")))
        paths = texts_in([value for key, value in options.items() if key != "doh_path"])
        self.folders.update(str(Path(path).parent) for path in paths if path.startswith("/"))

    def has_name(self, name: str) -> bool:
        """Return whether `name` is one of the author's names, or lies below one of the author's domains."""
        labels = name.lower().split(".")
        return name.lower() in self.names or any(".".join(labels[at:]) in self.names for at in range(len(labels) - 1))


class Scrubber:
    """Replaces the author's identity in text. The names and addresses of `targets` stay, unless they are the author's.

    Any other address is replaced, since a worker's resolver, or one that a run has left, is recorded nowhere else.
    """

    def __init__(self, identity: Identity, pseudonyms: Pseudonyms, targets: set[str]) -> None:
        self._identity = identity
        self._pseudonyms = pseudonyms
        self._targets = targets
        self._phrases = _any_of(identity.phrases)
        self._folders = re.compile(rf"(?:{_any_of(identity.folders).pattern})(?![\w-])/?")
        self._names = re.compile(rf"(?<![^\W_])(?:{_any_of(identity.names).pattern})(?![^\W_])", re.IGNORECASE)

    def sentence(self, text: str) -> str:
        """Scrub a message, which may also mention unrecorded addresses and folders of the author's."""
        return self._without_names(self.addresses(_FOLDERS.sub("", self._without_phrases(text)), keep_targets=True))

    def measured(self, text: str) -> str:
        """Scrub a server's or a plug-in's text. Addresses and paths other than the author's are results, and stay."""

        def replaced(found: re.Match[str]) -> str:
            return self.addresses(found[0]) if _leading_address(found[0])[0] in self._identity.addresses else found[0]

        return self._without_names(_ADDRESS.sub(replaced, self._without_phrases(text)))

    def label(self, text: str) -> str:
        """Scrub a name that a person chose. The author's may be inside a word there, as in `alice-top.csv`."""
        if host_in(text) in self._targets:
            return text
        text = self._phrases.sub(lambda found: self._pseudonyms.word("text", found[0]), text)
        text = self.addresses(text, keep_targets=True)
        return self._names.sub(lambda found: self._pseudonyms.word("name", found[0].lower()), text)

    def addresses(self, text: str, *, keep_targets: bool = False) -> str:
        def replaced(found: re.Match[str]) -> str:
            address, rest = _leading_address(found[0])
            is_kept = keep_targets and str(address) in self._targets and address not in self._identity.addresses
            return found[0] if not address or is_kept else f"{self._pseudonyms.address(address)}{rest}"

        return _ADDRESS.sub(replaced, text)

    def _without_phrases(self, text: str) -> str:
        """Replace the author's contact, machine names and folders."""
        text = self._phrases.sub(lambda found: self._pseudonyms.word("text", found[0]), text)
        return self._folders.sub(lambda found: "/folder/" if found[0][-1] == "/" else "folder", text)

    def _without_names(self, text: str) -> str:
        def replaced(found: re.Match[str]) -> str:
            is_private = self._identity.has_name(found[0]) and found[0].lower() not in self._targets
            return self._pseudonyms.name(found[0]) if is_private else found[0]

        return _TOKEN.sub(replaced, text)


def addresses_in(text: str) -> list[Address]:
    return [address for found in _ADDRESS.findall(text) if (address := _leading_address(found)[0])]


def words_in(text: str) -> set[str]:
    """Return every word that could be a name or an address, spelled as in the tables."""
    return {*_TOKEN.findall(text.lower()), *map(str, addresses_in(text))}


def host_in(text: str) -> str:
    """Return the host of a URL, of an e-mail address or of `host:port`."""
    return found[1].lower() if (found := _HOST.match(text)) else ""


def texts_in(value: Any) -> Iterator[str]:
    """Yield the strings in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)


def _leading_address(found: str) -> tuple[Address | None, str]:
    """Split a match into the address and the port or punctuation that the IPv6 pattern takes in behind it."""
    for text in (found, found.rstrip("."), found.rpartition(":")[0]):
        with suppress(ValueError):
            address = ipaddress.ip_address(text)
            return None if address.is_unspecified else address, found[len(text) :]
    return None, found


def _any_of(texts: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
