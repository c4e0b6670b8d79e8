"""Opt-out files: addresses, ranges and domains, with `#` comments. A zmap blocklist is one."""

import ipaddress
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from zerortt.errors import InputError
from zerortt.model import IpNetwork, OptOuts
from zerortt.readers.names import parse_host
from zerortt.readers.text import open_text

_log = logging.getLogger(__name__)


def read_opt_outs(paths: Sequence[Path]) -> OptOuts:
    """A line that cannot be read is an error: skipping it would contact someone who asked us not to."""
    found, problems = _read(paths)
    if problems:
        raise InputError(problems[0])
    if paths and found == OptOuts():
        _log.warning("the --blocklist holds no opt-out")
    return found


def reread_opt_outs(paths: Sequence[Path], known: OptOuts) -> OptOuts:
    """During a run, opt-outs are only added, so a file caught in mid-edit cannot lift one."""
    found, problems = _read(paths)
    for problem in problems[:3]:
        _log.warning("%s; the other opt-outs stay in force", problem)
    return known | found


def _read(paths: Sequence[Path]) -> tuple[OptOuts, list[str]]:
    entries: list[IpNetwork | str] = []
    problems: list[str] = []
    for path in paths:
        try:
            with open_text(path) as text:
                for number, line in text.lines:
                    content = re.sub(r"\s+-\s+", "-", line.partition("#")[0])
                    for word in re.findall(r"[^\s,;\"']+", content):
                        try:
                            entries += _parse(word)
                        except (ValueError, TypeError):
                            problems.append(
                                f"{path}, line {number}: {word[:80]!r} is not an address, a range or a domain;"
                                " start a comment with #, and write a whole suffix as .gov"
                            )
        except InputError as error:
            problems.append(str(error))
    domains = frozenset(entry for entry in entries if isinstance(entry, str))
    return OptOuts(frozenset(entry for entry in entries if not isinstance(entry, str)), domains), problems


def _parse(word: str) -> Sequence[IpNetwork | str]:
    if re.fullmatch(r"[0-9.]+-[0-9.]+|[0-9a-fA-F]*:[0-9a-fA-F:]+-[0-9a-fA-F:]+", word):
        first, last = map(ipaddress.ip_address, word.split("-"))
        return list(ipaddress.summarize_address_range(first, last))
    if "/" in word and "//" not in word:
        return [ipaddress.ip_network(word, strict=False)]
    host = parse_host(word.removeprefix("*").removeprefix("."))
    if host.bare and not word.startswith(("*", ".")):
        raise ValueError(word)
    return [ipaddress.ip_network(host.name) if host.is_address else host.name]
