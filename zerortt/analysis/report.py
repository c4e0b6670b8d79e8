"""One self-contained page, with each artifact beside it as PNG, PDF, CSV and LaTeX."""

from collections.abc import Sequence
from pathlib import Path

from zerortt.analysis import tabular
from zerortt.analysis.artifacts import ARTIFACTS, QUESTIONS
from zerortt.analysis.exhibit import Exhibit, artifact_named, exhibit_of, templates
from zerortt.analysis.figures import rendered
from zerortt.analysis.results import FrameReader, ReportOptions, Results
from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run
from zerortt.version import __version__

_FORMS = ("png", "pdf", "csv", "tex")


def write_report(results: Results, folder: Path | None, only: Sequence[str], options: ReportOptions) -> Path:
    """Write the report and return its page. With `only`, the files of other artifacts stay as they are."""
    folder = folder or results.db.parent / "report"
    wanted = {artifact_named(name.strip()).id for text in only for name in text.split(",")} or set(ARTIFACTS)
    exhibits: dict[str, Exhibit] = {}
    runs: dict[int, Run] = {}
    with StoreReader(results.db) as store:
        check_report_options(store, options)
        reader = FrameReader(store, results.run, options)
        for name in (name for name in ARTIFACTS if name in wanted):
            exhibits[name], used = exhibit_of(reader, ARTIFACTS[name])
            runs |= {run.run: run for run in used}
    answers = {question: [exhibits[a.id] for a in found if a.id in wanted] for question, found in QUESTIONS.items()}
    questions = {question: found for question, found in answers.items() if found}
    template, in_order = templates().get_template("report.html"), [runs[number] for number in sorted(runs)]
    page = template.render(questions=questions, runs=in_order, forms=_FORMS, version=__version__)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for exhibit in exhibits.values():
            _write_files(exhibit, folder)
        (folder / "index.html").write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the report to {folder}: {error.strerror}. Choose another --out.") from error
    return folder / "index.html"


def check_report_options(store: StoreReader, options: ReportOptions) -> None:
    if missing := next((path for path in options.prefixes if not path.exists()), None):
        raise InputError(f"--prefixes {missing}: there is no such file")
    if options.compare and len({store.run_named(choice).run for choice in options.compare}) != 2:
        raise InputError("--compare takes two different runs")


def _write_files(exhibit: Exhibit, folder: Path) -> None:
    png, pdf, csv, tex = paths = [folder / f"{exhibit.id}.{form}" for form in _FORMS]
    if not exhibit.figure:
        for path in paths:  # An earlier report's file would pass for this one's.
            path.unlink(missing_ok=True)
        return
    png.write_bytes(exhibit._png)
    pdf.write_bytes(rendered(exhibit.figure, "pdf"))
    tabular.write_csv(exhibit.data, exhibit.origin, csv)
    tabular.write_latex(exhibit.table, f"{exhibit.title}. {exhibit.origin}", exhibit.id, tex)
