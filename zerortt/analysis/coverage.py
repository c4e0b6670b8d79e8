"""Every result of the five publications, and how far zerortt rebuilds it."""

import re
from dataclasses import dataclass
from enum import StrEnum

from zerortt.analysis.artifacts import ARTIFACTS

PUBLICATIONS = {
    "sy": "Sy, Enhanced Performance and Privacy for Core Internet Protocols (2019)",
    "gaminara": "Gaminara, Performance and Security Evaluation of TLS, DTLS and QUIC (2022)",
    "sengupta": "Sengupta et al., Web Privacy By Design (2023)",
    "turbotls": "Aguilar-Melchor et al., TurboTLS",
}
_KINDS = {"fig": "Figure", "tab": "Table", "eq": "Equation"}
_UNNUMBERED = {
    "sy-text-ecs": "Section 2.4.3",
    "sy-text-1rtt-gain": "Section 4.6",
    "sy-text-savings": "Section 5.4.4",
    "sy-text-sttl": "Section 6.4.2",
    "sy-text-dns-per-page": "Section 9.2.3",
    "sy-text-quicsocks": "Section 9.4.3",
    "sengupta-text-samples": "Slides, Methodology",
    **dict.fromkeys(("sengupta-handshake", "sengupta-handshake-rtt"), "Slides, QUIC Handshake Connect Duration"),
    **dict.fromkeys(("sengupta-dns", "sengupta-dns-rtt"), "Slides, DNS Exchange Duration"),
    "sengupta-dns-overheads": "Slides, Other DNS Overheads",
    **dict.fromkeys(("sengupta-plt-grid", "sengupta-plt-dist", "sengupta-plt"), "Slides, Overall Impact"),
}


class Extent(StrEnum):
    REBUILT = "rebuilt"
    IN_PART = "in part"
    NOT = "not rebuilt"


@dataclass(frozen=True, slots=True)
class StudyResult:
    """A figure, table or number of a publication. `artifact` is the report's that shows it, if there is one."""

    id: str
    title: str
    extent: Extent
    reason: str
    artifact: str | None

    @property
    def place(self) -> str:
        """Where the publication has it."""
        _, kind, *number = self.id.split("-")
        return f"{_KINDS[kind]} {number[0]}" if kind in _KINDS else _UNNUMBERED[self.id]


_RETIRED = "Google QUIC is retired."
_OWN_TRACE = "Sy's trace is private, so it takes your own or a synthetic one."
_TODAYS_BROWSERS = "With today's Chromium and Firefox, and any browser that you steer by hand."
_NO_0RTT_IN_BROWSER = (
    "The study timed the lookup apart from the load, and here each load begins with its lookup. A stock browser cannot "
    "take a lookup's ticket, so only a script does DoQ + H3 0-RTT. The pages are made up."
)
_BY_SCRIPT = "With aioquic as the client, since a stock browser cannot be given a ticket."
_IN_PART = {
    "sy-tab-3.2": f"{_TODAYS_BROWSERS} They no longer use TCP Fast Open, and those of 2018 are gone.",
    "sy-tab-3.4": "What an observer can link is measured. The other rows follow from the designs.",
    "sy-tab-4.2": f"{_TODAYS_BROWSERS} The 48 browsers of 2018 are gone.",
    "sy-tab-6.1": f"{_RETIRED} The tokens of QUIC v1 are tested in its place.",
    "sy-tab-6.2": f"{_RETIRED} It shows only in version negotiation, and HTTP/3 is counted beside it.",
    "sy-text-sttl": f"{_RETIRED} Its server configs are read from a capture of that time.",
    **dict.fromkeys(("gaminara-fig-4.7", "gaminara-fig-4.8"), f"{_RETIRED} So is draft 29, which leaves QUIC v1."),
    **dict.fromkeys(("sengupta-plt-grid", "sengupta-plt-dist", "sengupta-plt"), _NO_0RTT_IN_BROWSER),
    "turbotls-tab-1": (
        "The round trips of six of its 14 protocols are measured; the testbed has no implementation of the others. "
        "Its columns of features compare designs, and are left out."
    ),
}
_REMARKS = {
    **dict.fromkeys(("sy-fig-4.11", "sy-fig-4.12", "sy-fig-4.13"), _OWN_TRACE),
    **dict.fromkeys(("sengupta-handshake", "sengupta-handshake-rtt"), _BY_SCRIPT),
    "sy-fig-5.7": "From the HTTP Archive's data, which you import.",
    "turbotls-tab-2": "Its certificates have the size of post-quantum ones, but ECDSA signs.",
    "turbotls-tab-2-throughput": "On short links, our Python proxies are the limit.",
}
_DESIGNS = "A comparison of designs, with nothing to measure."
_WITHOUT_ARTIFACT = (
    StudyResult("sy-tab-4.1", "Kinds of TLS resumption", Extent.NOT, _DESIGNS, None),
    StudyResult("sy-tab-6.3", "Ways to track users", Extent.NOT, _DESIGNS, None),
    StudyResult("sy-fig-7.2", "A domain tree", Extent.REBUILT, "It is the tree of Figure 5.1.", "sy-fig-5.1"),
    StudyResult("gaminara-tab-3.1", "Earlier studies", Extent.NOT, "A list of papers, with nothing to measure.", None),
    StudyResult("gaminara-tab-4.2", "Names of QUIC versions", Extent.NOT, "A legend, with nothing to measure.", None),
    StudyResult("gaminara-tab-4.3", "Links and files", Extent.REBUILT, "They are --preset paper.", "transfers"),
    StudyResult(
        "gaminara-tab-5.1",
        "Attacks by version",
        Extent.NOT,
        "A survey, with nothing to measure. zerortt audit checks a host for the settings that it warns of.",
        None,
    ),
    StudyResult(
        "sengupta-text-samples", "Numbers of samples", Extent.REBUILT, "They are --preset paper.", "sengupta-plt"
    ),
)


def study_results() -> dict[str, list[StudyResult]]:
    """Return each publication's results, in the order of their numbers. The fifth is chapter 3 of the first."""
    drawn = (
        StudyResult(
            name,
            artifact.title,
            Extent.IN_PART if name in _IN_PART else Extent.REBUILT,
            _IN_PART.get(name) or _REMARKS.get(name, ""),
            name,
        )
        for name, artifact in ARTIFACTS.items()
        if name.partition("-")[0] in PUBLICATIONS
    )
    found = sorted((*drawn, *_WITHOUT_ARTIFACT), key=_order)
    return {title: [each for each in found if each.id.startswith(f"{key}-")] for key, title in PUBLICATIONS.items()}


def _order(result: StudyResult) -> tuple[bool, list[int], str]:
    numbers = [int(digits) for digits in re.findall(r"\d+", result.place)]
    return not numbers, numbers, result.id
