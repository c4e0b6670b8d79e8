"""A finished figure or table, as a notebook and the report's page show it."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from zerortt.analysis import tabular
from zerortt.analysis.figures import rendered
from zerortt.units import counted, format_time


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
    caveats: str = ""  # what follows the origin in the table's caption
    without_overlay: Callable[[], Figure] | None = None  # draws the figure for the page, if that is another

    @cached_property
    def _png(self) -> bytes:
        return rendered(self.figure, "png") if self.figure else b""

    @property
    def _picture(self) -> str:
        """The figure as the report's page embeds it."""
        return base64.b64encode(rendered(self.without_overlay(), "png") if self.without_overlay else self._png).decode()

    def _repr_html_(self) -> str:
        picture = base64.b64encode(self._png).decode()
        return templates().get_template("exhibit.html").render(exhibit=self, picture=picture)

    def __repr__(self) -> str:
        return f"<{self.id}: {self.title}. {self.origin or self.notes}>"


@cache
def templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.globals.update(tabular=tabular, format_time=format_time, counted=counted)
    return environment
