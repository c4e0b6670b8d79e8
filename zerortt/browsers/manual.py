"""Testing any browser, with a person doing what a page cannot."""

import time
from collections.abc import Callable
from copy import copy

from zerortt.browsers.clients import NETWORK_CHANGE_S, Client, Environment, PageDriven, Visit
from zerortt.browsers.control import wait_for

_FIRST_S, _STEP_S = 3600, 300


class ManualBrowser(PageDriven):
    """A browser whose user is shown each step by `tell`. A step not taken in five minutes is inconclusive."""

    flags = ("trusts the lab's CA", "whatever else its user has set")
    timeout_s = _STEP_S
    _is_second = False

    def __init__(self, env: Environment, tell: Callable[[str], None]) -> None:
        super().__init__(env)
        self._tell = tell
        self.open(lambda url: tell(f"3. Open {url} and keep that page in front."), _FIRST_S)
        self.version = self.tab.agent

    def visit(self, visit: Visit) -> None:
        super().visit(visit)
        if self._is_second:
            self._tell("Leave that window open, and bring the first one to the front.")

    def private(self) -> Client:
        return self._elsewhere("In a private window of the same browser, open {}")

    def other_application(self) -> Client:
        return self._elsewhere("In another browser on the same device, open {}")

    def restart(self) -> None:
        self.open(
            lambda url: self._tell(f"Close all its tabs, quit the browser, start it again, and open {url}"), _STEP_S
        )

    def change_address(self) -> None:
        before = self.tab.address
        self._tell("Give the device another address, as by joining another network from which it can reach us.")
        wait_for(lambda: self.tab.address != before, _STEP_S, "its address did not change")
        time.sleep(NETWORK_CHANGE_S)

    def close(self) -> None:
        self._tell("Now close the second window.")

    def _elsewhere(self, step: str) -> Client:
        other = copy(self)
        other._is_second = True
        other.open(lambda url: self._tell(step.format(url)), _STEP_S)
        return other
