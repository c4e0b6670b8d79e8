"""The style of all figures: one column wide, and readable in grey and to the colour-blind."""

import io
import textwrap
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from zerortt.analysis.published import is_published
from zerortt.store.formats import printable
from zerortt.units import format_duration

# Okabe and Ito's palette, each colour with a marker, a dash and a hatch of its own.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 3)))
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "++++")
PUBLISHED = "#555555"

Draw = Callable[[Axes], None]

_MECHANISMS = ("tls13-psk", "tls12-ticket", "tls12-id", "tfo", "quic-token", "quic-psk", "tls13-0rtt", "quic-0rtt")
_TIME_TICKS_S = (1, 10, 60, 600, 3600, 21600, 86400, 604800, 2592000, 31536000)
_FINER_TICKS_S = (2, 5, 30, 120, 300, 1800, 10800, 43200, 259200, 1209600)
STYLE: Any = {
    "font.size": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "legend.fontsize": 6.3,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "savefig.dpi": 250,
    "text.parse_math": False,
}


class _FigureWithoutOverlay(Figure):
    """A figure that leaves out the published values."""


def has_overlay(axes: Axes) -> bool:
    """Whether published values are drawn. If not, they must not shape the legend or an axis either."""
    return not isinstance(axes.figure, _FigureWithoutOverlay)


def make_figure(draw: Draw, footer: str, height: float, *, overlay: bool = True) -> Figure:
    """Draw a figure. The footer, such as its data's origin, is inside the picture, so that no copy loses it."""
    with _styled():
        figure = (Figure if overlay else _FigureWithoutOverlay)(figsize=(3.5, height), layout="constrained")
        axes = figure.add_subplot()
        draw(axes)
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside upper center", ncols=2, columnspacing=1, handlelength=2.2)
        if footer:
            figure.supxlabel(textwrap.fill(printable(footer), 72), fontsize=5.8, color=PUBLISHED)
    return figure


def rendered(figure: Figure, form: str, title: str | None = None) -> bytes:
    """Return the figure as `png` or `pdf`, with `title` in the file's metadata. The same data gives the same bytes."""
    metadata = {"Software" if form == "png" else "CreationDate": None, "Title": title}
    with _styled(), io.BytesIO() as file:
        figure.savefig(file, format=form, metadata=metadata)
        return file.getvalue()


@contextmanager
def _styled() -> Iterator[None]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[(index + index // len(COLOURS)) % len(DASHES)]}


def each_series(frame: pd.DataFrame, column: str, first: int = 0) -> Iterator[tuple[int, str, pd.DataFrame]]:
    """Yield each group's style number, name and rows. A mechanism has the same style in every figure."""
    groups = {str(name): rows for name, rows in frame.groupby(column, sort=False)}
    are_mechanisms = groups.keys() <= set(_MECHANISMS)
    for index, (name, rows) in enumerate(groups.items(), first):
        yield _MECHANISMS.index(name) if are_mechanisms else index, name, rows


def plot_cdf(axes: Axes, curves: pd.DataFrame, x: str, left: float, right: float) -> None:
    """Draw the `cumulative_pct` of each `series` as a step curve across the whole axis."""
    for index, name, curve in each_series(curves, "series"):
        xs = [left, *curve[x].clip(lower=left), max(right, curve[x].max())]
        ys = [0, *curve["cumulative_pct"], curve["cumulative_pct"].iloc[-1]]
        axes.step(xs, ys, where="post", label=name, **line_style(index))
    axes.set(xlim=(left, right), ylim=(-2, 103))


def plot_published(axes: Axes, points: Iterable[tuple[float, float]], label: str, marker: str = "o") -> None:
    if has_overlay(axes):
        xs, ys = zip(*points, strict=True)
        axes.plot(xs, ys, marker, markerfacecolor="white", color=PUBLISHED, label=label, clip_on=False, zorder=4)


def time_axis(axes: Axes, left_s: float, right_s: float, *, vertical: bool = False) -> None:
    """Make an axis logarithmic, and label it with durations such as `10 min`."""
    ticks = [tick for tick in _TIME_TICKS_S if left_s <= tick <= right_s]
    if len(ticks) < 3:
        ticks = [tick for tick in sorted((*_TIME_TICKS_S, *_FINER_TICKS_S)) if left_s <= tick <= right_s]
    ticks = ticks[:: 2 if len(ticks) > 8 else 1]
    (axes.set_yscale if vertical else axes.set_xscale)("log")
    (axes.set_yticks if vertical else axes.set_xticks)(ticks, [format_duration(tick) for tick in ticks])
    axes.minorticks_off()
    (axes.set_ylim if vertical else axes.set_xlim)(left_s, right_s)


def date_axis(axes: Axes) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def plot_boxes(axes: Axes, series: Mapping[str, "pd.Series[float]"], hatched: Collection[str] = ()) -> None:
    """Draw a horizontal box plot of each series, at 0, 1 and so on from the top. Whiskers reach the extremes."""
    for at, (name, values) in enumerate(series.items()):
        low, p25, median, p75, high = values.quantile([0, 0.25, 0.5, 0.75, 1])
        axes.plot([low, high], [at, at], "|-", color="black", linewidth=0.6)
        colour, hatch = (COLOURS[1], HATCHES[1]) if name in hatched else (COLOURS[5], "")
        axes.barh(at, p75 - p25, 0.5, p25, color=colour, edgecolor="black", linewidth=0.4, hatch=hatch, zorder=2)
        axes.plot([median, median], [at - 0.3, at + 0.3], color=COLOURS[4], zorder=3)
    axes.use_sticky_edges = False
    label_rows(axes, series, fontsize=5.8)


def label_rows(axes: Axes, labels: Collection[str], fontsize: float) -> None:
    """Label the rows 0, 1 and so on of a horizontal chart, from the top."""
    axes.set_yticks(range(len(labels)), list(labels), fontsize=fontsize)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)


def bar_chart(
    table: pd.DataFrame,
    category: str,
    series: Mapping[str, str],
    xlabel: str,
    digits: int = 1,
    xlim: tuple[float, float] | None = None,
) -> Draw:
    """Return a chart with a group of bars for each row. `series` maps columns to labels; published values are grey."""

    def draw(axes: Axes) -> None:
        drawn = {column: label for column, label in series.items() if has_overlay(axes) or not is_published(column)}
        if len(drawn) == 1 < len(series):  # The label only told this series from the published one.
            drawn = dict.fromkeys(drawn, "")
        height, values = min(0.8 / len(drawn), 0.55), table[list(drawn)].astype(float)
        for index, (column, label) in enumerate(drawn.items()):
            colour = "#d0d0d0" if is_published(column) else COLOURS[index]
            places = [row + (index + 0.5 - len(drawn) / 2) * height for row in range(len(table))]
            style: dict[str, Any] = {"color": colour, "edgecolor": "black", "linewidth": 0.4, "hatch": HATCHES[index]}
            bars = axes.barh(places, values[column].fillna(0), height, label=label, **style)
            texts = ["" if pd.isna(value) else f"{value:z.{digits}f}" for value in values[column]]
            axes.bar_label(bars, texts, padding=2, fontsize=5.8)
        axes.set_yticks(range(len(table)), list(table[category]))
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
        in_percent = all(column.endswith("_pct") for column in drawn)
        least, largest = values.fillna(0).to_numpy().min(), max(values.fillna(0).to_numpy().max(), 0)
        right = 110 if in_percent and largest <= 100 else 1.15 * (largest or 1)
        axes.set(xlabel=xlabel, xlim=xlim or (least - 0.15 * (right - least) if least < 0 else 0, right))

    return draw
