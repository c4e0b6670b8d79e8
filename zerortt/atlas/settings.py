"""Reading and validating the file of an Atlas campaign."""

import json
import re
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from zerortt.errors import InputError
from zerortt.net.atlasapi import AtlasApi
from zerortt.options.base import NetworkOptions
from zerortt.options.values import Address, Duration, File, Files, RunName, Words
from zerortt.readers.atlas import error_text, is_private
from zerortt.readers.names import parse_name
from zerortt.readers.settings import beside, read_settings

PACKETS = 5
# These settings define what is measured. The others may change during a campaign.
FIXED = (
    "name",
    "zone",
    "whoami",
    "whoami_type",
    "cached_name",
    "server",
    "countries",
    "asns",
    "tags",
    "count",
    "seed",
    "resolvers_per_probe",
)


def _country(code: str) -> str:
    if not re.fullmatch("[A-Za-z]{2}", code):
        raise ValueError("give codes of two letters, as in DE")
    return code.upper()


def _public(address: str) -> str:
    if is_private(address):
        raise ValueError("probes refuse to ping a private address: give the server's public one")
    return address


Name = Annotated[str, AfterValidator(parse_name)]
Count = Annotated[int, Field(ge=1, le=10**12)]
Asn = Annotated[int, BeforeValidator(lambda text: str(text).upper().removeprefix("AS")), Field(ge=1, lt=2**32)]
Wait = Annotated[Duration, Field(gt=0, le=30 * 86400)]


class AtlasSettings(NetworkOptions):
    """A campaign's settings. The default limits and prices are Atlas's usual ones, which vary by account and time."""

    name: RunName
    db: File | None = None
    zone: Name | None = None
    whoami: Name | None = None
    whoami_type: Literal["A", "AAAA", "TXT"] = "A"
    cached_name: Name = "a.root-servers.net"  # a whoami name expires before a second measurement could begin
    server: Annotated[Address, AfterValidator(_public)] | None = None
    prefixes: Files = ()

    countries: Annotated[tuple[Annotated[str, AfterValidator(_country)], ...], Words] = ()
    asns: Annotated[tuple[Asn, ...], Words] = ()
    tags: Annotated[tuple[str, ...], Words] = ()
    count: Count
    seed: int = Field(0, ge=0, lt=2**63)
    resolvers_per_probe: Count = 3

    concurrent: Count = 100
    per_target: Count = 25
    probes_per_measurement: Count = 1000
    results_per_day: Count = 100_000
    credits_per_day: Count = 1_000_000
    credits_per_packet: Count = 1
    credits_per_query: Count = 10
    one_off_factor: Count = 2

    api_timeout: Wait = 60
    poll: Wait = 30
    patience: Wait = 900
    settle: Wait = 600

    @property
    def fixed(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(FIXED))

    @property
    def label(self) -> str:
        """The prefix of the descriptions of this campaign's measurements. It does not depend on the database."""
        return f"zerortt {sha256(json.dumps(self.fixed, sort_keys=True).encode()).hexdigest()[:12]} "

    def price(self, *, ping: bool) -> int:
        """Return the credits that one probe's result costs."""
        return self.one_off_factor * (PACKETS * self.credits_per_packet if ping else self.credits_per_query)

    def api(self, key: str | None) -> AtlasApi:
        return AtlasApi(key, self.ca_file, self.api_timeout, min(self.poll, 2), error_text)


def read_atlas_settings(path: Path) -> AtlasSettings:
    given = {"name": path.stem, **read_settings(path)}
    for key in given.keys() & {"db", "ca_file", "blocklist", "prefixes"}:
        given[key] = beside(path, given[key])
    try:
        settings = AtlasSettings.of(given, spell=str)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if bool(settings.zone) == bool(settings.whoami):
        raise InputError(f'{path}: give either zone = "ZONE", which zerortt atlas zone serves, or whoami = "NAME"')
    if settings.credits_per_day < max(settings.price(ping=True), settings.price(ping=False)):
        raise InputError(f"{path}: credits_per_day is less than one result costs")
    return settings
