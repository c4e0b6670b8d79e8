"""The types of option values, each with the check that makes it safe to use."""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf

from zerortt.errors import InputError
from zerortt.mechanisms.catalogue import CATALOGUE
from zerortt.model import Endpoint
from zerortt.plugins import BUILT_IN_PROBES, Plugin, load_file
from zerortt.readers.names import parse_address, parse_host, parse_port
from zerortt.units import parse_duration

TRANSPORT_PORTS = {"udp": 53, "dot": 853, "doh": 443, "doq": 853}
_PROBE_GROUPS = {"tls": ("tls12", "tls13")}


def split_words(value: Any) -> tuple[str, ...]:
    """Split into words, so that `a,b`, `["a", "b"]` and `["a,b"]` are the same."""
    return tuple(word for item in as_tuple(value) for word in re.split(r"[,\s]+", str(item)) if word)


def probe_names(names: Sequence[str], plugins: Sequence[Plugin]) -> tuple[str, ...]:
    """Return the probes that the names stand for, in the order in which they run: the built-in ones first."""
    wanted = {probe for name in names for probe in _PROBE_GROUPS.get(name.lower(), (name.lower(),))}
    known = (*BUILT_IN_PROBES, *sorted(plugin.name for plugin in plugins))
    if not wanted or not wanted <= set(known):
        choices = ", ".join((*known, *_PROBE_GROUPS))
        raise ValueError(f"choose from {choices}; a plug-in's probe needs --plugin FILE, also with --continue")
    return tuple(name for name in known if name in wanted)


def load_plugins(sources: Sequence[object]) -> tuple[Plugin, ...]:
    """Return the users' probes among the sources, each of which is a probe or the path of a file that defines some."""
    found: dict[str, Plugin] = {}
    for source in sources:
        for plugin in (source,) if isinstance(source, Plugin) else load_file(Path(str(source)).expanduser().absolute()):
            if found.setdefault(plugin.name, plugin) is not plugin:
                raise InputError(f"two probes are named {plugin.name}: rename one of the functions")
    return tuple(plugin for name, plugin in found.items() if name not in BUILT_IN_PROBES)


def _mechanisms(names: tuple[str, ...]) -> tuple[str, ...]:
    wanted = {name.lower() for name in names}
    if not wanted or not wanted <= set(CATALOGUE):
        raise ValueError(f"choose from {', '.join(CATALOGUE)}")
    return tuple(name for name in CATALOGUE if name in wanted)


def _without_early_data(names: tuple[str, ...]) -> tuple[str, ...]:
    if any(CATALOGUE[name].early_data for name in names):
        raise ValueError("early data never goes under another host's name; tls13-psk and quic-psk test those tickets")
    return names


def _delays(value: Any) -> tuple[float, ...]:
    """Parse delays into seconds. `5m..1h` stands for every multiple of the first up to the second."""
    delays: set[float] = set()
    for word in split_words(value):
        step, _, end = word.partition("..")
        first = _seconds(step)
        count = int(_seconds(end) / first + 1e-9) if end and first else 1
        if not 0 < first <= 10 * 365 * 86400 or not 0 < count <= 10_000:
            raise ValueError("give delays above 0, as in 1m,5m,1h, or a range of at most 10,000, as in 5m..1d")
        delays.update(first * multiple for multiple in range(1, count + 1))
    if not delays:
        raise ValueError("give at least one delay")
    return tuple(sorted(delays))


def transport_ports(transports: Sequence[str]) -> dict[str, int | None]:
    """Return each transport with its port, or None for the usual one, from words like `dot` and `dot:8853`."""
    named = {
        name.lower(): parse_port(port) if port else None for name, _, port in (t.partition(":") for t in transports)
    }
    if len(named) < len(transports):
        raise ValueError("name each transport once")
    if not named or not set(named) <= set(TRANSPORT_PORTS):
        raise ValueError(f"choose from {', '.join(TRANSPORT_PORTS)}, each with :PORT if it is not the usual one")
    return {name: named[name] for name in TRANSPORT_PORTS if name in named}


def _transports(transports: tuple[str, ...]) -> tuple[str, ...]:
    transport_ports(transports)
    return transports


def _subnet(text: str) -> str:
    """Parse a subnet. A bare address stands for its /24 or /56, the most that RFC 7871, 11.1 advises revealing."""
    return str(ipaddress.ip_network(text if "/" in text else f"{text}/{56 if ':' in text else 24}", strict=False))


def resolver_endpoint(text: str) -> Endpoint:
    host = parse_host(text)
    if not host.is_address:
        raise ValueError("give an IP address, as in 192.0.2.53 or [2001:db8::53]:5353")
    return Endpoint(None, host.name, host.port or 53)


def _resolver(text: str) -> str:
    resolver_endpoint(text)
    return text


def _contact(text: str) -> str:
    if not re.fullmatch(r"(https?://|mailto:|[^@]+@).+", text) or not re.fullmatch(r"[!-'*-\[\]-~]{1,200}", text):
        raise ValueError("give a URL or an e-mail address, in ASCII without spaces or brackets")
    return text


def _run_name(text: str) -> str:
    if not text.strip() or text.isdigit() or not text.isprintable():
        raise ValueError("give a printable name that is not a number, since runs are also chosen by number")
    return text


def printable_name(text: str) -> str:
    if not text.strip() or not text.isprintable() or len(text) > 100:
        raise ValueError("give a short, printable name")
    return text


def _shard(value: Any) -> Any:
    numbers = re.fullmatch(
        r"\s*([0-9]{1,5})\s*/\s*([0-9]{1,5})\s*",
        "/".join(map(str, value)) if isinstance(value, list | tuple) else str(value),
    )
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise ValueError("write it like 1/4, counting from 1")
    return int(numbers[1]), int(numbers[2])


def _seconds(value: Any) -> float:
    try:
        return parse_duration(value)
    except InputError:
        raise ValueError("write a duration like 30s, 5m, 2h or 7d") from None


def _rate(rate: float) -> float:
    if rate and not 0.001 <= rate <= 1_000_000:
        raise ValueError("give 0.001 to 1000000 a second, or 0 for no limit")
    return rate


def each(parse: Callable[[str], object]) -> AfterValidator:
    """Return a validator that checks each word with `parse`, and drops repeated ones."""

    def check(words: tuple[str, ...]) -> tuple[str, ...]:
        for word in words:
            parse(word.lower())
        return tuple(dict.fromkeys(word.lower() for word in words))

    return AfterValidator(check)


def among(choices: Collection[str]) -> AfterValidator:
    def check(word: str) -> None:
        if word not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")

    return each(check)


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Let a single value stand for a list of one."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else (value,)


Shard = Annotated[tuple[int, int], BeforeValidator(_shard)]
Rate = Annotated[float, AfterValidator(_rate)]
Words = BeforeValidator(split_words)
Duration = Annotated[float, BeforeValidator(_seconds)]
Rounds = Annotated[int, Field(ge=1, le=100_000)]
Interval = Annotated[Duration, Field(ge=0.1, le=10 * 365 * 86400)]
Mechanisms = Annotated[tuple[str, ...], Words, AfterValidator(_mechanisms)]
File = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Range = Annotated[str, AfterValidator(lambda text: str(ipaddress.ip_network(text, strict=False)))]
Address = Annotated[str, AfterValidator(parse_address)]


Texts = Annotated[tuple[str, ...], BeforeValidator(as_tuple)]
Files = Annotated[tuple[File, ...], BeforeValidator(as_tuple)]
ResolverAddress = Annotated[str, AfterValidator(_resolver)]
Contact = Annotated[str, AfterValidator(_contact)]
RunName = Annotated[str, AfterValidator(_run_name)]
Subnet = Annotated[str, AfterValidator(_subnet)]
Plugins = tuple[InstanceOf[Plugin], ...]
Transports = Annotated[tuple[str, ...], Words, AfterValidator(_transports)]
Delays = Annotated[tuple[float, ...], BeforeValidator(_delays)]
CrossingMechanisms = Annotated[Mechanisms, AfterValidator(_without_early_data)]
