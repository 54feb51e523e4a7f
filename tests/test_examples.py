import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(EXAMPLES / name, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_script(run):
    assert "warm -> cold" in run("script.py")


def test_rest_classifier(run):
    assert "three -> nine" in run("rest_classifier.py")


def test_cat_on_a_short_budget(run, tmp_path):
    pytest.importorskip("timm")
    output = run("cat_to_granny_smith.py", "60")
    assert "after 60 queries" in output
    assert (tmp_path / "cat_to_granny_smith.png").exists()


def test_notebook(tmp_path):
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    picture, view, report = (cell.outputs[-1].data for cell in notebook.cells if cell.cell_type == "code")
    assert "image/png" in picture
    assert view["text/html"].count("<img") == 3
    assert "Success" in view["text/html"]
    assert "upper bound" in report["text/html"]


def test_hardening(run, tmp_path):
    pytest.importorskip("torch")
    _, standard, patched, hardened, comparison = run("harden_digits.py").split("--- ")
    assert ["not sane" in report for report in (standard, patched, hardened)] == [False, True, False]
    assert int(comparison.split(" images newly hold")[0].split()[-1]) > 100
    assert (tmp_path / "hardening.png").exists()


def test_surviving_views_in_a_few_steps(run, tmp_path):
    pytest.importorskip("timm")
    assert "Plain: 0% of zooms" in run("surviving_views.py", "3")
    assert len(list(tmp_path.glob("*.png"))) == 5
