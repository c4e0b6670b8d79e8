"""The scenarios. Each begins with a visit and a plain revisit, which is its positive control.

The third visit is the test. The later ones show that nothing else, such as the time that passed, kept it from linking.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from zerortt.browsers.clients import Client, Visit
from zerortt.browsers.observer import LONG_LIVED, SHORT_LIVED, Observation
from zerortt.browsers.options import ONE, THIRD, TWO

HINTED = ("tls12-ticket", "tls13-psk")
WITH_SHORT_HINT = ("expired-hint", "prolongation")

# The visits, counted from 0, that are made in the other context.
ELSEWHERE = {"third-party": (2,), "virtual-hosts": (2,), "private-mode": (2,), "application": (2, 3)}

_SETTLE_S, _MARGIN_S = 0.2, 2


@dataclass(slots=True)
class Series:
    """One scenario's visits, each as the connections that it made."""

    scenario: str
    client: Client
    visits: list[list[Observation]] = field(default_factory=list)

    def visit(self, site: str = ONE, domain: str | None = None, by: Client | None = None) -> None:
        observer, hint_kind = self.client.env.observer, SHORT_LIVED if self.scenario in WITH_SHORT_HINT else LONG_LIVED
        ports = {name: observer.ports[hint_kind][name] for name in self.client.mechanisms}
        observer.take()
        (by or self.client).visit(Visit(site, f"{self.scenario}.{domain or site}", ports))
        time.sleep(_SETTLE_S)  # for tickets and tokens that follow the answer
        self.visits.append(observer.take())
        time.sleep(_SETTLE_S / 4)

    def control(self, domain: str = ONE) -> None:
        self.visit(ONE, domain)
        self.visit(ONE, domain)


def _third_party(series: Series) -> None:
    series.control(THIRD)
    series.visit(TWO, THIRD)
    series.visit(ONE, THIRD)


def _virtual_hosts(series: Series) -> None:
    series.control()
    series.visit(TWO)
    series.visit()


def _by_another(series: Series, other: Callable[[], Client]) -> None:
    series.control()
    if (client := other()) is series.client:
        series.visit()
        return
    with closing(client):
        for _ in ELSEWHERE[series.scenario]:  # Another application needs a control of its own.
            series.visit(by=client)
        series.visit()  # Firefox forgets every session when its last private window closes.


def _after(series: Series, change: Callable[[], None]) -> None:
    series.control()
    began = time.monotonic()
    change()
    took_s = time.monotonic() - began
    series.visit()
    time.sleep(took_s)
    series.visit()


def _prolongation(series: Series) -> None:
    hint_s, began = series.client.env.options.hint, time.monotonic()
    series.control()
    while time.monotonic() - began < 2 * hint_s or len(series.visits) < 4:
        time.sleep(hint_s / 4)
        series.visit()


def _gaps(series: Series, gaps_s: Sequence[float]) -> None:
    series.control()
    for gap_s in gaps_s:
        time.sleep(gap_s)
        series.visit()


SCRIPTS: dict[str, Callable[[Series], None]] = {
    "revisit": Series.control,
    "third-party": _third_party,
    "virtual-hosts": _virtual_hosts,
    "private-mode": lambda series: _by_another(series, series.client.private),
    "application": lambda series: _by_another(series, series.client.other_application),
    "expired-hint": lambda series: _gaps(series, [series.client.env.options.hint + _MARGIN_S]),
    "prolongation": _prolongation,
    "gap": lambda series: _gaps(series, series.client.env.options.gaps),
    "address": lambda series: _after(series, series.client.change_address),
    "restart": lambda series: _after(series, series.client.restart),
}
