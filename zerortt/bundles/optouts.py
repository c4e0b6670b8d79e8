"""Removing everyone who opted out from the copy of a database that becomes a bundle."""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from zerortt.bundles.pseudonyms import Address
from zerortt.model import Failure, OptOuts
from zerortt.net.policy import SPECIAL, Policy, Ranges
from zerortt.readers.names import BadValue, parse_name
from zerortt.store import redaction
from zerortt.store.probetables import WITH_OPERATOR_EVIDENCE
from zerortt.store.redaction import Scope, TargetKey, distinct_rows, plugin_text_columns
from zerortt.store.schema import Kind
from zerortt.store.writer import StoreWriter

_NAME_OR_ADDRESS = re.compile(r"(?:[0-9a-fA-F]*:){2,}[0-9a-fA-F.]*|[\w-]+(?:\.[\w-]+)+")
_MAX_LABELS = 127
# Columns with text that people wrote, such as file names.
_FREE_TEXT = {"runs": ("name", "lists", "options", "notes", "doubts"), "lists": ("lists",), "pages": ("recording",)}
# A CDN's alias often begins with its customer's name, and a header may have one anywhere.
_FREE_TEXT |= dict.fromkeys(WITH_OPERATOR_EVIDENCE, ("server", "aliases")) | {"findings": ("server_evidence",)}
_FREE_TEXT |= {"dns": ("owner", "aliases", "https_alias", "h3_endpoints"), "attempts": ("via",)}


class OptOutRemover:
    """Removes those in `opt_outs`, and those whom any run refused to contact, since a file may have lost their line."""

    def __init__(self, store: StoreWriter, opt_outs: OptOuts) -> None:
        self._store = store
        self._placeholders: dict[str, str] = {}
        self._aliases: set[str] = set()
        self._refused_targets: set[TargetKey] = set()
        self._allowed = {
            run.run: Ranges(map(ipaddress.ip_network, run.options.get("allow") or ())) for run in store.runs()
        }
        refused = set(self._find_refusals())
        addresses = {word: address for word in refused if (address := _address(word))}
        networks = frozenset(map(ipaddress.ip_network, addresses.values()))
        self._policy = Policy((), opt_outs | OptOuts(networks, frozenset(refused - addresses.keys())))
        self._has_opted_out = lru_cache(maxsize=2**16)(self._check)

    def apply(self) -> Counter[int]:
        """Delete the targets that opted out, put placeholders where other rows name them, and count them by run."""
        if self._policy.opt_outs == OptOuts() and not self._refused_targets:
            return Counter()
        store = self._store
        self._add_aliases([host for host, chain in self._chains() if any(map(self._has_opted_out, chain))])
        deleted = redaction.delete_targets(store, self._refused_targets, self._has_opted_out)
        self._add_aliases(redaction.deleted_hosts(store))
        redaction.delete_atlas_resolvers(store, self._has_opted_out)
        for table in store.stored_tables:
            free_text = plugin_text_columns(table) or _FREE_TEXT.get(table.name, ())
            for column in table.columns:
                if column.name in free_text:
                    redaction.rewrite_text(store, table, column.name, self._replace_inside_words)
                elif column.kind in (Kind.TEXT, Kind.LIST, Kind.OBJECT) and not column.is_enum:
                    redaction.rewrite_text(store, table, column.name, self._replace_words)
        return Counter(run for run, _ in {(run, target) for run, target, _ in deleted if target})

    def _chains(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each host with the names that it led to in DNS."""
        store = self._store
        for host, owner, aliases in distinct_rows(store, store.table("dns"), ("host", "owner", "aliases")):
            yield host, [owner or "", *_NAME_OR_ADDRESS.findall(aliases or "")]
        for table in WITH_OPERATOR_EVIDENCE:
            for host, aliases in distinct_rows(store, store.table(table), ("host", "aliases")):
                yield host, _NAME_OR_ADDRESS.findall(aliases or "")

    def _find_refusals(self) -> Iterator[str]:
        """Yield the names and addresses that runs refused to contact for having opted out, and note their targets."""
        store = self._store
        for table in (table for table in store.stored_tables if table.placed and "status" in table.positions):
            rows = distinct_rows(store, table, ("run", "target", "host", "name", "address", "detail"), Scope.BLOCKED)
            for run, target, host, name, address, detail in rows:
                if refused := self._refused(run, detail, host, name):
                    yield refused
                # Only an opt-out blocks a name before it has an address. In `dns`, it may be a name server's.
                if (refused or not address) and table.name != "dns":
                    self._refused_targets.add((run, target, host))
        pages = distinct_rows(store, store.table("pages"), ("run", "detail", "site"), Scope.BLOCKED)
        pings = distinct_rows(store, store.table("atlas_failures"), ("run", "target"), Scope.BLOCKED_ATLAS_TARGETS)
        yield from filter(None, (self._refused(*row) for row in (*pages, *pings)))

    def _refused(self, run: int, detail: str | None, *own_names: str | None) -> str | None:
        """Return the name or address whose opt-out blocked a row, if any.

        That is the last one which the row mentions, since no column holds an alias or a name server that was refused.
        A special-purpose address outside the run's `--allow` is blocked without any opt-out, and belongs to nobody.
        """
        for word in reversed((detail or "").split()):
            if address := _address(word):
                return None if address in SPECIAL and address not in self._allowed[run] else word
            if "." in word.strip(".") or word in own_names:
                return word
        return None

    def _add_aliases(self, hosts: Iterable[str]) -> None:
        """Also remove these names, which lead to someone who opted out by a CNAME or an address. Subdomains stay."""
        self._aliases.update(hosts)
        self._has_opted_out.cache_clear()

    def _check(self, word: str) -> bool:
        if word in self._aliases:
            return True
        if address := _address(word):
            return self._policy.has_opted_out(address)
        try:
            self._policy.check_name(word.lower())
        except Failure:
            return True
        return False

    def _replace_words(self, text: str) -> str:
        return _NAME_OR_ADDRESS.sub(lambda found: self._placeholder(found[0]), text)

    def _replace_inside_words(self, text: str) -> str:
        """Also replace a word that merely contains an opted-out host, such as `www.example.com.har`."""

        def replaced(found: re.Match[str]) -> str:
            word, parts = found[0], list(re.finditer(r"[^\W_]+", found[0]))
            spans = (
                _in_ascii(word[first.start() : last.end()])
                for at, first in enumerate(parts)
                for last in parts[at + 1 : at + _MAX_LABELS]
            )
            return self._placeholder(next(filter(self._has_opted_out, spans), word))

        return _NAME_OR_ADDRESS.sub(replaced, text)

    def _placeholder(self, word: str) -> str:
        """Return the placeholder of a name or address that opted out, and any other word as it is."""
        if self._has_opted_out(word):
            return self._placeholders.setdefault(word.lower(), f"withheld-{len(self._placeholders) + 1}.invalid")
        # The pattern of an IPv6 address takes in the punctuation behind it.
        return self._placeholder(word[:-1]) + word[-1] if word.endswith((":", ".")) else word


def _in_ascii(name: str) -> str:
    try:
        return parse_name(name)
    except BadValue:
        return name


def _address(word: str) -> Address | None:
    try:
        return ipaddress.ip_address(word) if ":" in word or word[-1:].isdigit() else None
    except ValueError:
        return None
