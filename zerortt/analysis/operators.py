"""Who runs a host, judged by the AS of its address, its aliases and its Server header."""

import json
import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from zerortt.readers.operators import read_rules
from zerortt.readers.prefixes import Origins, Prefixes
from zerortt.store.probetables import WITH_OPERATOR_EVIDENCE
from zerortt.store.reader import StoreReader
from zerortt.store.schema import Column, Kind
from zerortt.store.tallies import Computed, Field, Population, values_by_target

SHIPPED_RULES = Path(__file__).with_name("operators.toml")
_CACHED = 2**16


class Basis(StrEnum):
    """The kinds of evidence, in their order of precedence."""

    ASN = "asn"
    ALIAS = "alias"
    SERVER = "server"
    HOSTING_ASN = "hosting_asn"
    OTHER_ASN = "other_asn"


class Clue(NamedTuple):
    operator: str
    basis: Basis
    evidence: str


class Attribution(NamedTuple):
    """A target's operator, the evidence that decided, the operators that other evidence names, and what was seen."""

    host: str
    rank: int
    port: int
    family: int
    address: str | None
    operator: str | None
    basis: str | None
    evidence: str | None
    overruled: tuple[str, ...]
    asn: str | None
    aliases: tuple[str, ...] | None
    server: str | None


_NOT_TEXT = dict.fromkeys(("rank", "port", "family"), Kind.INTEGER) | dict.fromkeys(("overruled", "aliases"), Kind.LIST)
COLUMNS = [Column(name, _NOT_TEXT.get(name, Kind.TEXT), "") for name in Attribution._fields]


class Operators:
    """The shipped rules and those in `files`. For the same AS, domain or header, a later rule replaces an earlier."""

    def __init__(self, prefixes: Prefixes | None = None, files: Sequence[Path] = ()) -> None:
        self.prefixes = prefixes
        self._asns: dict[int, Clue] = {}
        self._domains: dict[str, str] = {}
        self._servers: dict[str, str] = {}
        for rule in (rule for path in (SHIPPED_RULES, *files) for rule in read_rules(path)):
            for basis, numbers in ((Basis.HOSTING_ASN, rule.hosting_asns), (Basis.ASN, rule.asns)):
                self._asns |= {number: Clue(rule.name, basis, f"AS{number}") for number in numbers}
            self._domains |= dict.fromkeys(rule.aliases, rule.name)
            self._servers |= dict.fromkeys(map(str.lower, rule.servers), rule.name)
        longest_first = sorted(self._servers, key=len, reverse=True)
        self._product = re.compile(rf"(?:{'|'.join(map(re.escape, longest_first))})(?![^\W_])")
        self._origins = lru_cache(_CACHED)(self._look_up)
        self._clues_of_ases = lru_cache(_CACHED)(self._judge_ases)

    def network(self, address: str | None) -> str | None:
        """Return the AS that announces an address, with its name if known, as in `AS64496 Example`."""
        return self._label(origins) if (origins := self._origins(address)) else None

    def _clues(self, origins: Origins, names: Sequence[str], server: str | None) -> list[Clue]:
        """Return all evidence, the strongest first. `names` are the host's name and then its aliases."""
        own, hosting = self._clues_of_ases(origins)
        found = list(own)
        for name in reversed(names):  # The last alias is the nearest to the address.
            domain = name
            while domain and domain not in self._domains:
                domain = domain.partition(".")[2]
            if domain:
                found.append(Clue(self._domains[domain], Basis.ALIAS, name))
        if server and (product := self._product.match(server.lower())):
            found.append(Clue(self._servers[product[0]], Basis.SERVER, server))
        return [*found, *hosting]

    def operator_of(self, population: Population) -> Computed:
        """Return each row's operator as a value to count by. It is null where there is no evidence."""

        domains = tuple(self._domains)

        @lru_cache(_CACHED)
        def judged(origins: Origins, name: str, stored: tuple[str | None, ...]) -> str | None:
            aliases, server = _seen(stored)
            clues = self._clues(origins, [name, *(aliases or ())], server)
            return clues[0].operator if clues else None

        def operator(address: str | None, name: str | None, *stored: str | None) -> str | None:
            # Few names are evidence. Without the others, most hosts are alike and the cache answers.
            return judged(self._origins(address), name if name and name.endswith(domains) else "", stored)

        return Computed(operator, _evidence(population))

    def network_of(self, population: Population) -> Computed:
        return Computed(self.network, (population.field("address"),))

    def attributions(self, store: StoreReader, population: Population) -> Iterator[Attribution]:
        """Yield the attribution of each target, in the order of the list."""
        fields = (*map(population.field, ("host", "rank", "port", "family")), *_evidence(population))
        for host, rank, port, family, address, name, *stored in values_by_target(store, population, fields):
            aliases, server = _seen(stored)
            clues = self._clues(self._origins(address), [name or "", *(aliases or ())], server)
            overruled = tuple(dict.fromkeys(clue.operator for clue in clues if clue.basis != Basis.OTHER_ASN))[1:]
            operator, basis, evidence = clues[0] if clues else (None, None, None)
            decided = operator, basis.value if basis else None, evidence, overruled
            yield Attribution(host, rank, port, family, address, *decided, self.network(address), aliases, server)

    def _look_up(self, address: str | None) -> Origins:
        return self.prefixes.origins(address) if self.prefixes and address else ()

    def _label(self, origins: Origins) -> str:
        name = self.prefixes.names.get(origins[0], "") if self.prefixes else ""
        return f"{_numbers(origins)} {name[:40]}".strip()

    def _judge_ases(self, origins: Origins) -> tuple[list[Clue], list[Clue]]:
        """Return the clues that outrank names and headers, and the others. An AS without a rule is an operator."""
        known = [self._asns[number] for number in origins if number in self._asns]
        if origins and not known:
            return [], [Clue(self._label(origins), Basis.OTHER_ASN, _numbers(origins))]
        return [c for c in known if c.basis == Basis.ASN], [c for c in known if c.basis != Basis.ASN]


def _numbers(origins: Origins) -> str:
    return "+".join(f"AS{number}" for number in sorted(origins))


def _evidence(population: Population) -> tuple[Field, ...]:
    """Return the columns `address` and `name`, and then `aliases` and `server` of each table that has them."""
    tables = (table for table in WITH_OPERATOR_EVIDENCE if table in population.run.tables)
    seen = (Field(table, column) for table in tables for column in ("aliases", "server"))
    return population.field("address"), population.field("name"), *seen


def _seen(stored: Sequence[str | None]) -> tuple[tuple[str, ...] | None, str | None]:
    """Return the first aliases and the first Server header among the stored values of those columns."""
    aliases, server = next(filter(None, stored[::2]), None), next(filter(None, stored[1::2]), None)
    return _decoded(aliases) if aliases else None, server


@lru_cache(_CACHED)
def _decoded(aliases: str) -> tuple[str, ...]:
    return tuple(json.loads(aliases))
