"""`report --paper`, and what tables and figures say about the rows that they leave out."""

import pandas as pd
import pytest
from PIL import Image

import zerortt as api
from tests.support.databases import store_run
from tests.support.running import zerortt
from zerortt.analysis import paper
from zerortt.analysis.figures import make_figure
from zerortt.analysis.latextext import escaped
from zerortt.scanners.probes.resolver import ResolverTransport
from zerortt.scanners.probes.tls13 import Tls13
from zerortt.store.studytables import Grouped


@pytest.fixture
def drawn(monkeypatch):
    """The figures that --paper draws."""
    figures = []

    def keep(*arguments, **options):
        figures.append(make_figure(*arguments, **options))
        return figures[-1]

    monkeypatch.setattr(paper, "make_figure", keep)
    return figures


def test_a_paper_figure_has_only_the_runs_own_data_and_its_origin_moves_to_the_caption(db, drawn):
    store_run(db, {rank: [Tls13(supported=True)] for rank in range(1, 11)}, lab=True)
    done = zerortt("report", "--db", db, "--paper", "--only", "sy-tab-5.7")
    folder = db.parent / "report-paper"
    assert done.stdout.strip() == str(folder / "zerortt-preview.tex")
    [figure] = drawn
    assert figure.get_supxlabel() == ""
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["Top\n10"]
    assert not any("Sy" in text.get_text() for text in figure.legends[0].get_texts())
    assert "published" not in (folder / "sy-tab-5.7.tex").read_text()
    for name in ("sy-tab-5.7.tex", "sy-tab-5.7-figure.tex"):
        assert "Lab servers, not the Internet" in (folder / name).read_text()
    with Image.open(folder / "sy-tab-5.7.png") as picture:
        assert "Lab servers, not the Internet" in picture.info["Title"]
    assert "not the Internet: sy-tab-5.7" in done.stderr


def test_published_values_leave_no_row_and_no_axis_range(db, drawn):
    sizes = {n: [Grouped(mechanism="tls13-psk", size=2)] for n in (1, 2)}
    store_run(db, sizes, study="sharing", options={"within_pages": False})
    folder = api.report(db, only="sy-fig-4.9", paper=True).parent
    assert drawn[0].axes[0].get_xlim()[1] < 25  # The study's points lie at 1, 25 and beyond.
    assert "published" not in (folder / "sy-fig-4.9.tex").read_text()


def test_the_headline_becomes_a_table(db):
    store_run(db, {rank: [Tls13(supported=rank <= 3)] for rank in range(1, 5)})
    tex = api.report(db, only="overview", paper=True).with_name("headline.tex").read_text()
    assert "& 3 & 1 & 0 & 75.0 &" in tex


def test_a_model_of_published_values_keeps_its_footer(db, drawn, caplog):
    store_run(db, {1: [Tls13()]})
    api.report(db, only="sy-tab-9.2", paper=True)
    assert "nothing was measured" in drawn[0].get_supxlabel()
    assert "models of published values, which keep their footer: sy-tab-9.2" in caplog.text


def test_a_measurement_of_the_internet_brings_a_warning_only_if_it_is_flawed(db, caplog, monkeypatch):
    monkeypatch.setattr(paper, "is_internet", lambda *_: True)
    store_run(db, {1: [Tls13(ticket_hint_s=300)]})
    api.report(db, only="sy-fig-4.7", paper=True)
    assert not caplog.text
    store_run(db, {1: [Tls13(ticket_hint_s=300)]}, doubts=("our disk was full",))
    api.report(db, run=2, only="sy-fig-4.7", paper=True)
    assert "untrustworthy run" in caplog.text


def test_neither_kind_of_report_replaces_the_other_and_both_have_the_same_csv(db):
    store_run(db, {1: [Tls13(supported=True)]})
    plain, for_paper = (api.report(db, only="sy-tab-5.7", paper=kind).parent for kind in (False, True))
    assert (plain / "sy-tab-5.7.csv").read_bytes() == (for_paper / "sy-tab-5.7.csv").read_bytes()
    for folder, kind in ((plain, True), (for_paper, False)):
        before = (folder / "sy-tab-5.7.png").read_bytes()
        with pytest.raises(api.InputError, match="would replace"):
            api.report(db, out=folder, only="sy-tab-5.7", paper=kind)
        assert (folder / "sy-tab-5.7.png").read_bytes() == before


def test_an_artifact_that_lost_its_data_loses_its_files_and_the_others_stay(db, caplog):
    store_run(db, {1: [Tls13(ticket_hint_s=300)]})
    preview = api.report(db, only="sy-fig-4.7,sy-tab-9.1", paper=True)
    store_run(db, {1: [Tls13()]})
    api.report(db, only="sy-fig-4.7", paper=True)
    assert not list(preview.parent.glob("sy-fig-4.7*"))
    assert "sy-fig-4.7 has nothing to show" in caplog.text
    assert ("sy-fig-4.7" in preview.read_text(), "sy-tab-9.1" in preview.read_text()) == (False, True)


def test_a_table_and_a_figure_count_the_rows_that_they_leave_out(db):
    store_run(db, {n: [ResolverTransport(transport="doq", answered=True)] for n in range(1, 211)})
    page = api.report(db, only="resolver-shortcuts")
    tex = page.with_name("resolver-shortcuts.tex").read_text()
    assert len(pd.read_csv(page.with_name("resolver-shortcuts.csv"))) == 210
    assert tex.count(".test & DoQ") == 200
    assert "The table has 200 of the CSV file's 210 rows" in next(x for x in tex.splitlines() if r"\caption" in x)
    assert "The table has 200 of the CSV" in page.read_text()
    assert "first 15 of 210" in " ".join(api.exhibit("resolver-shortcuts", db).figure.get_supxlabel().split())


@pytest.mark.parametrize(
    ("text", "tex"),
    [
        (r"\input{x}%", r"\textbackslash{}input\{x\}\%"),
        ("^^5c", r"\textasciicircum{}\textasciicircum{}5c"),
        ("xn--p1ai", "xn-{}-p1ai"),
        ("Télé", r"T\'{e}l\'{e}"),
        ("\u4e2d\x1b\n", r"\textbackslash{}u4e2d\textbackslash{}x1b\textbackslash{}n"),
    ],
)
def test_text_becomes_latex_that_only_prints_it(text, tex):
    assert escaped(text) == tex
