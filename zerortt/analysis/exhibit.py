"""Building one artifact, for the report's page or for a notebook."""

import base64
import difflib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from zerortt.analysis import tabular
from zerortt.analysis.artifacts import ARTIFACTS
from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.figures import make_figure, rendered
from zerortt.analysis.origin import MODEL, describe_origin
from zerortt.analysis.published import published
from zerortt.analysis.results import FrameReader, NoData
from zerortt.errors import InputError
from zerortt.store.tables import Run
from zerortt.units import format_time


@dataclass(frozen=True, eq=False, repr=False)
class Exhibit:
    """A figure or table of the report. `table` is its summary, and `data` the numbers behind `figure`.

    Without data the figure is None, the frames are empty, and `notes` say how to collect it.
    """

    id: str
    title: str
    origin: str
    notes: str
    figure: Figure | None
    table: pd.DataFrame
    data: pd.DataFrame
    published: pd.DataFrame

    @cached_property
    def _png(self) -> bytes:
        return rendered(self.figure, "png") if self.figure else b""

    def _repr_html_(self) -> str:
        picture = base64.b64encode(self._png).decode()
        return templates().get_template("exhibit.html").render(exhibit=self, picture=picture)

    def __repr__(self) -> str:
        return f"<{self.id}: {self.title}. {self.origin or self.notes}>"


@cache
def templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.globals.update(tabular=tabular, format_time=format_time)
    return environment


def artifact_named(name: str) -> Artifact:
    if name not in ARTIFACTS:
        same_number = [known for known in ARTIFACTS if known.rpartition("-")[2] == name.rpartition("-")[2]]
        nearest = ", ".join(dict.fromkeys([*same_number, *difflib.get_close_matches(name, ARTIFACTS, n=2, cutoff=0)]))
        raise InputError(f"there is no artifact {name!r}: the nearest are {nearest}")
    return ARTIFACTS[name]


def exhibit_of(reader: FrameReader, artifact: Artifact) -> tuple[Exhibit, tuple[Run, ...]]:
    """Build an artifact, and return it with the runs that its data came from."""
    try:
        content, runs = _build(reader, artifact)
    except NoData as reason:
        notes, empty = f"Nothing to show: {reason}. Collect it with {artifact.command}.", pd.DataFrame()
        return Exhibit(artifact.id, artifact.title, "", notes, None, empty, empty, published(artifact.id)), ()
    label = describe_origin(reader, *runs, of_all_rounds=content.of_all_rounds) if runs else MODEL
    figure, data = (
        make_figure(content.draw, label, content.height),
        content.table if content.data is None else content.data,
    )
    theirs = published(artifact.id)
    return Exhibit(artifact.id, artifact.title, label, content.notes, figure, content.table, data, theirs), runs


def _build(reader: FrameReader, artifact: Artifact) -> tuple[Content, tuple[Run, ...]]:
    reason = NoData("no run holds the data")
    for run in filter(None, map(reader.run_of, artifact.tables)):
        try:
            if artifact.build:
                content = artifact.build(reader, run)
                return content, content.other_runs if content.from_others_alone else (run, *content.other_runs)
        except NoData as lack:
            reason = lack
    if not artifact.model:
        raise reason
    return artifact.model(), ()
