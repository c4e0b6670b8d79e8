"""An operator's limits and waivers."""

from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from zerortt.errors import InputError
from zerortt.options.base import Options
from zerortt.options.values import Duration, Words
from zerortt.readers.names import parse_name
from zerortt.readers.settings import read_settings
from zerortt.scanners.audit.findings import KINDS

Threshold = Literal["info", "low", "medium", "high", "never"]


def _known(finding: str) -> str:
    if finding not in KINDS:
        raise ValueError(f"choose from {', '.join(KINDS)}")
    return finding


class Waiver(Options):
    finding: Annotated[str, AfterValidator(_known)]
    reason: str = Field(min_length=1)
    host: str = "*"
    until: date = date.max


class AuditPolicy(Options):
    max_hint: Duration = 86400
    max_key_age: Duration = 2 * 86400
    min_dh_bits: int = Field(2048, ge=0)
    fail_on: Threshold = "low"
    own_domains: Annotated[tuple[Annotated[str, AfterValidator(parse_name)], ...], Words] = ()
    waive: tuple[Waiver, ...] = ()

    def owns(self, host: str) -> bool:
        return any(f".{host}".endswith(f".{domain}") for domain in self.own_domains)

    def reason_to_waive(self, finding: str, host: str, port: int, address: str | None) -> str | None:
        """Return the reason of a current waiver that fits.

        It may name the host with or without its port and address.
        """
        today, names = datetime.now(UTC).date(), (host, f"{host}:{port}")
        spellings = (*names, *(f"{name}@{address}" for name in names if address))
        fitting = (each for each in self.waive if each.finding == finding and today <= each.until)
        return next((w.reason for w in fitting if any(fnmatchcase(each, w.host.lower()) for each in spellings)), None)


def read_policy(path: Path | None) -> AuditPolicy:
    settings = read_settings(path) if path else {}
    try:
        if not isinstance(waivers := settings.get("waive", []), list) or not all(isinstance(w, dict) for w in waivers):
            raise InputError("write each waiver under a line [[waive]]")
        waive = tuple(Waiver.of(waiver, lambda key: f"a waiver's {key}") for waiver in waivers)
        return AuditPolicy.of(settings | {"waive": waive}, str)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
