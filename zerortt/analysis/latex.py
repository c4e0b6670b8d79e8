"""Tables and figures as LaTeX floats that fit a column or the page of a two-column paper.

A table takes one column if it fits there. Otherwise it takes the page's width, where first its headings and then its
text wrap. What is still too wide or too long continues in further floats. Nothing is scaled.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from zerortt.analysis import tabular
from zerortt.analysis.latextext import comment, escaped, paragraph, split_words, typesettable, width_ems, wrapped

PREVIEW = "zerortt-preview.tex"  # The document in a folder of `report --paper`.

# The two-column `article` class has these widths and a height of 550 pt. ACM's, IEEE's and USENIX's pages are larger.
_COLUMN_PT, _PAGE_PT, _HEIGHT_PT = 229, 469, 510
_GAP_PT, _LEADING = 7, 1.2
_MOST_ROWS, _MOST_KEYS = 300, 3
_CELL_CHARS, _CAPTION_CHARS, _WHOLE_WORD_EMS = 160, 800, 14


@dataclass(frozen=True, slots=True)
class _Layout:
    """A table's room and type, and the widths beyond which its headings and cells wrap."""

    width_pt: int
    font_pt: int
    heading_ems: float
    cell_ems: float


# In order of preference.
_LAYOUTS = (
    *(_Layout(_COLUMN_PT, 8, heading, math.inf) for heading in (math.inf, 5, 0)),
    *(_Layout(_PAGE_PT, 8, heading, math.inf) for heading in (math.inf, 5, 0)),
    *(_Layout(_PAGE_PT, 8, 0, cell) for cell in (40, 30, 24, 20, 17, 14)),
    *(_Layout(_PAGE_PT, 7, 0, cell) for cell in (math.inf, 20, 17, 14, 12, 10, 8, 6)),
)


class _Column:
    """A column's texts and their widths."""

    def __init__(self, heading: str, cells: Sequence[str], is_number: bool) -> None:
        self.heading, *self.cells = (typesettable(text, _CELL_CHARS) for text in (heading, *cells))
        self.align = "r" if is_number else "l"
        self._heading_ems, self._cell_ems = _width_range([self.heading]), _width_range(self.cells)

    def ems(self, layout: _Layout) -> float:
        limits = (self._heading_ems, layout.heading_ems), (self._cell_ems, layout.cell_ems)
        return max(min(most, max(least, limit)) for (least, most), limit in limits)


def _width_range(texts: Sequence[str]) -> tuple[float, float]:
    """Return the width that the texts need when wrapped, and when not."""
    word = max((width_ems(word) for text in texts for word in split_words(text)), default=0)
    return min(word, _WHOLE_WORD_EMS), max(map(width_ems, texts), default=0)


def _layout_for(columns: Sequence[_Column]) -> _Layout | None:
    gaps_pt = _GAP_PT * (len(columns) - 1)
    fitting = (each for each in _LAYOUTS if each.font_pt * sum(c.ems(each) for c in columns) + gaps_pt <= each.width_pt)
    return next(fitting, None)


def _side_by_side(columns: list[_Column]) -> Iterator[list[_Column]]:
    """Split the columns into groups that fit the page. Each group repeats the first ones, which name the rows."""
    keys = columns[:1]
    while len(keys) < min(_MOST_KEYS, len(columns)):
        if len(set(zip(*(key.cells for key in keys), strict=True))) == len(keys[0].cells):
            break
        keys = columns[: len(keys) + 1]
    group = keys
    for column in columns[len(keys) :]:
        if not _layout_for([*group, column]):
            yield group
            group = keys
        group = [*group, column]
    yield group


def _row(columns: Sequence[_Column], texts: Sequence[str], layout: _Layout, anchor: str) -> tuple[str, int]:
    """Return a row's LaTeX and its number of lines. `anchor` aligns cells of several lines at the top or the bottom."""
    cells, height = [], 1
    for column, text in zip(columns, texts, strict=True):
        lines = wrapped(text, column.ems(layout))
        cell, height = r"\\".join(map(escaped, lines)), max(height, len(lines))
        stacked = rf"\begin{{tabular}}[{anchor}]{{@{{}}{column.align}@{{}}}}{cell}\end{{tabular}}"
        cells.append(stacked if len(lines) > 1 else cell)
    return " & ".join(cells) + r" \\", height


def _tabulars(columns: Sequence[_Column], layout: _Layout, caption: str) -> Iterator[list[str]]:
    """Yield the table in parts of about equal length, each of which fits on a page with the caption."""
    head, head_lines = _row(columns, [column.heading for column in columns], layout, "b")
    rows = [_row(columns, texts, layout, "t") for texts in zip(*(column.cells for column in columns), strict=True)]
    caption_pt = 12 * math.ceil(10 * width_ems(caption) / layout.width_pt)
    room = max((_HEIGHT_PT - caption_pt) // (_LEADING * layout.font_pt) - head_lines, 1)
    total = sum(height for _, height in rows)
    parts: list[list[str]] = [[]]
    used = 0
    for row, height in rows:
        if used and (used + height > room or used >= total / math.ceil(total / room)):
            parts.append([])
            used = 0
        parts[-1].append(row)
        used += height
    for part in parts:
        yield [
            rf"\fontsize{{{layout.font_pt}}}{{{_LEADING * layout.font_pt:.1f}}}\selectfont"
            rf"\setlength{{\tabcolsep}}{{{_GAP_PT / 2}pt}}",
            rf"\begin{{tabular}}{{@{{}}{''.join(column.align for column in columns)}@{{}}}}",
            *(r"\toprule", head, r"\midrule", *part, r"\bottomrule"),
            r"\end{tabular}",
        ]


def _caption(title: str, remarks: str, label: str) -> str:
    text = paragraph(typesettable(f"{title}. {remarks}", _CAPTION_CHARS))
    return rf"\caption[{{{escaped(title)}}}]{{{text}}}\label{{{label}}}"


def table_floats(table: pd.DataFrame, label: str, title: str, remarks: str, notes: str) -> str:
    """Return a table as one float or more. `remarks` follow the title in the caption, and `notes` become a comment."""
    if len(table) > _MOST_ROWS:
        remarks += f" Only the first {_MOST_ROWS} of the table's {len(table):,} rows are printed."
    rows = tabular.cells(table.head(_MOST_ROWS))
    columns = [
        _Column(tabular.heading(str(name)), [row[at] for row in rows], is_number)
        for at, (name, is_number) in enumerate(zip(table, tabular.numeric(table), strict=True))
    ]
    lines, top = [r"% Needs \usepackage{booktabs}", *comment(notes)], _caption(title, remarks, label)
    for group in _side_by_side(columns):
        layout = _layout_for(group) or _LAYOUTS[-1]
        kind = "table" if layout.width_pt == _COLUMN_PT else "table*"
        for body in _tabulars(group, layout, typesettable(f"Table 10: {title}. {remarks}", _CAPTION_CHARS)):
            lines += [rf"\begin{{{kind}}}[tp]", r"\centering", top, r"\smallskip", *body, rf"\end{{{kind}}}"]
            top = rf"{{\small\tablename~\ref{{{label}}}, continued\par}}"
    return "\n".join(lines) + "\n"


def figure_float(name: str, title: str, remarks: str, notes: str) -> str:
    """Return a float of one column that shows the file `name`.pdf and has the label `fig:name`."""
    lines = [
        r"% Needs \usepackage{graphicx}",
        *comment(notes),
        r"\begin{figure}[tp]",
        r"\centering",
        rf"\includegraphics[width=\columnwidth,height=0.8\textheight,keepaspectratio]{{{name}.pdf}}",
        _caption(title, remarks, f"fig:{name}"),
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")  # A file's name in a comment may be no UTF-8.
