"""The report: one page, and each artifact as PNG, PDF, CSV and LaTeX or as an object for a notebook."""

import difflib
import gc
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from zerortt.analysis import latex, tabular
from zerortt.analysis.artifacts import ARTIFACTS
from zerortt.analysis.artifacts.base import Artifact, Content, sentences
from zerortt.analysis.exhibit import Exhibit
from zerortt.analysis.figures import make_figure, rendered
from zerortt.analysis.hostsearch import write_host_search
from zerortt.analysis.origin import MODEL, describe_origin
from zerortt.analysis.overview import OVERVIEW, Overview, overview_of, write_overview
from zerortt.analysis.published import published
from zerortt.analysis.reportpage import FORMS, page_of
from zerortt.analysis.results import FrameReader, NoData, ReportOptions, Results
from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run

# In these the published shares would take more room than the user's, so the page leaves them to the files.
_SHARES_OF_2019 = ("sy-tab-3.1", "sy-fig-4.5", "sy-tab-5.7", "sy-tab-6.2")


def artifact_named(name: str) -> Artifact:
    if name not in ARTIFACTS:
        same_number = [known for known in ARTIFACTS if known.rpartition("-")[2] == name.rpartition("-")[2]]
        nearest = ", ".join(dict.fromkeys([*same_number, *difflib.get_close_matches(name, ARTIFACTS, n=2, cutoff=0)]))
        raise InputError(f"there is no artifact {name!r}: the nearest are {nearest}")
    return ARTIFACTS[name]


def exhibit_of(reader: FrameReader, artifact: Artifact) -> tuple[Exhibit, tuple[Run, ...]]:
    """Build an artifact, and return it with the runs that its data came from."""
    theirs = published(artifact.id)
    try:
        content, runs = build(reader, artifact)
    except NoData as reason:
        notes, empty = f"Nothing to show: {reason}. Collect it with {artifact.command}.", pd.DataFrame()
        return Exhibit(artifact.id, artifact.title, "", notes, None, empty, empty, theirs), ()
    label = describe_origin(reader, *runs, of_all_rounds=content.of_all_rounds) if runs else MODEL
    draw = partial(make_figure, content.draw, sentences(label, content.not_drawn), content.height)
    plain = partial(draw, overlay=False) if artifact.id in _SHARES_OF_2019 else None
    data = content.table if content.data is None else content.data
    notes = sentences(content.notes, content.not_drawn, content.not_tabulated)
    caveats = sentences(content.caveat, content.not_tabulated)
    return Exhibit(artifact.id, artifact.title, label, notes, draw(), content.table, data, theirs, caveats, plain), runs


def build(reader: FrameReader, artifact: Artifact) -> tuple[Content, tuple[Run, ...]]:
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


def write_report(results: Results, folder: Path | None, only: Sequence[str], options: ReportOptions) -> Path:
    """Write the report and return its page. With `only`, the files of other artifacts stay as they are."""
    folder = folder or results.db.parent / "report"
    names = [name.strip() for text in only for name in text.split(",")] or [OVERVIEW, *ARTIFACTS]
    wanted = {artifact_named(name).id for name in names if name != OVERVIEW}
    with StoreReader(results.db) as store:
        check_report_options(store, options)
        reader = FrameReader(store, results.run, options)
        built = [exhibit_of(reader, artifact) for artifact in ARTIFACTS.values() if artifact.id in wanted]
        overview = overview_of(reader, [used[0] for _, used in built if used]) if OVERVIEW in names else None
        exhibits = {exhibit.id: exhibit for exhibit, _ in built}
        _write_folder(store, exhibits, overview, [run for _, used in built for run in used], folder)
    return folder / "index.html"


def _write_folder(
    store: StoreReader, exhibits: Mapping[str, Exhibit], overview: Overview | None, runs: Sequence[Run], folder: Path
) -> None:
    gc.freeze()  # Embedding a font sets off full collections, which would each scan every figure and module.
    try:
        if (folder / latex.PREVIEW).exists():
            raise InputError(
                f"{folder} holds the files of --paper, which a report would replace. Choose another --out."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for exhibit in exhibits.values():
            _write_files(exhibit, folder)
        if overview:
            write_overview(overview, folder)
        (folder / "index.html").write_text(page_of(exhibits, overview, runs), encoding="utf-8")
        if overview:  # This can take minutes, during which the page can be read.
            write_host_search(store, overview.searched, folder)
    except OSError as error:
        raise InputError(f"cannot write the report to {folder}: {error.strerror}. Choose another --out.") from error
    finally:
        gc.unfreeze()


def check_report_options(store: StoreReader, options: ReportOptions) -> None:
    for flag, paths in (("--prefixes", options.prefixes), ("--operators", options.operators)):
        if missing := next((path for path in paths if not path.exists()), None):
            raise InputError(f"{flag} {missing}: there is no such file")
    if options.compare and len({store.run_named(choice).run for choice in options.compare}) != 2:
        raise InputError("--compare takes two different runs")


def _write_files(exhibit: Exhibit, folder: Path) -> None:
    png, pdf, csv, tex = paths = [folder / f"{exhibit.id}.{form}" for form in FORMS]
    if not exhibit.figure:
        for path in paths:  # An earlier report's file would pass for this one's.
            path.unlink(missing_ok=True)
        return
    png.write_bytes(exhibit._png)
    pdf.write_bytes(rendered(exhibit.figure, "pdf"))
    tabular.write_csv(exhibit.data, exhibit.origin, csv)
    remarks = sentences(exhibit.origin, exhibit.caveats)
    latex.write(tex, latex.table_floats(exhibit.table, exhibit.id, exhibit.title, remarks, exhibit.notes))
