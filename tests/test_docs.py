"""The Python in the docs runs. Run this file itself to draw the theory page's figures again."""

import contextlib
import doctest
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from matplotlib import pyplot
from problems import blobs
from typer.testing import CliRunner

import karush
from karush.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
THEORY = ROOT / "docs" / "theory.md"


def script_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def run_page(page, folder):
    matplotlib.use("agg")
    (folder / "figures").mkdir(exist_ok=True)
    with contextlib.chdir(folder):
        exec(compile(script_of(page), page.name, "exec"), {})
    pyplot.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda p: p.name)
def test_page_runs_and_draws_its_figures(page, tmp_path):
    if page.name == "cli.md":  # it goes on from `karush fit`
        X, y = blobs(0, n=80)
        table, model = tmp_path / "new.csv", tmp_path / "model.karush"
        pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": y}).to_csv(table, index=False)
        CliRunner().invoke(main, ["fit", str(table), "--target", "kind", "-o", str(model)])
    if "import onnxruntime" in script_of(page):
        pytest.importorskip("onnxruntime")
    if page.name == "scaling.md":  # its workers are processes, which import the script
        (tmp_path / "page.py").write_text(script_of(page), "utf-8")
        subprocess.run([sys.executable, tmp_path / "page.py"], check=True)
    else:
        run_page(page, tmp_path)
    if page == THEORY:
        shown = set(re.findall(r"\(figures/(.*?)\)", page.read_text("utf-8")))
        assert shown == {path.name for path in (tmp_path / "figures").iterdir()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[^):]*\)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("name", karush.__all__)
def test_docstring_examples(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(karush, name), name, globs={}):
        runner.run(example)
    assert not runner.failures


def test_every_public_name_is_documented():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    for module, prefix in [(karush, ""), (karush.plot, "plot.")]:
        for name in module.__all__:
            assert getattr(module, name).__doc__, name
            assert re.search(rf"`{prefix}{name}[`(]", reference), name


if __name__ == "__main__":
    run_page(THEORY, THEORY.parent)
