"""The label that says where a figure's data came from."""

import ipaddress
from functools import partial

from zerortt.analysis.results import FrameReader
from zerortt.store import runfacts, summaries
from zerortt.store.studytables import Round, RoundList
from zerortt.store.tables import TABLES, Run
from zerortt.units import counted, format_time

MODEL = "A model with the study's own inputs; nothing was measured."
_REPEATING = ("churn", "rotation")  # Their rounds are alike, so those so far are a shorter study.


def is_internet(reader: FrameReader, run: Run) -> bool:
    """Whether the run reached any public address. One against the user's own private servers did not."""
    if run.lab:
        return False
    addresses = reader.store.distinct(TABLES["attempts"], "address", run.run)
    return any(ipaddress.ip_address(address).is_global for address in addresses)


def finished_rounds(reader: FrameReader, run: Run) -> list[int]:
    """Return the rounds that every target has been through. A merged run that lacks a shard has none."""
    if run.parts and run.shards and not run.complete:
        return []
    numbers = [each.round for each in reader.store.records(Round, run.run) if each.status == "complete"]
    # A merged round is complete if it is so in each shard that has begun it.
    while numbers and not run.complete and runfacts.is_awaited(reader.store, run.run, numbers[-1]):
        numbers.pop()
    return numbers


def is_finished(reader: FrameReader, run: Run, number: int | None) -> bool:
    """Whether round `number` has all its targets. With None, whether the run has, up to its latest round if it repeats.

    Of a scan's rounds only the finished ones are ever shown together, so one that is under way does not count there.
    """
    finished, rounds = reader.derived(finished_rounds, run), list(reader.store.records(Round, run.run))
    if number and rounds:
        return number in finished
    if run.complete or not finished or run.rounds == 1:
        return run.complete
    return run.study == "scan" or (run.campaign and run.study in _REPEATING and rounds[-1].round in finished)


def list_of(reader: FrameReader, run: Run, number: int | None) -> Run | RoundList:
    """Return what describes the list of round `number`, or with None the run's first."""
    return next((each for each in reversed(reader.lists_of(run)) if each.round <= (number or 0)), run)


def describe_origin(reader: FrameReader, run: Run, *others: Run, of_all_rounds: bool = False) -> str:
    describe = partial(_describe_run, reader, of_all_rounds=of_all_rounds)
    if len(others) <= 1:
        return " And: ".join(map(describe, (run, *others)))
    flawed = {
        "not of the Internet": sum(not reader.derived(is_internet, other) for other in others),
        "INCOMPLETE": sum(
            not is_finished(reader, other, shown_round(reader, other, of_all_rounds)) for other in others
        ),
        "UNTRUSTWORTHY": sum(bool(other.doubts) for other in others),
        "with UNTRUSTWORTHY rounds": sum(bool(reader.store.untrustworthy_rounds(other.run)) for other in others),
    }
    flaws = "".join(f", {count} {words}" for words, count in flawed.items() if count)
    return f"{describe(run)} And {counted(len(others), 'other run')}{flaws}."


def _describe_run(reader: FrameReader, run: Run, *, of_all_rounds: bool) -> str:
    if run.synthetic:
        return f"SYNTHETIC data from a generator, nothing measured; seed {run.seed}; run {run.run}."
    which = f"run {run.run}{_flaws(run, run.complete)}, {format_time(run.started)[:10]}"
    if run.study == "browsers":
        return f"Clients tested against lab servers; {which}."
    if run.study.startswith("testbed"):
        methods = ", ".join(reader.store.distinct(TABLES["calibrations"], "method", run.run))
        return f"An emulated link ({methods}), not the Internet; {which}."
    if run.study == "atlas" or (run.study == "import atlas" and run.lab):
        what = "A stand-in for RIPE Atlas, not the Internet" if run.lab else "Measured with RIPE Atlas"
        countries = run.options.get("countries")
        where = f" in {', '.join(countries[:5])}{' and more' * (len(countries) > 5)}" if countries else ""
        return f"{what}; {counted(run.targets, 'probe')}{where}; {which}."
    if run.study.startswith("import"):
        ends = (run.recorded_from, run.recorded_until)
        days = dict.fromkeys(format_time(time)[:10] for time in ends if time is not None)
        what = "Lab pages, not the Internet," if run.lab else "Imported"
        what += f" from {list_names(run)}"
        return f"{what}; recorded {' to '.join(days) or 'at an unknown time'}; run {run.run}."
    return _describe_study(reader, run, shown_round(reader, run, of_all_rounds))


def shown_round(reader: FrameReader, run: Run, of_all_rounds: bool) -> int | None:
    return None if of_all_rounds else summaries.reported_round(reader.store, run)


def _describe_study(reader: FrameReader, run: Run, number: int | None) -> str:
    """Describe round `number`, which has its own list and date, or with None the whole run."""
    lists = [each for each in reader.lists_of(run) if each.round <= (number or each.round)]
    used = list_of(reader, run, number)
    if reader.derived(is_internet, run):
        what = f"Measured on {list_names(used)}" + (f" (list {used.list_id})" if used.list_id else "")
        what += f" and {counted(len(lists) - 1, 'later list')}" if lists and not number else ""
    else:
        what = "Lab servers, not the Internet" if run.lab else "Lab or private addresses, not the Internet"
    size = counted(used.targets, "target") + f" sampled from {used.listed:,} hosts" * bool(run.options.get("sample"))
    size += f" in {run.shards}" if run.shards else ""
    size += " of two families, IPv4 where none is named" * (run.options.get("ip") == "both")
    state, finished = f", round {number}" if number else "", is_finished(reader, run, number)
    if finished and not (number or run.complete):
        state = f", {len(reader.derived(finished_rounds, run)):,} of {run.rounds:,} rounds so far"
    state += _flaws(run, finished)
    doubted = [n for n in reader.store.untrustworthy_rounds(run.run) if number in (None, n)]
    state += f", {counted(len(doubted), 'UNTRUSTWORTHY round')}" if doubted else ""
    began = summaries.round_start(reader.store, run.run, number)
    return f"{what}; {size}; run {run.run}{state}, {format_time(began or run.started)[:10]}."


def list_names(of: Run | RoundList) -> str:
    return ", ".join(of.lists[:2]) + (" and others" if len(of.lists) > 2 else "")


def _flaws(run: Run, finished: bool) -> str:
    return ", INCOMPLETE" * (not finished) + ", UNTRUSTWORTHY" * bool(run.doubts)
