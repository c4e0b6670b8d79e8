"""`report --paper`: figures without footer and published values, and tables, with the LaTeX that includes them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zerortt.analysis import latex, tabular
from zerortt.analysis.artifacts import ARTIFACTS
from zerortt.analysis.artifacts.base import Artifact, Content, sentences
from zerortt.analysis.figures import make_figure, rendered
from zerortt.analysis.origin import MODEL, describe_origin, is_finished, is_internet, shown_round
from zerortt.analysis.overview import OVERVIEW, Overview, ScanSummary, overview_of, write_overview
from zerortt.analysis.published import is_published
from zerortt.analysis.report import artifact_named, build, check_report_options
from zerortt.analysis.results import FrameReader, NoData, ReportOptions, Results
from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run

_log = logging.getLogger(__name__)

_ENDINGS = (".png", ".pdf", ".csv", ".tex", "-figure.tex")
_FOOTER_IN, _TALLEST_IN, _MOST_NAMED = 0.2, 8.5, 4
_SUMMARIES = ("headline.tex", "funnel.tex")
_MODEL = "A model with inputs published by Sy (2019); nothing was measured."  # In a paper, “the study” is the author's.
_PREAMBLE = r"""% Every figure and table of this folder. Compile it twice with pdflatex.
\documentclass[twocolumn]{article}
\usepackage{booktabs,graphicx}
\begin{document}
"""


@dataclass(frozen=True, slots=True)
class _Item:
    """An artifact's content without published values, and the runs that it came from. A model has none."""

    artifact: Artifact
    content: Content
    origin: str
    runs: tuple[Run, ...]


def write_paper(results: Results, folder: Path | None, only: Sequence[str], options: ReportOptions) -> Path:
    """Write the files for a paper, and return a LaTeX document that shows them all."""
    folder = folder or results.db.parent / "report-paper"
    chosen = [name.strip() for text in only for name in text.split(",")] or [OVERVIEW, *ARTIFACTS]
    wanted = {artifact_named(name).id for name in chosen if name != OVERVIEW}
    with StoreReader(results.db) as store:
        check_report_options(store, options)
        reader = FrameReader(store, results.run, options)
        try:
            if (folder / "index.html").exists():
                raise InputError(f"{folder} holds a report, whose files --paper would replace. Choose another --out.")
            names = [name for name in ARTIFACTS if name in wanted]
            items = [item for name in names if (item := _item(reader, ARTIFACTS[name], is_named=bool(only)))]
            shown = [item.runs[0] for item in items if item.runs]
            overview = overview_of(reader, shown) if OVERVIEW in chosen else None
            _write_folder(folder, names, items, overview)
        except OSError as error:
            raise InputError(f"cannot write the report to {folder}: {error.strerror}. Choose another --out.") from error
        _warn(reader, items)
    return folder / latex.PREVIEW


def _item(reader: FrameReader, artifact: Artifact, *, is_named: bool) -> _Item | None:
    try:
        content, runs = build(reader, artifact)
    except NoData as reason:
        if is_named:
            _log.warning("%s has nothing to show: %s. Collect it with %s.", artifact.id, reason, artifact.command)
        return None
    origin = describe_origin(reader, *runs, of_all_rounds=content.of_all_rounds) if runs else _MODEL
    return _Item(artifact, content.for_paper or content, origin, runs)


def _write_folder(folder: Path, names: Sequence[str], items: Sequence[_Item], overview: Overview | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if overview:
        write_overview(overview, folder)
        _write_summaries(overview.scan, folder)
    for name in names:  # An earlier file of an artifact that now has no data would pass for a new one.
        for ending in _ENDINGS:
            (folder / f"{name}{ending}").unlink(missing_ok=True)
    for item in items:
        _write_files(item, folder)
    present = [name for name in ARTIFACTS if (folder / f"{name}-figure.tex").exists()]
    pages = [
        rf"\noindent\texttt{{{name}}}\input{{{name}-figure.tex}}\input{{{name}.tex}}\clearpage" for name in present
    ]
    pages[:0] = [
        rf"\noindent\texttt{{{name}}}\input{{{name}}}\clearpage" for name in _SUMMARIES if (folder / name).exists()
    ]
    latex.write(folder / latex.PREVIEW, _PREAMBLE + "\n".join([*(pages or ["No data."]), r"\end{document}", ""]))


def _write_summaries(scan: ScanSummary | None, folder: Path) -> None:
    """Write a scan's headline shares and its funnel as tables, and delete those of an earlier report."""
    headline, funnel = paths = [folder / name for name in _SUMMARIES]
    for path in paths:
        path.unlink(missing_ok=True)
    if not scan:
        return
    notes = sentences(*scan.warnings)
    steps = latex.table_floats(scan.funnel.frame(), "funnel", "From the list to the verdicts", scan.origin, notes)
    latex.write(funnel, steps)
    if not scan.headline.empty:
        table = scan.headline.drop(columns=["verdict", "unit", "round"]).rename(columns={"label": "shortcut"})
        remarks = sentences(scan.origin, "Shares are of those with a verdict, with 95% intervals (Wilson).")
        latex.write(headline, latex.table_floats(table, "headline", "Who offers a shortcut", remarks, notes))


def _write_files(item: _Item, folder: Path) -> None:
    name, title, content = item.artifact.id, item.artifact.title, item.content
    png, pdf, csv, table_tex, figure_tex = (folder / f"{name}{ending}" for ending in _ENDINGS)
    # A model of published values keeps its footer, or it would pass for the author's measurement.
    footer = sentences("" if item.runs else item.origin, content.not_drawn)
    figure = make_figure(content.draw, footer, content.height - _FOOTER_IN * (not footer), overlay=False)
    remarks = sentences(item.origin, content.caveat)
    for path in (png, pdf):
        path.write_bytes(rendered(figure, path.suffix[1:], f"{title}. {remarks}"))
    tabular.write_csv(content.table if content.data is None else content.data, item.origin if item.runs else MODEL, csv)
    table = content.table[[column for column in content.table if not is_published(str(column))]]
    table_remarks = sentences(remarks, content.not_tabulated)
    latex.write(table_tex, latex.table_floats(table, name, title, table_remarks, content.notes))
    latex.write(figure_tex, latex.figure_float(name, title, sentences(remarks, content.not_drawn), content.notes))


def _is_of_the_internet(reader: FrameReader, run: Run) -> bool:
    if run.lab or run.synthetic or run.study == "browsers" or run.study.startswith("testbed"):
        return False
    return run.study == "atlas" or run.study.startswith("import") or reader.derived(is_internet, run)


def _warn(reader: FrameReader, items: Sequence[_Item]) -> None:
    """Warn of what a figure without its footer no longer says."""
    runs = {run.run: run for item in items for run in item.runs}.values()
    flaws = {
        "lab, private or synthetic data, not the Internet": {r.run for r in runs if not _is_of_the_internet(reader, r)},
        "an incomplete run or round": {
            run.run
            for item in items
            for run in item.runs
            if not is_finished(reader, run, shown_round(reader, run, item.content.of_all_rounds))
        },
        "an untrustworthy run, or one with such rounds": {
            run.run for run in runs if run.doubts or reader.store.untrustworthy_rounds(run.run)
        },
    }
    for flaw, numbers in flaws.items():
        if flawed := [item for item in items if any(run.run in numbers for run in item.runs)]:
            _log.warning("from %s: %s. The pictures do not say so; keep it in your captions.", flaw, _named(flawed))
    if models := [item for item in items if not item.runs]:
        _log.warning("models of published values, which keep their footer: %s.", _named(models))
    if tall := [item for item in items if item.content.height > _TALLEST_IN]:
        _log.warning("taller than a page, so LaTeX shrinks the text: %s.", _named(tall))


def _named(items: Sequence[_Item]) -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(item.artifact.id for item in items[:_MOST_NAMED]) + more
