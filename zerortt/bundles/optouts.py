"""Taking those who opted out out of a copy of a database."""

import ipaddress
import json
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from zerortt.model import Failure, OptOuts
from zerortt.net.policy import OPTED_OUT, Policy
from zerortt.readers.names import BadValue, parse_name
from zerortt.store.schema import Kind
from zerortt.store.tables import STORED, TABLES
from zerortt.store.writer import StoreWriter

_WORD = re.compile(r"(?:[0-9a-fA-F]*:){2,}[0-9a-fA-F.]*|[\w-]+(?:\.[\w-]+)+")  # an address or a name
_ABOUT_A_TARGET = ("host", "name", "address", "issuer_address", "issuer_name", "via", "quic_name")
_FREE_TEXT = {"runs": ("name", "lists", "options", "notes", "doubts"), "lists": ("lists",), "pages": ("recording",)}
_ATLAS_ADDRESSES = {"resolver_rtts": ("resolver", "outward"), "server_rtts": ("resolver",)}


class Withholding:
    """Besides `opt_outs`, it knows those that the runs met, which a file may since have lost."""

    def __init__(self, store: StoreWriter, opt_outs: OptOuts) -> None:
        self._store = store
        self._stand_ins: dict[str, str] = {}
        self._tied: set[str] = set()
        met = {
            word
            for table in STORED
            if table.placed and "detail" in (column.name for column in table.columns)
            for (detail,) in store.fetch(
                f"SELECT DISTINCT detail FROM {table.name} WHERE detail LIKE ?", f"%{OPTED_OUT}%"
            )
            for word in re.findall(rf"(\S+){OPTED_OUT}", detail)
        }
        addresses = {word: address for word in met if (address := _address(word))}
        networks = frozenset(map(ipaddress.ip_network, addresses.values()))
        self._opt_outs = opt_outs | OptOuts(networks, frozenset(met - addresses.keys()))
        self._policy = Policy((), self._opt_outs)
        self._covers = lru_cache(maxsize=2**16)(self._is_covered)

    def apply(self) -> Counter[int]:
        """Their targets' rows go. Where another row names one, a stand-in takes its place. Gives the targets by run."""
        if self._opt_outs == OptOuts():
            return Counter()
        store = self._store
        store.define("covered", self._covers)
        store.define("withheld", self._withheld)
        store.define("scrubbed", self._scrubbed)
        store.define("scrubbed_json", lambda cell: cell and json.dumps(self._scrubbed(json.loads(cell))))
        self._tie(store.fetch("SELECT DISTINCT host FROM dns WHERE covered(owner) OR aliases != withheld(aliases)"))
        gone = self._remove_targets()
        self._tie(store.fetch("SELECT host FROM gone EXCEPT SELECT host FROM hosts"))
        for table, columns in _ATLAS_ADDRESSES.items():
            store.fetch(f"DELETE FROM {table} WHERE {' OR '.join(f'covered({column})' for column in columns)}")
        for declared in STORED:
            for column in declared.columns:
                if column.kind in (Kind.TEXT, Kind.LIST, Kind.OBJECT) and not column.is_enum:
                    cell, how = f'"{column.name}"', "withheld"
                    if column.name in _FREE_TEXT.get(declared.name, ()):
                        how = "scrubbed" if column.kind == Kind.TEXT else "scrubbed_json"
                    store.fetch(f"UPDATE {declared.name} SET {cell} = {how}({cell}) WHERE {cell} != {how}({cell})")
        return gone

    def _tie(self, rows: Iterable[tuple[str]]) -> None:
        """These names lead to someone who opted out, by an alias or by their address. Those below them need not."""
        self._tied.update(host for (host,) in rows)
        self._covers.cache_clear()

    def _remove_targets(self) -> Counter[int]:
        store, tables = self._store, [TABLES["hosts"], *(table for table in STORED if table.placed)]
        store.fetch("CREATE TEMP TABLE gone (run, target, host, UNIQUE (run, target, host))")
        for table in tables:
            names = [column.name for column in table.columns]
            tests = [f"covered({name})" for name in _ABOUT_A_TARGET if name in names]
            tests += [f"detail LIKE '%{OPTED_OUT}%'"] * ("detail" in names and table.name != "dns")
            store.fetch(
                f"INSERT OR IGNORE INTO gone SELECT run, target, host FROM {table.name} WHERE {' OR '.join(tests)}"
            )
        # Controls all have the number 0, so the host is compared too.
        for table in tables:
            store.fetch(f"DELETE FROM {table.name} WHERE (run, target, host) IN gone")
        imported = store.fetch(
            "SELECT run, count(*) FROM pages WHERE covered(site) AND (run, page, site) NOT IN gone GROUP BY run"
        )
        for name in ("page_hosts", "pages"):
            store.fetch(f"DELETE FROM {name} WHERE covered(site) OR (run, page, site) IN gone")
        probed = store.fetch("SELECT run, count(DISTINCT target) FROM gone WHERE target GROUP BY run")
        return Counter(dict(probed)) + Counter(dict(imported))

    def _is_covered(self, word: str | None) -> bool:
        if word in self._tied:
            return True
        if address := _address(word or ""):
            return self._policy.has_opted_out(address)
        try:
            self._policy.check_name((word or "").lower())
        except Failure:
            return True
        return False

    def _withheld(self, text: str | None) -> str | None:
        return text and _WORD.sub(lambda found: self._stand_in(found[0]), text)

    def _stand_in(self, word: str) -> str:
        if self._covers(word):
            return self._stand_ins.setdefault(word.lower(), f"withheld-{len(self._stand_ins) + 1}.invalid")
        # The pattern of an IPv6 address takes in the punctuation behind it.
        return self._stand_in(word[:-1]) + word[-1] if word.endswith((":", ".")) else word

    def _scrubbed(self, value: Any) -> Any:
        """In what people have named, such as `www.example.com.har`, a host may stand in the middle of a word."""
        if isinstance(value, dict):
            return {key: self._scrubbed(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._scrubbed, value))
        return _WORD.sub(lambda found: self._within(found[0]), value) if isinstance(value, str) else value

    def _within(self, word: str) -> str:
        parts = list(re.finditer(r"[^\W_]+", word))
        spans = (word[first.start() : last.end()] for at, first in enumerate(parts) for last in parts[at + 1 :])
        return self._stand_in(next((span for span in map(_in_ascii, spans) if self._covers(span)), word))


def _in_ascii(name: str) -> str:
    try:
        return parse_name(name)
    except BadValue:
        return name


def _address(word: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(word) if ":" in word or word[-1:].isdigit() else None
    except ValueError:
        return None
