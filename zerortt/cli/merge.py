"""`zerortt merge`"""

from pathlib import Path
from typing import Annotated

import typer

from zerortt.cli.output import say
from zerortt.cli.params import Db
from zerortt.options.base import WorkOptions
from zerortt.store import merging
from zerortt.store.reader import DEFAULT_DB
from zerortt.units import counted


def merge(sources: Annotated[list[Path], typer.Argument(metavar="DB")], db: Db = DEFAULT_DB) -> None:
    """Copy other databases' runs into --db. Shards become one run; vantage points stay apart, to be compared.

    \b
    Example:
      zerortt merge shard-1.db shard-2.db --db all.db
    """
    runs = merging.merge(sources, db, tuple(WorkOptions.model_fields))
    for run in runs:
        shards = f", {run.shards}" if run.shards else ""
        state = "" if run.complete else ", incomplete"
        say(f"run {run.run}: {run.study}, {counted(run.targets, 'target')}{shards}{state}; stored in {db}")
    if not runs:
        say(f"{db} already has all their runs")
