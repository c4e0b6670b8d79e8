"""A probe of your own: for how long does a host ask browsers to use only HTTPS (RFC 6797)?

zerortt scan example.com --plugin examples/hsts.py --probes hsts
zerortt export hsts
"""

import re
from dataclasses import dataclass

import zerortt

LONGEST_S = 2**63 - 1  # the most that a column can hold


@dataclass(frozen=True)
class Hsts(zerortt.Row):
    """Each field is a column. None stands for "not established"."""

    enabled: bool | None = None
    max_age_s: int | None = None
    include_subdomains: bool | None = None


@zerortt.probe(Hsts, connections=1)
async def hsts(visit: zerortt.Visit) -> Hsts:
    """The function's name is that of the probe and of its table."""
    answer = await zerortt.head(visit)  # If no answer comes, the row gets the cause as its status.
    directives = [each.strip().lower() for each in (answer.header("Strict-Transport-Security") or "").split(";")]
    ages = [match[2] for each in directives if (match := re.fullmatch(r'max-age\s*=\s*("?)([0-9]+)\1', each))]
    if len(ages) != 1:  # Browsers ignore a header without exactly one max-age.
        return Hsts(enabled=False)
    max_age_s = int(min(float(ages[0]), LONGEST_S))  # float() takes any number of digits
    return Hsts(enabled=max_age_s > 0, max_age_s=max_age_s, include_subdomains="includesubdomains" in directives)
