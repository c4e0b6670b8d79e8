"""The names of the visits. Each scenario has its own, so that no credential of one is at hand in another."""

from dataclasses import dataclass

from zerortt.browsers.options import SCENARIOS

ONE, TWO, THIRD = "one.test", "two.test", "third.test"
NAMES = (ONE, TWO, *(f"{scenario}.{site}" for scenario in SCENARIOS for site in (ONE, TWO, THIRD)))


@dataclass(frozen=True, slots=True)
class Visit:
    """A page of `site` loads something from `host`, at the port of each mechanism."""

    site: str
    host: str
    ports: dict[str, int]
