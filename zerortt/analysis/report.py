"""One self-contained page, with each artifact beside it as PNG, PDF, CSV and LaTeX."""

import base64
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd

from zerortt.analysis import tabular
from zerortt.analysis.artifacts import QUESTIONS
from zerortt.analysis.artifacts.base import Artifact, Built, NoData
from zerortt.analysis.figures import save_figure
from zerortt.analysis.origin import origin_of_all
from zerortt.analysis.published import published
from zerortt.analysis.results import Reading, Results
from zerortt.errors import InputError
from zerortt.store.reader import StoreReader
from zerortt.store.tables import Run
from zerortt.units import format_time
from zerortt.version import __version__

_FORMS = ("png", "pdf", "csv", "tex")


@dataclass(frozen=True, slots=True)
class Section:
    """`missing` says why there is nothing `built`."""

    artifact: Artifact
    published: pd.DataFrame
    run: Run | None = None
    origin: str = ""
    built: Built | None = None
    picture: str = ""
    missing: str = ""


def write_report(results: Results, folder: Path | None) -> Path:
    folder = folder or results.db.parent / "report"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with StoreReader(results.db) as store:
            reading = Reading(store, results.run)
            questions = {
                question: [_section(reading, a, folder) for a in found] for question, found in QUESTIONS.items()
            }
        page = folder / "index.html"
        page.write_text(_render(questions), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the report to {folder}: {error.strerror}. Choose another --out.") from error
    return page


def _section(reading: Reading, artifact: Artifact, folder: Path) -> Section:
    stem, printed = folder / artifact.id, published(artifact.id)
    run = next(filter(None, map(reading.run_of, artifact.tables)), None)
    try:
        if run is None:
            raise NoData("no run holds the data")
        built = artifact.build(reading, run)
    except NoData as reason:
        for form in _FORMS:  # An earlier report's file would pass for this one's.
            Path(f"{stem}.{form}").unlink(missing_ok=True)
        return Section(artifact, printed, run, missing=str(reason))
    label = origin_of_all(reading, run, built.other_runs)
    save_figure(built.draw, label, stem)
    tabular.write_csv(built.table if built.data is None else built.data, label, Path(f"{stem}.csv"))
    tabular.write_latex(built.table, f"{artifact.title}. {label}", artifact.id, Path(f"{stem}.tex"))
    picture = base64.b64encode(Path(f"{stem}.png").read_bytes()).decode()
    return Section(artifact, printed, run, label, built, picture)


def _render(questions: dict[str, list[Section]]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    runs = {section.run.run: section.run for found in questions.values() for section in found if section.run}
    return templates.get_template("report.html").render(
        questions=questions,
        runs=[runs[number] for number in sorted(runs)],
        forms=_FORMS,
        tabular=tabular,
        format_time=format_time,
        version=__version__,
    )
