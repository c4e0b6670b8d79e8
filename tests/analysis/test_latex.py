"""The report's LaTeX, compiled by pdflatex in a two-column document."""

import gzip
import re
import subprocess
from unittest.mock import patch

import pandas as pd
import pytest

import zerortt as api
from tests.support.data import ROOT
from tests.support.isolation import need_program, unavailable
from tests.support.running import lab_of, zerortt
from zerortt.analysis import latex
from zerortt.analysis.figures import STYLE
from zerortt.lab.hosts import LabHost, Server

pytestmark = pytest.mark.slow

# Each would end in an error if LaTeX obeyed it.
ATTACK = r"[1pt]*\errmessage{x}^^5cerrmessage{y} }%$&#_~"
FOREIGN = "Télé Ąþ \u0416\u4e2d\u05d0\U0001f600 \x1b\x7f\u202e"


@pytest.fixture(scope="module", autouse=True)
def pdflatex():
    need_program("pdflatex")
    if subprocess.run([need_program("kpsewhich"), "booktabs.sty"], capture_output=True).returncode:
        unavailable("LaTeX's booktabs is not installed")
    with patch.dict(STYLE, {"savefig.dpi": 30, "pdf.fonttype": 3}):
        yield


def compile_document(path):
    """Compile a document, and fail on anything that does not fit or print."""
    command = [need_program("pdflatex"), "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", path.name]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    log = path.with_suffix(".log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert re.findall(r"(?:Overfull|Float too large|Missing character|multiply.defined).*", log) == []


def compile_folder(folder):
    """Compile every .tex file of a folder."""
    files = [path.name for path in sorted(folder.glob("*.tex")) if path.name != latex.PREVIEW]
    body = "\n".join(rf"Text.\input{{{name}}}\clearpage" for name in files)
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (folder / "all.ltx").write_text(f"{start}\n{body}\n\\end{{document}}\n")
    compile_document(folder / "all.ltx")


@pytest.mark.parametrize("paper", [False, True])
def test_a_report_of_every_study_compiles_and_fits(db, paper):
    db.write_bytes(gzip.decompress((ROOT / "tests/released/format-1/zerortt.db.gz").read_bytes()))
    written = api.report(db, prefixes=ROOT / "datasets/lab-prefixes.txt", paper=paper)
    assert len(list(written.parent.glob("*.csv"))) > 60
    if not paper:
        compile_folder(written.parent)
    else:
        compile_document(written)
        for path in set(written.parent.glob("*.tex")) - {written}:
            assert rf"\input{{{path.name}}}" in written.read_text()
            tables = "".join(re.findall(r"\\toprule.*?\\bottomrule", path.read_text(), re.S))
            assert not re.search("published|Sy 2019|2018:", tables), path.name


def test_hostile_names_from_servers_and_files_stay_text(db, tmp_path):
    hosts = [LabHost("hostile.test", Server.TLS13, server_header=ATTACK, covers=(ATTACK,))]
    listed, prefixes = tmp_path / f"{ATTACK}{FOREIGN}{'W' * 100}.csv", tmp_path / "as^^M\\errmessage{z}.tsv"
    listed.write_text("hostile.test\n")
    prefixes.write_text(f"127.0.0.0\t127.255.255.255\t64496\tZZ\t\u4e2d{ATTACK}\n")
    with lab_of(tmp_path / "lab", hosts) as lab:
        listed.write_text(lab.list_file.read_text())
        zerortt("scan", listed, "--db", db, "--probes", "tls13", lab=lab)
    results = api.load(db)
    rules = tmp_path / "operators.toml"
    rules.write_text(f"[[operator]]\nname = '{ATTACK}'\nasns = [64496]\n")
    files = {"prefixes": prefixes, "operators": rules}
    # No artifact prints these three, so the test gives them a table.
    sent = pd.DataFrame({"name": results.certificates["names"][0], "server": results.tls13["server"][0]})
    sent["operator"] = api.shares("tls13.supported", db=db, by="operator", **files)["group"][0]
    assert sent.iloc[-1].tolist() == [ATTACK, ATTACK, ATTACK]
    for paper in (False, True):
        with patch("zerortt.analysis.origin.is_internet", return_value=True):  # Only then is the list named.
            folder = api.report(db, only="overview,by-provider", **files, paper=paper).parent
        assert r"\textbackslash{}u4e2d{[}1pt]{*}\textbackslash{}" in (folder / "by-provider.tex").read_text()
        latex.write(folder / "sent.tex", latex.table_floats(sent, "sent", "Sent", ATTACK, ATTACK))
        compile_folder(folder)


def test_tables_of_any_shape_and_text_fit_and_keep_their_cells(tmp_path):
    characters = [chr(code) for code in (*range(0x250), 0x2026, 0x2264, 0x2028, 0xDC80, 0xFEFF, 0x1F600)]
    wide = {f"column {n}": [10**6 + 100 * n + row for row in range(70)] for n in range(30)}
    tables = {
        "characters": pd.DataFrame({"one": characters[:299], "many": [char * 90 for char in characters[:299]]}),
        "letters": pd.DataFrame({"many": [char * 70 for char in characters[299:]]}, dtype=object),
        "attacks": pd.DataFrame(
            {ATTACK: [ATTACK, f" {ATTACK}", "*", FOREIGN, "a\n\nb", "W" * 9000], FOREIGN: "W" * 99}
        ),
        "wide": pd.DataFrame({"name": [f"row {row}" for row in range(70)], **wide}),
        "long": pd.DataFrame({"number": range(1000)}),
        "empty": pd.DataFrame({"name": []}),
    }
    for name, table in tables.items():
        remarks = f"{ATTACK} {FOREIGN} {'W' * 2000}" if name == "attacks" else ""
        latex.write(tmp_path / f"{name}.tex", latex.table_floats(table, name, name, remarks, f"{ATTACK}\n{FOREIGN}"))
    compile_folder(tmp_path)
    printed = re.findall(r"1,00\d,\d{3}", (tmp_path / "wide.tex").read_text())
    assert sorted(printed) == sorted(f"{value:,}" for column in wide.values() for value in column)
    assert "first 300 of the table's 1,000 rows" in (tmp_path / "long.tex").read_text()
