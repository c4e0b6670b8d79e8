"""The options of `zerortt browsers`, and the host names that it serves."""

from typing import Annotated

from zerortt.options.base import Options, option
from zerortt.options.values import Address, Delays, Duration, RunName, Texts, Words, among

CLIENTS = ("chromium", "firefox", "curl", "linkable", "partitioned", "unlinkable")
MECHANISMS = ("tfo", "tls12-id", "tls12-ticket", "tls13-psk", "quic-token")
SCENARIOS = (
    *("revisit", "third-party", "virtual-hosts", "private-mode", "application"),
    *("expired-hint", "prolongation", "gap", "address", "restart"),
)
# Each scenario has host names of its own, so that no credential carries over to the next.
ONE, TWO, THIRD = "one.test", "two.test", "third.test"
NAMES = (ONE, TWO, *(f"{scenario}.{site}" for scenario in SCENARIOS for site in (ONE, TWO, THIRD)))


class BrowserOptions(Options):
    browsers: Annotated[tuple[str, ...], Words, among(CLIENTS)] = option(
        (),
        "B,...",
        "chromium, firefox, curl, or the controls linkable, partitioned, unlinkable. Default: the first three, if "
        "installed.",
    )
    scenarios: Annotated[tuple[str, ...], Words, among(SCENARIOS)] = option(
        (), "S,...", f"Only these of {', '.join(SCENARIOS)}."
    )
    gaps: Delays = option("5s,10s", "D,...", "The idle times to try, one after the other.")
    hint: Duration = option(
        "6s", "DURATION", "The short lifetime hint; a visit must fit well within it.", ge=2, le=86400
    )
    flag: Texts = option((), "FLAG", "A further argument for Chromium, as in --flag=--no-pings. Repeatable.")
    pref: Texts = option((), "NAME=VALUE", "A further preference for Firefox. Repeatable.")
    serve: bool = option(False, "", "Start no browser: print the steps for testing any other by visiting us.")
    listen: Address = option(
        "127.0.0.1", "IP", "With --serve: an IPv4 address of this machine that the browser can reach."
    )
    port: int = option(8440, "N", "With --serve: the first of the ten ports to listen on.", ge=1, le=65500)
    name: RunName | None = option(None, "RUN", "A name for the run.")
