"""Saying where a figure's data came from."""

import ipaddress
from collections.abc import Sequence
from functools import partial

from zerortt.analysis.results import FrameReader
from zerortt.store.studytables import RoundList
from zerortt.store.tables import TABLES, Run
from zerortt.units import counted, format_time

MODEL = "A model with the study's own inputs; nothing was measured."


def is_internet(reader: FrameReader, run: Run) -> bool:
    """Whether the run reached any public address. A lab of the user's own making did not."""
    if run.lab:
        return False
    attempts = TABLES["attempts"]
    addresses = reader.store.distinct(attempts, "address", run.run)
    return any(ipaddress.ip_address(address).is_global for address in addresses)


def origin(reader: FrameReader, run: Run, *, of_all_rounds: bool = False) -> str:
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
        where = (
            f" in {', '.join(countries[:5])}{' and more' * (len(countries) > 5)}"
            if (countries := run.options.get("countries"))
            else ""
        )
        return f"{what}; {counted(run.targets, 'probe')}{where}; {which}."
    if run.study.startswith("import"):
        days = dict.fromkeys(
            format_time(time)[:10] for time in (run.recorded_from, run.recorded_until) if time is not None
        )
        what = f"Lab pages, not the Internet, from {_named(run)}" if run.lab else f"Imported from {_named(run)}"
        return f"{what}; recorded {' to '.join(days) or 'at an unknown time'}; run {run.run}."
    return _of_study(reader, run, None if of_all_rounds else reader.round_of(run))


def _of_study(reader: FrameReader, run: Run, number: int | None) -> str:
    """Of one round, which has a list and a day of its own, or else of all."""
    lists = [each for each in reader.lists_of(run) if each.round <= (number or each.round)]
    used: Run | RoundList = lists[-1] if lists and number else run
    if is_internet(reader, run):
        what = f"Measured on {_named(used)}" + (f" (list {used.list_id})" if used.list_id else "")
        what += f" and {counted(len(lists) - 1, 'later list')}" if lists and not number else ""
    else:
        what = "Lab servers, not the Internet" if run.lab else "Lab or private addresses, not the Internet"
    size = counted(used.targets, "target") + f" sampled from {used.listed:,} hosts" * bool(run.options.get("sample"))
    size += f" in {run.shards}" if run.shards else ""
    size += " of two families, IPv4 where none is named" * (run.options.get("ip") == "both")
    state = (f", round {number}" if number else "") + _flaws(run)
    spoilt = [n for n in reader.store.untrustworthy_rounds(run.run) if number in (None, n)]
    state += f", {counted(len(spoilt), 'UNTRUSTWORTHY round')}" if spoilt else ""
    [(began,)] = reader.store.fetch("SELECT min(started) FROM rounds WHERE run = ? AND round = ?", run.run, number)
    return f"{what}; {size}; run {run.run}{state}, {format_time(began or run.started)[:10]}."


def _named(of: Run | RoundList) -> str:
    return ", ".join(of.lists[:2]) + (" and others" if len(of.lists) > 2 else "")


def _flaws(run: Run) -> str:
    return ", INCOMPLETE" * (not run.complete) + ", UNTRUSTWORTHY" * bool(run.doubts)


def origin_of_all(reader: FrameReader, run: Run, others: Sequence[Run], *, of_all_rounds: bool = False) -> str:
    describe = partial(origin, reader, of_all_rounds=of_all_rounds)
    if len(others) <= 1:
        return " And: ".join(map(describe, (run, *others)))
    flawed = {
        "not of the Internet": sum(not is_internet(reader, other) for other in others),
        "INCOMPLETE": sum(not other.complete for other in others),
        "UNTRUSTWORTHY": sum(bool(other.doubts) for other in others),
        "with UNTRUSTWORTHY rounds": sum(bool(reader.store.untrustworthy_rounds(other.run)) for other in others),
    }
    flaws = "".join(f", {count} {words}" for words, count in flawed.items() if count)
    return f"{describe(run)} And {counted(len(others), 'other run')}{flaws}."
