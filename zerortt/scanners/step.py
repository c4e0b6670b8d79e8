"""A step, which is one target's part in one round, and the interface of those who supply and store steps."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from zerortt.model import Target
from zerortt.scanners.job import Finished, Work


@dataclass(frozen=True, slots=True)
class Step:
    """Without `work`, the sink supplies it at the last moment. `name` replaces the host's, as after `--www`.

    A `repeatable` one spends nothing that it could not get again. One that `can_wait` gives way at a crowded address.
    One that `retries` repeats lost connections at once. `only_address` keeps a second pass where the first one was.
    """

    run: int
    target: Target
    work: Work | None
    www: bool = False
    round: int = 1
    name: str | None = None
    repeatable: bool = True
    can_wait: bool = False
    is_second_pass: bool = False
    retries: bool = True
    all_addresses: bool = False
    only_address: str | None = None


class Sink:
    """Supplies each step's work, and takes its result."""

    async def begin(self, step: Step) -> Work | None:
        """The work to do now, or None to let the step go. It is asked again for each address and each repeat."""
        return step.work

    async def take_back(self, step: Step, finished: Finished) -> bool:
        """Take back the credentials that a failed try did not send, and say whether the step can begin again."""
        return True

    def finish(self, step: Step, finished: Finished) -> None:
        pass

    def postpone(self, step: Step) -> None:
        """Only for steps that can wait."""


async def each_of(steps: Iterable[Step]) -> AsyncIterator[Step]:
    for step in steps:
        yield step
