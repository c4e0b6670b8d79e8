"""Every option, declared once for the command line and the Python API."""

import difflib
import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from zerortt.errors import InputError
from zerortt.options.values import (
    Address,
    Contact,
    Duration,
    File,
    Files,
    Interval,
    Range,
    Rate,
    ResolverAddress,
    Rounds,
    RunName,
    Shard,
    Texts,
    Words,
    printable_name,
)

QUERY, DOH_PATH = "zerortt.test", "/dns-query"

Families = Annotated[Literal["4", "6", "both"], BeforeValidator(str)]

FAMILIES_HELP = "The address families to resolve names in."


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


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, allow_inf_nan=False)

    @classmethod
    def of(cls, given: Mapping[str, Any], spell: Callable[[str], str] | None = None) -> Self:
        """`spell` writes a key as the user did; by default that is its flag."""
        try:
            return cls(**given)
        except ValidationError as errors:
            error = min(errors.errors(), key=lambda each: each["type"] != "extra_forbidden")
            key = str(error["loc"][0]) if error["loc"] else ""
            if error["type"] == "missing":
                raise InputError(f"{(spell or flag)(key)} is required") from None
            if error["type"] == "extra_forbidden":
                nearest = difflib.get_close_matches(key, cls.model_fields, n=1, cutoff=0)[0]
                raise InputError(f"there is no option {key!r}: the nearest is {nearest!r}") from None
            reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            raise InputError(f"{(spell or flag)(key)} {given.get(key, error['input'])!r}: {reason}") from None


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


class ListOptions(Options):
    top: int | None = option(None, "N", "Only the N best-ranked hosts.", ge=1, lt=2**63)
    sample: int | None = option(None, "N", "A sample of N hosts, stratified by rank.", ge=1)
    seed: int = option(0, "N", "Seeds the sample and the order of probing.", ge=0, lt=2**63)
    port: int = option(443, "N", "The port of hosts that name none.", ge=1, le=65535)


class NetworkOptions(Options):
    resolver: ResolverAddress | None = option(
        None, "IP[:PORT]", "The resolver to ask instead of the system's.", env="ZERORTT_RESOLVER"
    )
    allow: Annotated[tuple[Range, ...], Words] = option(
        (), "CIDR", "Open a special-purpose range, such as 10.0.0.0/8. Repeatable.", env="ZERORTT_ALLOW"
    )
    blocklist: Files = option((), "FILE", "Ranges and domains never to contact; reread every minute. Repeatable.")
    rate: Rate = option(500, "N", "New connections a second; 0 lifts the limit.", ge=0)
    per_address: Rate = option(5, "N", "The same for one address, and ten times that for a /24 or /48.", ge=0)
    dns_rate: Rate = option(500, "N", "Queries a second to one resolver or name server.", ge=0)
    timeout: Duration = option(10, "SECONDS", "The deadline of a whole connection.", gt=0, le=3600)
    contact: Contact | None = option(
        None, "URL", "Where operators reach you; sent in the User-Agent. Required above 1,000 targets."
    )
    source: Annotated[tuple[Address, ...], Words] = option(
        (), "IP", "A local address to send from. A second one tests whether QUIC tokens are bound to the address."
    )
    ca_file: File | None = option(None, "FILE", "Trust these roots instead of Mozilla's.", env="ZERORTT_CA_FILE")
    vantage: Annotated[str, AfterValidator(printable_name)] | None = option(
        None, "NAME", "What the rows call this place. Default: the machine's name."
    )
    tfo_method: Literal["auto", "raw", "kernel"] = option(
        "auto", "auto|raw|kernel", "How TFO is probed; auto takes raw SYNs where permitted."
    )


class DoctorOptions(NetworkOptions):
    port: int = option(443, "N", "The port of hosts that name none.", ge=1, le=65535)


class WorkOptions(NetworkOptions):
    """How a study is run. These may change while it is under way."""

    workers: int | None = option(
        None, "N", "Processes that probe. Default: the cores, above 5,000 targets.", ge=1, le=256
    )
    cluster: str | None = option(None, "ADDRESS", "A Dask scheduler whose workers probe instead.")
    cluster_ca: File | None = option(None, "FILE", "For tls://: the cluster's CA.")
    cluster_cert: File | None = option(None, "FILE", "Our certificate.")
    cluster_key: File | None = option(None, "FILE", "Its key, if that is in another file.")
    outage: Duration = option("5m", "DURATION", "Stop after our network or resolver is down this long; 0 never checks.")
    controls: Annotated[tuple[str, ...], Words] = option(
        (), "HOST,...", "Hosts known to answer TLS. When half of them fail, the round is marked untrustworthy."
    )
    tfo_controls: Annotated[tuple[str, ...], Words] = option(
        (), "HOST,...", "Control hosts known to have TFO. While one gives no cookie, our path is taken to strip it."
    )


class StudyOptions(WorkOptions, ListOptions):
    shard: Shard | None = option(None, "I/N", "Only the I-th of N parts of the list, at an N-th of --per-address.")
    ip: Families = option("4", "4|6|both", FAMILIES_HELP)
    www: bool = option(False, "", "Fall back to www.NAME where NAME has no address.")
    all_addresses: bool = option(False, "", "A row for each address of a name, not only for the first that answers.")
    name: RunName | None = option(None, "RUN", "A name for the run.")
    from_run: Annotated[str | None, BeforeValidator(lambda run: run and str(run))] = option(
        None, "RUN", "Take an earlier run's targets, not a list."
    )
    where: Texts = option((), "CONDITION", "Only those of them with such results, as in tfo.supported. Repeatable.")


class PeriodicOptions(StudyOptions):
    rounds: Rounds = option(1, "N", "How many rounds.")
    every: Interval = option("1d", "DURATION", "The time from one round to the next.")
