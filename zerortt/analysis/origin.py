"""The label that says where a figure's data came from."""

import ipaddress
from functools import partial

from zerortt.analysis.results import FrameReader
from zerortt.store import summaries
from zerortt.store.studytables import RoundList
from zerortt.store.tables import TABLES, Run
from zerortt.units import counted, format_time

MODEL = "A model with the study's own inputs; nothing was measured."


def is_internet(reader: FrameReader, run: Run) -> bool:
    """Whether the run reached any public address. One against the user's own private servers did not."""
    if run.lab:
        return False
    addresses = reader.store.distinct(TABLES["attempts"], "address", run.run)
    return any(ipaddress.ip_address(address).is_global for address in addresses)


def describe_origin(reader: FrameReader, run: Run, *others: Run, of_all_rounds: bool = False) -> str:
    describe = partial(_describe_run, reader, of_all_rounds=of_all_rounds)
    if len(others) <= 1:
        return " And: ".join(map(describe, (run, *others)))
    flawed = {
        "not of the Internet": sum(not reader.derived(is_internet, other) for other in others),
        "INCOMPLETE": sum(not other.complete for other in others),
        "UNTRUSTWORTHY": sum(bool(other.doubts) for other in others),
        "with UNTRUSTWORTHY rounds": sum(bool(reader.store.untrustworthy_rounds(other.run)) for other in others),
    }
    flaws = "".join(f", {count} {words}" for words, count in flawed.items() if count)
    return f"{describe(run)} And {counted(len(others), 'other run')}{flaws}."


def _describe_run(reader: FrameReader, run: Run, *, of_all_rounds: bool) -> str:
    if run.synthetic:
        return f"SYNTHETIC data from a generator, nothing measured; seed {run.seed}; run {run.run}."
    which = f"run {run.run}{_flaws(run)}, {format_time(run.started)[:10]}"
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
        what += f" from {_list_names(run)}"
        return f"{what}; recorded {' to '.join(days) or 'at an unknown time'}; run {run.run}."
    return _describe_study(reader, run, None if of_all_rounds else summaries.reported_round(reader.store, run))


def _describe_study(reader: FrameReader, run: Run, number: int | None) -> str:
    """Describe round `number`, which has its own list and date, or with None the whole run."""
    lists = [each for each in reader.lists_of(run) if each.round <= (number or each.round)]
    used: Run | RoundList = lists[-1] if lists and number else run
    if reader.derived(is_internet, run):
        what = f"Measured on {_list_names(used)}" + (f" (list {used.list_id})" if used.list_id else "")
        what += f" and {counted(len(lists) - 1, 'later list')}" if lists and not number else ""
    else:
        what = "Lab servers, not the Internet" if run.lab else "Lab or private addresses, not the Internet"
    size = counted(used.targets, "target") + f" sampled from {used.listed:,} hosts" * bool(run.options.get("sample"))
    size += f" in {run.shards}" if run.shards else ""
    size += " of two families, IPv4 where none is named" * (run.options.get("ip") == "both")
    state = (f", round {number}" if number else "") + _flaws(run)
    doubted = [n for n in reader.store.untrustworthy_rounds(run.run) if number in (None, n)]
    state += f", {counted(len(doubted), 'UNTRUSTWORTHY round')}" if doubted else ""
    began = summaries.round_start(reader.store, run.run, number)
    return f"{what}; {size}; run {run.run}{state}, {format_time(began or run.started)[:10]}."


def _list_names(of: Run | RoundList) -> str:
    return ", ".join(of.lists[:2]) + (" and others" if len(of.lists) > 2 else "")


def _flaws(run: Run) -> str:
    return ", INCOMPLETE" * (not run.complete) + ", UNTRUSTWORTHY" * bool(run.doubts)
