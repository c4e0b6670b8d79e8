"""An operator's limits, required features and waivers."""

import difflib
import re
from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from zerortt.errors import InputError
from zerortt.options.base import Options
from zerortt.options.values import Duration, Words, as_tuple
from zerortt.readers.names import parse_name
from zerortt.readers.settings import read_settings
from zerortt.scanners.audit.features import FEATURES
from zerortt.scanners.audit.findings import KINDS, MISSING, UNKNOWN

Threshold = Literal["info", "low", "medium", "high", "never"]
Section = TypeVar("Section", bound=Options)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


# Case and punctuation do not count, so "0-RTT", "TLS 1.3" and "HTTP/3" are names too.
_SPELLINGS = {_letters(spelling): name for name, feature in FEATURES.items() for spelling in (name, feature.label)} | {
    "earlydata": "0rtt",
    "quic": "http3",
    "h3": "http3",
    "hybrid": "hybrid-key-exchange",
    "postquantum": "hybrid-key-exchange",
}


def _nearest(word: str, known: Collection[str]) -> str:
    return difflib.get_close_matches(word, known, n=1, cutoff=0)[0]


def _finding(name: str) -> str:
    if name not in KINDS:
        raise ValueError(f"the nearest is {_nearest(name, KINDS)!r}; choose from {', '.join(KINDS)}")
    return name


def _feature(name: str) -> str:
    if (letters := _letters(name)) not in _SPELLINGS:
        nearest = _SPELLINGS[_nearest(letters, _SPELLINGS)]
        raise ValueError(f"there is no feature {name!r}: the nearest is {nearest!r}; choose from {', '.join(FEATURES)}")
    return _SPELLINGS[letters]


def _features(value: Any) -> tuple[str, ...]:
    return tuple(_feature(name.strip()) for item in as_tuple(value) for name in str(item).split(","))


class Listener(NamedTuple):
    """A target as a policy's patterns see it."""

    host: str
    port: int
    address: str | None

    def fits(self, pattern: str) -> bool:
        """Whether the pattern matches the host, with or without its port and address."""
        names = (self.host, f"{self.host}:{self.port}")
        spellings = (*names, *(f"{name}@{self.address}" for name in names if self.address))
        return any(fnmatchcase(each, pattern.lower()) for each in spellings)


class Requirement(Options):
    features: Annotated[tuple[str, ...], BeforeValidator(_features)] = Field(min_length=1)
    host: str = "*"


class Waiver(Options):
    finding: Annotated[str, AfterValidator(_finding)]
    reason: str = Field(min_length=1)
    host: str = "*"
    until: date = date.max
    feature: Annotated[str, AfterValidator(_feature)] | None = None


class AuditPolicy(Options):
    max_hint: Duration = 86400
    max_key_age: Duration = 2 * 86400
    min_dh_bits: int = Field(2048, ge=0)
    fail_on: Threshold = "low"
    own_domains: Annotated[tuple[Annotated[str, AfterValidator(parse_name)], ...], Words] = ()
    require: tuple[Requirement, ...] = ()
    waive: tuple[Waiver, ...] = ()

    def owns(self, host: str) -> bool:
        return any(f".{host}".endswith(f".{domain}") for domain in self.own_domains)

    def required_of(self, listener: Listener) -> list[str]:
        wanted = {name for each in self.require if listener.fits(each.host) for name in each.features}
        return [name for name in FEATURES if name in wanted]

    def reason_to_waive(self, findings: Collection[str], listener: Listener, feature: str | None = None) -> str | None:
        """Return the reason of a current waiver that fits the listener, the feature and one of the findings."""
        today = datetime.now(UTC).date()
        fitting = (each for each in self.waive if each.finding in findings and each.feature in (None, feature))
        return next((each.reason for each in fitting if today <= each.until and listener.fits(each.host)), None)


def read_policy(path: Path | None) -> AuditPolicy:
    settings = read_settings(path) if path else {}
    try:
        sections = {
            "require": tuple(_requirements(settings.get("require", []))),
            "waive": tuple(_waivers(settings.get("waive", []))),
        }
        return AuditPolicy.of(settings | sections, str)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _requirements(value: Any) -> Iterator[Requirement]:
    """Read `[[require]]` sections, or a plain list of features, which holds for all hosts."""
    for each in as_tuple(value):
        yield _section(Requirement, "require", each if isinstance(each, dict) else {"features": each})


def _waivers(value: Any) -> Iterator[Waiver]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise InputError("write each waiver under a line [[waive]]")
    for waiver in (_section(Waiver, "waive", each) for each in value):
        if waiver.feature and waiver.finding not in (MISSING, UNKNOWN):
            raise InputError(f"a waiver of {waiver.finding} takes no feature: only {MISSING} and {UNKNOWN} do")
        yield waiver


def _section(model: type[Section], title: str, settings: dict[str, Any]) -> Section:
    for key in settings:
        if key.replace("-", "_") in AuditPolicy.model_fields:
            raise InputError(f"{key} stands below [[{title}]], which makes it part of that: move it to the top")
    return model.of(settings, lambda key: f"in [[{title}]], {key}")
