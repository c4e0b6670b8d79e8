"""Saying where a figure's data came from."""

import ipaddress
from collections.abc import Sequence

from zerortt.analysis.results import Reading
from zerortt.store.tables import TABLES, Run
from zerortt.units import counted, format_time

MODEL = "A model with the study's own inputs; nothing was measured."


def is_internet(reading: Reading, run: Run) -> bool:
    """Whether the run reached any public address. A lab of the user's own making did not."""
    if run.lab:
        return False
    attempts = TABLES["attempts"]
    addresses = reading.store.distinct(attempts, "address", run.run)
    return any(ipaddress.ip_address(address).is_global for address in addresses)


def origin(reading: Reading, run: Run) -> str:
    named = ", ".join(run.lists[:2]) + (" and others" if len(run.lists) > 2 else "")
    if run.synthetic:
        return f"SYNTHETIC data from a generator, nothing measured; seed {run.seed}; run {run.run}."
    if run.study == "browsers":
        state = "" if run.complete else ", INCOMPLETE"
        return f"Clients tested against lab servers; run {run.run}{state}, {format_time(run.started)[:10]}."
    if run.study.startswith("testbed"):
        methods = ", ".join(reading.store.distinct(TABLES["calibrations"], "method", run.run))
        state = "" if run.complete else ", INCOMPLETE"
        return f"An emulated link ({methods}), not the Internet; run {run.run}{state}, {format_time(run.started)[:10]}."
    if run.study == "atlas" or (run.study == "import atlas" and run.lab):
        what = "A stand-in for RIPE Atlas, not the Internet" if run.lab else "Measured with RIPE Atlas"
        where = (
            f" in {', '.join(countries[:5])}{' and more' * (len(countries) > 5)}"
            if (countries := run.options.get("countries"))
            else ""
        )
        state = "" if run.complete else ", INCOMPLETE"
        return f"{what}; {counted(run.targets, 'probe')}{where}; run {run.run}{state}, {format_time(run.started)[:10]}."
    if run.study.startswith("import"):
        days = dict.fromkeys(
            format_time(time)[:10] for time in (run.recorded_from, run.recorded_until) if time is not None
        )
        what = f"Lab pages, not the Internet, from {named}" if run.lab else f"Imported from {named}"
        return f"{what}; recorded {' to '.join(days) or 'at an unknown time'}; run {run.run}."
    if is_internet(reading, run):
        what = f"Measured on {named}" + (f" (list {run.list_id})" if run.list_id else "")
    else:
        what = "Lab servers, not the Internet" if run.lab else "Lab or private addresses, not the Internet"
    size = f"{counted(run.targets, 'target')}" + (
        f" sampled from {run.listed:,} hosts" if run.options.get("sample") else ""
    )
    size += f" in {run.shards}" if run.shards else ""
    number = reading.round_of(run)
    state = (f", round {number}" if number else "") + ("" if run.complete else ", INCOMPLETE")
    spoilt = [n for n in reading.untrustworthy_rounds(run) if number in (None, n)]
    state += f", {len(spoilt)} UNTRUSTWORTHY round{'s' * (len(spoilt) > 1)}" if spoilt else ""
    return f"{what}; {size}; run {run.run}{state}, {format_time(run.started)[:10]}."


def origin_of_all(reading: Reading, run: Run, others: Sequence[Run]) -> str:
    if len(others) <= 1:
        return " And: ".join(origin(reading, each) for each in (run, *others))
    private = sum(not is_internet(reading, other) for other in others)
    return f"{origin(reading, run)} And {counted(len(others), 'other run')}" + (
        f", {private} not of the Internet." if private else "."
    )
