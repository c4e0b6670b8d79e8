"""Which autonomous system announces an address, from CAIDA's pfx2as, pyasn's files or iptoasn's."""

import logging
import re
from bisect import bisect_right
from collections import defaultdict
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from zerortt.errors import InputError
from zerortt.readers.text import open_text

_log = logging.getLogger(__name__)
_BETWEEN = r'["\s,;|]+'
_ADDRESS = r"[0-9A-Fa-f]*[.:][0-9A-Fa-f.:]+"
_PREFIX = re.compile(rf'[\s"]*({_ADDRESS})(?:/|{_BETWEEN})([0-9]{{1,3}}){_BETWEEN}(?:AS)?\{{?([0-9][0-9_,]*)(?![0-9.])')
_RANGE = re.compile(
    rf'[\s"]*({_ADDRESS}){_BETWEEN}({_ADDRESS}){_BETWEEN}(?:AS)?([0-9]+)(?:{_BETWEEN}[A-Za-z]+{_BETWEEN}(.*)|[\s",;|]*$)'
)
_LOOKS_LIKE_DATA = re.compile(r'[\s"]*[0-9A-Fa-f]+[.:][0-9A-Fa-f:]')

Origins = tuple[int, ...]


class Prefixes:
    """A map from addresses to their origin ASes, of which a prefix may have several. Only iptoasn gives `names`."""

    def __init__(self, paths: list[Path]) -> None:
        self.label = ", ".join(path.name for path in paths)
        self.names: dict[int, str] = {}
        self._by_length: dict[tuple[int, int], dict[int, Origins]] = defaultdict(dict)
        self._ranges: list[tuple[tuple[int, int], int, Origins]] = []
        for path in paths:
            self._read(path)
        self._ranges.sort()
        self._longest_first = sorted(self._by_length.items(), key=lambda item: item[0][1])

    def origins(self, address: str) -> Origins:
        """Return the origin ASes of the longest matching prefix, or none if no file covers the address."""
        bits, number = _number(address)
        for (width, host_bits), known in self._longest_first:
            if width == bits and (found := known.get(number >> host_bits)):
                return found
        if at := bisect_right(self._ranges, (bits, number), key=lambda each: each[0]):
            (width, _), last, found = self._ranges[at - 1]
            return found if width == bits and number <= last else ()
        return ()

    def _read(self, path: Path) -> None:
        good, bad = 0, []
        with open_text(path) as text:
            for number, line in text.lines():
                try:
                    good += self._add(line)
                except ValueError:
                    if _LOOKS_LIKE_DATA.match(line):
                        bad.append(number)
        if not good or len(bad) > good:
            raise InputError(f"--prefixes {path} maps no prefixes to AS numbers: give a CAIDA, pyasn or iptoasn file")
        if bad:
            _log.warning("%s: skipped %s unreadable lines, the first being line %d", path, f"{len(bad):,}", bad[0])

    def _add(self, line: str) -> bool:
        if match := _RANGE.match(line):
            if origins := _origins(match[3]):
                self._ranges.append((_number(match[1]), _number(match[2])[1], origins))
                self.names.setdefault(origins[0], (match[4] or "").strip('" \t,;|'))
        elif match := _PREFIX.match(line):
            bits, number = _number(match[1])
            host_bits = bits - int(match[2])
            if host_bits < bits:  # A default route says nothing about who holds an address.
                self._by_length[bits, host_bits][number >> host_bits] = _origins(match[3])
        else:
            raise ValueError(line)
        return True


@lru_cache(maxsize=2**17)
def _origins(text: str) -> Origins:
    """Parse AS numbers. CAIDA joins several origins with `_` and the members of a set with `,`. AS 0 is not routed."""
    return tuple(dict.fromkeys(number for word in re.findall("[0-9]+", text) if (number := int(word))))


def _number(address: str) -> tuple[int, int]:
    return (128, int(IPv6Address(address))) if ":" in address else (32, int(IPv4Address(address)))
