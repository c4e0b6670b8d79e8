"""The two sides of a diff: what a user's word stands for, and why two sides may not compare."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.snapshots import rounds_seen_from, verdicts_of
from zerortt.store.studytables import Round
from zerortt.store.tables import Run
from zerortt.store.vantages import vantages_of

# The options that can change a verdict, and those that choose the targets.
_OF_VERDICTS = ("tries", "timeout", "single_pass", "www", "subnet", "query", "transports", "mechanisms", "delays")
_OF_TARGETS = ("top", "sample", "ip", "port", "where", "all_addresses")


@dataclass(frozen=True, slots=True)
class Side:
    """One round of a run. `record` is None before its first step is stored.

    `vantage` is set where the run has several vantage points, and only this one is meant.
    """

    run: Run
    round: int
    record: Round | None = None
    vantage: str | None = None

    def __str__(self) -> str:
        name = f" ({self.run.name})" if self.run.name else ""
        which = f" round {self.round}" if _has_rounds(self.run) else ""
        return f"run {self.run.run}{name}{which}" + (f" from {self.vantage}" if self.vantage else "")

    @property
    def is_before_rule_changed(self) -> bool:
        started = self.record.started if self.record else None
        return bool(self.run.rule_changed and started and started < self.run.rule_changed)


def _has_rounds(run: Run) -> bool:
    """Whether the run repeats the same test in several rounds."""
    return run.rounds > 1 and "delays" not in run.options


def finished_rounds(store: StoreReader, run: Run) -> list[Side]:
    """Return the rounds that are over and that some target did not miss."""
    rounds = store.records(Round, run.run) if _has_rounds(run) else ()
    return [Side(run, each.round, each) for each in rounds if each.status != "open" and each.done]


def sides_named(store: StoreReader, first: str | int, second: str | int | None) -> tuple[Side, Side]:
    """Return the sides that two words stand for. One word stands for its round, and the finished one before it."""
    if second is None:
        after = _side_named(store, str(first), any_finished=True)
        if not (earlier := [each for each in finished_rounds(store, after.run) if each.round < after.round]):
            raise InputError(f"{after} has no finished round before it: name the other side too")
        return Side(after.run, earlier[-1].round, earlier[-1].record, after.vantage), after
    before, after = (_side_named(store, str(word)) for word in (first, second))
    if before == after:
        raise InputError(f"both sides are {before}: name two runs, two vantage points, or two rounds as RUN:ROUND")
    return before, after


def _side_named(store: StoreReader, word: str, *, any_finished: bool = False) -> Side:
    vantages = [(run, vantages_of(store, run)) for run in store.runs()]
    kind, _, rest = word.partition("=") if word.startswith(("run=", "vantage=")) else ("", "", word)
    readings: list[tuple[str, int | None]] = [(rest, None)]
    if match := re.fullmatch(r"(.+):([0-9]{1,9})", rest):
        readings.append((match[1], int(match[2])))
    meanings: dict[str, tuple[Run, int | None, str | None]] = {}
    for name, number in readings:
        of_round = "" if number is None else f"round {number} of "
        if named := [(run, seen) for run, seen in vantages if kind != "vantage" and name in (str(run.run), run.name)]:
            if len({seen for _, seen in named}) > 1:
                runs = _listed(f"run {run.run} from {', '.join(seen) or 'nowhere'}" for run, seen in named)
                raise InputError(f"{name!r} names runs of several vantage points ({runs}): give a run's number")
            meanings[f"{of_round}run {named[-1][0].run}"] = named[-1][0], number, None
        if there := [run for run, seen in vantages if kind != "run" and name in seen]:
            run = _run_of_vantage(store, name, there)
            is_one_of_several = any(len(seen) > 1 for each, seen in vantages if each is run)
            meaning = run, number, name if is_one_of_several else None
            if meaning not in meanings.values():
                meanings[f"{of_round}the vantage point of run {run.run}"] = meaning
    if len(meanings) > 1:
        raise InputError(
            f"{word!r} is both {' and '.join(meanings)}: write run={rest} or vantage={rest}, or give a run's number"
        )
    if not meanings:
        runs = _listed(f"{run.run} ({run.name})" if run.name else str(run.run) for run, _ in vantages)
        points = _listed(iter(dict.fromkeys(name for _, seen in vantages for name in seen)))
        raise InputError(f"{word!r} is no run, RUN:ROUND or vantage point: the runs are {runs}, seen from {points}")
    [(run, number, vantage)] = meanings.values()
    return _side_of(store, run, number, vantage, any_finished=any_finished)


def _listed(items: Iterator[str]) -> str:
    *earlier, last = [*items] or ["none"]
    return ", ".join([*["..."] * (len(earlier) > 9), *earlier[-9:], last])


def _run_of_vantage(store: StoreReader, name: str, runs: Sequence[Run]) -> Run:
    """Return the latest finished scan from a vantage point. Scans of different lists leave open which is meant."""
    fitting = [run for run in runs if run.study == "scan"] or [run for run in runs if verdicts_of(store, run)] or runs
    if len({(run.study, run.list_sha256, run.listed, run.shards) for run in fitting}) > 1:
        numbers = _listed(str(run.run) for run in fitting)
        raise InputError(f"the vantage point {name!r} has runs of different lists ({numbers}): give a run's number")
    finished = [run for run in fitting if run.complete or finished_rounds(store, run)]
    return max(finished or fitting, key=lambda run: (run.started, run.run))


def _side_of(store: StoreReader, run: Run, number: int | None, vantage: str | None, *, any_finished: bool) -> Side:
    """Return that round. The default is the latest that is complete and trustworthy, as in the report."""
    if not (verdicts := verdicts_of(store, run)):
        raise InputError(
            f"run {run.run} ({run.study}) has no yes-or-no verdicts about hosts: "
            "diff compares runs of scan, churn, lifetime and sharing"
        )
    if not _has_rounds(run) and number not in (None, 1):
        raise InputError(f"run {run.run} tests each host once: leave out :{number}")
    rounds = {each.round: each for each in store.records(Round, run.run)}
    visited = [each for each in rounds.values() if each.done and _has_rounds(run)]
    if vantage:
        from_there = rounds_seen_from(store, run, verdicts[0].table, vantage)
        visited = [each for each in visited if each.round in from_there]

    def merit(each: Round) -> tuple[bool, bool, int]:
        is_good = each.status == "complete" and each.trustworthy is not False
        return is_good and not any_finished, each.status != "open", each.round

    if number is None:
        number = max(visited, key=merit).round if visited else 1
    elif _has_rounds(run) and number not in (each.round for each in visited):
        why = "no target was visited in" if number in rounds else "there is no"
        known = _listed(str(each.round) for each in visited)
        raise InputError(f"{why} round {number} of run {run.run}: the rounds with results are {known}")
    return Side(run, number, rounds.get(number), vantage)


def caveats(before: Side, after: Side) -> Iterator[str]:
    """Yield the reasons why a difference between the sides may not be a change of the hosts."""
    for side in (before, after):
        if side.record and side.record.trustworthy is False:
            yield f"do not trust {side}: its controls failed, or its date was wrong"
        if not side.run.complete and not (_has_rounds(side.run) and side.record and side.record.status != "open"):
            yield f"{side} is not finished, so some of its verdicts may still come or change"
    one, other = before.run, after.run
    for run in {one.run: one, other.run: other}.values():
        yield from (f"do not trust run {run.run}: {doubt}" for doubt in run.doubts)
    if rule_differs(before, after):
        run = (before if before.is_before_rule_changed else after).run
        yield f"--tries changed during run {run.run}, so a pool may seem to have gained or lost"
    if one.version != other.version:
        yield f"the runs were begun by zerortt {one.version} and {other.version}, whose rules may differ"
    if one.lab != other.lab:
        yield f"only run {(one if one.lab else other).run} was made in the lab"
    cut = (*_OF_TARGETS, *["seed"] * bool(one.options.get("sample")))
    for keys, effect in ((_OF_VERDICTS, "verdicts may differ"), (cut, "targets may enter or leave")):
        for key in (key for key in keys if key in one.options and key in other.options):
            if one.options[key] != other.options[key]:
                values = " and ".join(f"{_spelled(run.options[key])} in run {run.run}" for run in (one, other))
                yield f"--{key.replace('_', '-')} is {values}, so {effect} for that reason alone"
    if one.shards != other.shards:
        covered = " and ".join(f"run {run.run} covers {run.shards or 'the whole list'}" for run in (one, other))
        yield f"{covered}, so targets may enter or leave for that reason alone"


def rule_differs(before: Side, after: Side) -> bool:
    """Whether a side began under another `--tries` than its run has now, unless both ended under that one."""
    changed = before.run.rule_changed or 0
    ends = [side.record.finished if side.record else None for side in (before, after)]
    if before.run.run == after.run.run and all(end and end < changed for end in ends):
        return False
    return before.is_before_rule_changed or after.is_before_rule_changed


def _spelled(value: object) -> str:
    if isinstance(value, list) and value:
        return ",".join(map(_spelled, value))
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unset" if value in (None, []) else str(value)
