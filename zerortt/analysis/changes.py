"""How many verdicts changed from each round of a run to the next."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import pandas as pd

from zerortt.analysis.differences import Change, Comparison
from zerortt.analysis.sides import finished_rounds, rule_differs
from zerortt.store.reader import StoreReader
from zerortt.store.snapshots import Seen, Verdicts, verdict_name, verdicts_of
from zerortt.store.tables import Run

_MOST_KEPT = 100_000  # targets, up to which a round stays in memory for the next pair


def change_counts(store: StoreReader, run: Run, latest: int | None = None) -> pd.DataFrame:
    """Count what `zerortt diff` prints for each pair of consecutive finished rounds, with a row for each verdict.

    `round` is the later of the two. The counts are of targets, so a host counts in each family. `entered` and `left`
    are the same in all rows of a round. An untrustworthy round is passed over, so that its neighbours are compared, and
    a pair across a change of `--tries` is left out. `latest` limits the count to that many of the last pairs.
    """
    verdicts, rows = verdicts_of(store, run), []
    sides = [side for side in finished_rounds(store, run) if side.record and side.record.trustworthy is not False]
    sides = sides[-latest - 1 :] if latest else sides
    names = [(each.table.name, name) for each in verdicts for name in _names(store, run, each)] if sides[1:] else []
    kept: dict[int, Iterable[Seen]] = {}
    for before, after in pairwise(sides if verdicts else ()):
        if rule_differs(before, after):
            continue
        comparison = Comparison(store, before, after, verdicts)
        earlier = kept.get(before.round) or comparison.read(before)
        kept = {after.round: list(comparison.read(after))} if run.targets <= _MOST_KEPT else {}
        found = comparison.between(earlier, kept.get(after.round) or comparison.read(after))
        counts = Counter((each.table, each.column, each.change) for each in found)
        of_list = comparison.targets[Change.ENTERED], comparison.targets[Change.LEFT]
        for name in names:
            of_verdict = (counts[*name, change] for change in (Change.GAINED, Change.LOST, Change.UNKNOWN))
            rows.append((after.round, *name, *of_verdict, *of_list))
    kinds = {"round": "int64", "table": "string", "column": "string"} | {each.value: "int64" for each in Change}
    return pd.DataFrame(rows, columns=list(kinds)).astype(kinds)


def _names(store: StoreReader, run: Run, verdicts: Verdicts) -> list[str]:
    keys = sorted(store.distinct(verdicts.table, verdicts.row_key, run.run)) if verdicts.row_key else [""]
    return [verdict_name(column, key) for key in keys for column in verdicts.columns]
