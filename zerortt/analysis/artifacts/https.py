"""The share of requests that use HTTPS, from the HTTP Archive."""

import pandas as pd
from matplotlib.axes import Axes

from zerortt.analysis.artifacts.base import Artifact, Content
from zerortt.analysis.figures import date_axis, line_style
from zerortt.analysis.results import FrameReader
from zerortt.store.formats import printable
from zerortt.store.tables import Run

_MOST_CLIENTS = 4


def _build(reader: FrameReader, run: Run) -> Content:
    frame = reader.frame(run, "https_share", "time", "client", "https_pct")
    data = frame.assign(time=frame["time"].dt.strftime("%Y-%m-%d")).rename(columns={"time": "date"})
    ends = pd.concat([data.groupby("client").head(1), data.groupby([frame["time"].dt.year, "client"]).tail(1)])

    def draw(axes: Axes) -> None:
        for index, (client, rows) in enumerate(list(frame.groupby("client"))[:_MOST_CLIENTS]):
            label, marker = printable(str(client))[:30].lstrip("_").capitalize(), "o" if len(rows) < 10 else ""
            axes.plot(rows["time"], rows["https_pct"], marker=marker, label=label, **line_style(index))
        date_axis(axes)
        axes.set(xlabel="Crawl", ylabel="Requests that use HTTPS (%)", ylim=(0, 100))

    notes = (
        "Of all requests in each crawl of the HTTP Archive, whose export gives no counts and so no interval. The table "
        "has the first crawl and each year's last."
    )
    return Content(ends.drop_duplicates().sort_index(), draw, notes, data)


SHARE = Artifact("sy-fig-5.7", "HTTPS share of requests", ("https_share",), "zerortt import httparchive FILE", _build)
