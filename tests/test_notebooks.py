"""The notebooks run on what the demo stores."""

import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.data import ROOT
from tests.support.running import zerortt

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    zerortt("lab", "--dir", folder, "--", "sh", ROOT / "docs" / "demo.sh", folder)
    return folder


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_shows_its_figures_and_is_stored_without_output(demo, path, monkeypatch):
    monkeypatch.setenv("ZERORTT_DB", str(demo / "zerortt.db"))
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": demo}}).execute()
    figures = [cell.outputs[-1].data["text/html"] for cell in notebook.cells if "zerortt.exhibit" in cell.source]
    assert figures
    assert sum("data:image/png" not in html for html in figures) == (3 if path.stem == "atlas" else 0)


def test_make_figures_rebuilds_what_the_demo_drew(demo, tmp_path):
    settings = [
        f"DB={demo / 'zerortt.db'}",
        f"OUT={tmp_path}",
        "PREFIXES=datasets/lab-prefixes.txt",
        f"VENV={sys.prefix}",
    ]
    subprocess.run(["make", "-o", "install", "figures", *settings], cwd=ROOT, check=True, capture_output=True)
    rebuilt, drawn = (
        {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        for folder in (tmp_path, demo / "report")
    )
    assert rebuilt == drawn
