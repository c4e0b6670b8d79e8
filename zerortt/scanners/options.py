"""Every option, declared once for the command line and the Python API."""

import difflib
import ipaddress
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from zerortt.errors import InputError
from zerortt.model import Endpoint
from zerortt.readers.names import parse_address, parse_host, parse_name, parse_port
from zerortt.units import parse_duration

PROBE_NAMES = ("tfo", "tls12", "tls13", "quic", "dns", "resolver")
TRANSPORT_PORTS = {"udp": 53, "dot": 853, "doh": 443, "doq": 853}
_PROBE_GROUPS = {"tls": ("tls12", "tls13")}


def _words(value: Any) -> Any:
    """`a,b`, `["a", "b"]` and `["a,b"]` are the same."""
    items = value if isinstance(value, list | tuple | set) else [value]
    return tuple(word for item in items for word in re.split(r"[,\s]+", str(item)) if word)


def _probes(names: tuple[str, ...]) -> tuple[str, ...]:
    wanted = {probe for name in names for probe in _PROBE_GROUPS.get(name.lower(), (name.lower(),))}
    if not wanted or not wanted <= set(PROBE_NAMES):
        raise ValueError(f"choose from {', '.join((*PROBE_NAMES, *_PROBE_GROUPS))}")
    return tuple(name for name in PROBE_NAMES if name in wanted)


def transport_ports(transports: Sequence[str]) -> dict[str, int | None]:
    """From `dot` or `dot:8853`."""
    named = {
        name.lower(): parse_port(port) if port else None for name, _, port in (t.partition(":") for t in transports)
    }
    if not named or not set(named) <= set(TRANSPORT_PORTS):
        raise ValueError(f"choose from {', '.join(TRANSPORT_PORTS)}, each with :PORT if it is not the usual one")
    return {name: named[name] for name in TRANSPORT_PORTS if name in named}


def _transports(transports: tuple[str, ...]) -> tuple[str, ...]:
    transport_ports(transports)
    return transports


def _subnet(text: str) -> str:
    """A bare address stands for its /24 or /56, the most that RFC 7871, 11.1 advises revealing."""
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


def _seconds(value: Any) -> float:
    try:
        return parse_duration(value)
    except InputError:
        raise ValueError("write a duration like 30s, 5m, 2h or 7d") from None


def _rate(rate: float) -> float:
    if rate and not 0.001 <= rate <= 1_000_000:
        raise ValueError("give 0.001 to 1000000 a second, or 0 for no limit")
    return rate


def _paths(value: Any) -> Any:
    return (value,) if isinstance(value, str | Path) else value


def option(default: Any, metavar: str, description: str, *, env: str | None = None, **limits: Any) -> Any:
    """A field that the command line turns into a flag. `zerortt lab` sets the variables named by `env`."""
    return Field(
        default_factory=lambda: (os.environ.get(env) if env else None) or default,
        description=description,
        json_schema_extra={
            "metavar": metavar,
            "shown": None if default in (None, (), False) else str(default),
        },
        **limits,
    )


Rate = Annotated[float, AfterValidator(_rate)]
Words = BeforeValidator(_words)
Duration = Annotated[float, BeforeValidator(_seconds)]
File = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Range = Annotated[str, AfterValidator(lambda text: str(ipaddress.ip_network(text, strict=False)))]
Address = Annotated[str, AfterValidator(parse_address)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, allow_inf_nan=False)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls(**given)
        except ValidationError as errors:
            error = errors.errors()[0]
            key = str(error["loc"][0]) if error["loc"] else ""
            if error["type"] == "extra_forbidden":
                nearest = difflib.get_close_matches(key, cls.model_fields, n=1, cutoff=0)[0]
                raise InputError(f"there is no option {key!r}: the nearest is {nearest!r}") from None
            reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            raise InputError(f"{flag(key)} {given.get(key, error['input'])!r}: {reason}") from None


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


class ListOptions(Options):
    top: int | None = option(None, "N", "Only the N best-ranked hosts.", ge=1, lt=2**63)
    sample: int | None = option(None, "N", "A sample of N hosts, stratified by rank.", ge=1)
    seed: int = option(0, "N", "Seeds the sample and the order of probing.", ge=0, lt=2**63)
    port: int = option(443, "N", "The port of hosts that name none.", ge=1, le=65535)


class NetworkOptions(Options):
    resolver: Annotated[str, AfterValidator(_resolver)] | None = option(
        None, "IP[:PORT]", "The resolver to ask instead of the system's.", env="ZERORTT_RESOLVER"
    )
    allow: Annotated[tuple[Range, ...], Words] = option(
        (), "CIDR", "Open a special-purpose range, such as 10.0.0.0/8. Repeatable.", env="ZERORTT_ALLOW"
    )
    blocklist: Annotated[tuple[File, ...], BeforeValidator(_paths)] = option(
        (), "FILE", "Ranges and domains never to contact; reread every minute. Repeatable."
    )
    rate: Rate = option(500, "N", "New connections a second; 0 lifts the limit.", ge=0)
    per_address: Rate = option(5, "N", "The same for one address, and ten times that for a /24 or /48.", ge=0)
    dns_rate: Rate = option(500, "N", "Queries a second to one resolver or name server.", ge=0)
    timeout: Duration = option(10, "SECONDS", "The deadline of a whole connection.", gt=0, le=3600)
    contact: Annotated[str, AfterValidator(_contact)] | None = option(
        None, "URL", "Where operators reach you; sent in the User-Agent. Required above 1,000 targets."
    )
    source: Annotated[tuple[Address, ...], Words] = option(
        (), "IP", "A local address to send from. A second one tests whether QUIC tokens are bound to the address."
    )
    ca_file: File | None = option(None, "FILE", "Trust these roots instead of Mozilla's.", env="ZERORTT_CA_FILE")
    query: Annotated[str, AfterValidator(parse_name)] = option(
        "zerortt.test", "NAME", "What the resolver probe asks for. The default needs no recursion."
    )
    doh_path: str = option("/dns-query", "PATH", "Where resolvers serve DoH.", pattern=r"^/[A-Za-z0-9._~/%:@+-]*$")
    tfo_method: Literal["auto", "raw", "kernel"] = option(
        "auto", "auto|raw|kernel", "How TFO is probed; auto takes raw SYNs where permitted."
    )


class DoctorOptions(NetworkOptions):
    port: int = option(443, "N", "The port of hosts that name none.", ge=1, le=65535)


class StudyOptions(NetworkOptions, ListOptions):
    ip: Annotated[Literal["4", "6", "both"], BeforeValidator(str)] = option(
        "4", "4|6|both", "The address families to resolve names in."
    )
    www: bool = option(False, "", "Fall back to www.NAME where NAME has no address.")
    name: Annotated[str, AfterValidator(_run_name)] | None = option(None, "RUN", "A name for the run.")


class ScanOptions(StudyOptions):
    probes: Annotated[tuple[str, ...], Words, AfterValidator(_probes)] = option(
        "tfo,tls,quic", "P,...", f"Any of {', '.join(PROBE_NAMES)}; tls is both versions."
    )
    subnet: Annotated[str, AfterValidator(_subnet)] | None = option(
        None, "CIDR", "The client subnet that the dns probe sends, to learn the ECS scope."
    )
    ns_port: int = option(53, "N", "The port of authoritative name servers.", env="ZERORTT_NS_PORT", ge=1, le=65535)
    transports: Annotated[tuple[str, ...], Words, AfterValidator(_transports)] = option(
        "udp,dot,doh,doq", "T[:PORT],...", "What the resolver probe tries.", env="ZERORTT_TRANSPORTS"
    )
    tries: int = option(2, "N", "Presentations before the answer is no; 0 only collects.", ge=0, le=100)
