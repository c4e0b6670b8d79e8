"""Reading opt-out files: addresses, ranges and domains, with `#` comments. A zmap blocklist is such a file.

An ambiguous line opts out everything that it could mean. An unreadable line is an error, since skipping it would mean
contacting someone who asked us not to.
"""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_network, summarize_address_range
from itertools import pairwise
from pathlib import Path

from zerortt.errors import InputError
from zerortt.model import IpNetwork, OptOuts
from zerortt.readers.names import BadValue, parse_host
from zerortt.readers.text import open_text

_log = logging.getLogger(__name__)
_SAVING_S = 5
_NEARBY_BITS = {4: 16, 6: 48}
_IP = r"(?:[0-9a-f]*:[0-9a-f]*:(?:[0-9a-f:]*[0-9a-f:])?(?:(?:\.[0-9]+){3})?|[0-9]+(?:\.[0-9]+){3})"
_NET = rf"{_IP}(?:\s*/\s*[0-9]{{1,3}})?"
_GAP = r"""[\s,;|"']"""
_TO = r"(?:[-~\u2010-\u2015\u2212\u2026\u2192]+>?|\.{2,3}|to|through|thru|until|till|bis)"
_MASK = r"(?:0|24[08]|25[245])(?:\.[0-9]+){3}"
_ITEM = re.compile(
    rf"""(?:
        (?:from\s+)?(?P<first>{_NET}){_GAP}*{_TO}{_GAP}*(?P<last>{_NET}|[0-9]{{1,3}})
      | (?P<base>{_IP})(?:\s*/\s*|{_GAP}+(?:(?:(?:sub)?net\ ?|wildcard\ )?mask:?\s+|wildcard\s+)?)(?P<mask>{_MASK})
      | (?P<octets>(?:[0-9]+\.){{1,3}})[*x](?:\.[*x]){{0,2}}
      | (?P<network>{_IP}\s*/\s*[0-9.]+)
      | (?P<word>[^\s,;|"']+)
    )(?={_GAP}|$)""",
    re.VERBOSE | re.IGNORECASE,
)
_ADDRESS_AS_NAME = re.compile(r"(?:[0-9]+\.){3}[^.]*|.*\.(?:in-addr|ip6)\.arpa")
_UNKNOWN = "is not an address, a range or a domain; start a comment with #, and write a whole suffix as .gov"


def read_opt_outs(paths: Sequence[Path]) -> OptOuts:
    found = OptOuts()
    for path in paths:
        opt_outs, problems = _read(path)
        if problems:
            raise InputError(problems[0])
        found |= opt_outs
    if paths and found == OptOuts():
        _log.warning("the --blocklist holds no opt-out")
    return found


def reread_opt_outs(paths: Sequence[Path], known: OptOuts) -> OptOuts:
    """Return `known` plus the opt-outs now in the files. None is lifted during a run, whatever happens to a file.

    A line that cannot be read raises `InputError`, unless the file is gone or may be half saved.
    """
    for path in paths:
        opt_outs, problems = _read(path)
        if problems and _is_fully_saved(path):
            raise InputError(f"{problems[0]}. The run has stopped, and can go on once that is mended.")
        if problems:
            _log.warning("%s; the other opt-outs stay in force", problems[0])
        known |= opt_outs
    return known


def _is_fully_saved(path: Path) -> bool:
    try:
        return abs(time.time() - path.stat().st_mtime) > _SAVING_S
    except OSError:
        return False


def _read(path: Path) -> tuple[OptOuts, list[str]]:
    entries: list[IpNetwork | str] = []
    problems: list[str] = []
    try:
        with open_text(path) as text:
            for number, line in text.lines():
                try:
                    for part in line.splitlines():
                        entries.extend(_entries(part.partition("#")[0]))
                except BadValue as error:
                    problems.append(f"{path}, line {number}: {error}")
    except InputError as error:
        problems.append(str(error))
    domains = frozenset(entry for entry in entries if isinstance(entry, str))
    return OptOuts(frozenset(_unmapped(entry) for entry in entries if not isinstance(entry, str)), domains), problems


def _entries(line: str) -> Iterator[IpNetwork | str]:
    addresses = []
    for item in _ITEM.finditer(line):
        try:
            found = _parse(item)
        except (ValueError, TypeError):
            raise BadValue(f"{item[0][:80]!r} {_UNKNOWN}") from None
        yield from found
        if item["word"] and not isinstance(found[0], str):
            addresses.append(found[0])
    for one, other in pairwise(addresses):
        if one.version == other.version:
            yield from _range_between(one, other)


def _parse(item: re.Match[str]) -> Sequence[IpNetwork | str]:
    if item["first"]:
        last = item["last"]
        if last.isdecimal():  # nmap's 192.0.2.10-20
            last = f"{item['first'].rpartition('.')[0]}.{last}"
        return list(summarize_address_range(_network(item["first"])[0], _network(last)[-1]))
    if item["mask"]:
        # The netmask of one host is the wildcard mask of everything, and the reverse.
        if item["mask"] in ("0.0.0.0", "255.255.255.255") and "/" not in item[0]:
            return [_network("0.0.0.0/0" if item["base"] == "0.0.0.0" else item["base"])]
        return [_network(f"{item['base']}/{item['mask']}")]
    if item["octets"]:
        known = item["octets"].count(".")
        return [_network(f"{item['octets']}{'.'.join('0' * (4 - known))}/{8 * known}")]
    if item["network"]:
        return [_network(item["network"])]
    return [_host(item["word"])]


def _network(text: str) -> IpNetwork:
    return ip_network("".join(text.split()), strict=False)


def _host(word: str) -> IpNetwork | str:
    host = parse_host(word.removeprefix("*").removeprefix("."))
    is_suffix, has_path = word.startswith(("*", ".")), "/" in word and "//" not in word
    is_stray_mask = re.fullmatch(_MASK, word) and word not in ("0.0.0.0", "255.255.255.255")
    if has_path or is_stray_mask or (host.is_address and is_suffix):
        raise ValueError(word)
    if host.is_address:
        return ip_network(host.name)
    if not is_suffix and (host.bare or _ADDRESS_AS_NAME.fullmatch(host.name)):
        raise ValueError(word)
    return host.name


def _range_between(one: IpNetwork, other: IpNetwork) -> Iterator[IpNetwork]:
    """Return the range between two addresses on one line. A wide range is refused: it would silently empty the scan."""
    first, last = sorted((one[0], other[0]), key=int)
    if last not in ip_network((first, _NEARBY_BITS[one.version]), strict=False):
        raise BadValue(
            f"{first} and {last} may be two addresses or the ends of a range: write {first}-{last}, or one a line"
        )
    return summarize_address_range(first, last)


def _unmapped(network: IpNetwork) -> IpNetwork:
    """Turn a range written like ::ffff:192.0.2.0/120 into the IPv4 range that it stands for."""
    if isinstance(network, IPv6Network) and (address := network[0].ipv4_mapped):
        return IPv4Network((address, network.prefixlen - 96))
    return network
