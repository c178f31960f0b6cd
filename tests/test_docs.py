"""The manual's examples run in an empty folder, and print what the pages say that they print.

A page's `python` and `sh` blocks run in order. A `text` block straight after one is its output, in
which `...` stands for any text. Each `plt.show()` is the next picture on the page.

Run this file itself, with some pages or none for all, to write their outputs and pictures again.
"""

import contextlib
import doctest
import io
import math
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from unittest import mock

import matplotlib
import pytest
from matplotlib import pyplot
from PIL import Image

import karush

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"^```(?P<language>python|sh)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
# The commands of performance.md are the benchmarks.
WITH_EXAMPLES = [
    page
    for page in PAGES
    if page.name != "performance.md" and EXAMPLE.search(page.read_text("utf-8"))
]


def is_near(shown, printed):
    """Numbers differ between CPUs: a gap by the default `tol`, and others in their last digit."""
    if "e" in shown:
        return abs(float(shown) - float(printed)) <= 1e-3
    digits = len(shown.partition(".")[2])
    near = math.isclose(float(shown), float(printed), rel_tol=1e-3, abs_tol=1.1 / 10**digits)
    return near if digits else shown == printed


def agrees(shown, printed):
    """Whether they have the same words and numbers, however they are spaced."""
    pattern, numbers = "", []
    for token in re.findall(rf"\.\.\.|{NUMBER}|\S", shown):
        if token == "...":
            pattern += ".*?"
        elif re.fullmatch(NUMBER, token):
            pattern += rf"\s*({NUMBER})"
            numbers.append(token)
        else:
            pattern += rf"\s*{re.escape(token)}"
    found = re.fullmatch(pattern, printed.rstrip(), re.DOTALL)
    return bool(found) and all(map(is_near, numbers, found.groups()))


def in_a_process(*command):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    settings = os.environ | {"PATH": path, "COLUMNS": "88"}
    return subprocess.check_output(command, env=settings, encoding="utf-8")


def output_of(example, names):
    if example["language"] == "sh":
        return in_a_process("bash", "-ec", example["code"])
    if "__main__" in example["code"]:  # its workers are processes, which import the script
        Path("example.py").write_text(example["code"], "utf-8")
        return in_a_process(sys.executable, "example.py")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(example["code"], names)
    return printed.getvalue()


def run_page(text, folder):
    """Each example with its output, and the figures that were shown."""
    matplotlib.use("agg")
    names, figures = {}, []

    def show():
        figures.append(pyplot.gcf())
        pyplot.close()

    with contextlib.chdir(folder), mock.patch.object(pyplot, "show", show):
        return [(each, output_of(each, names)) for each in EXAMPLE.finditer(text)], figures


def pictures_of(page):
    """The README's picture is borrowed from another page."""
    paths = re.findall(r"^!\[.*\]\((figures/.*)\)", page.read_text("utf-8"), re.MULTILINE)
    return [page.parent / path for path in paths]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_print_and_draw_what_the_page_shows(page, tmp_path):
    text = page.read_text("utf-8")
    if "import onnxruntime" in text:
        pytest.importorskip("onnxruntime")
    results, figures = run_page(text, tmp_path)
    for example, printed in results:
        assert agrees(example["shown"] or "...", printed), f"{example[0]}\nIt printed:\n{printed}"
    assert len(figures) == len(pictures_of(page))


def test_a_wrong_output_is_noticed():
    shown = "optimal: gap 1.2e-05\n...\n310 rows\n"
    assert agrees(shown, "optimal: gap 3.4e-04\nanything\n310  rows\n")
    assert not agrees(shown, "stalled: gap 1.2e-05\n310 rows\n")
    assert not agrees(shown, "optimal: gap 1.2e-02\n310 rows\n")
    assert not agrees("accuracy 0.97", "accuracy 0.95")
    assert not agrees(shown, "optimal: gap 1.2e-05\n311 rows\n")
    assert not agrees(shown, "optimal: gap 1.2e-05\n310 rows\nand more\n")


@pytest.mark.parametrize("name", karush.__all__)
def test_docstring_examples(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(karush, name), name, globs={}):
        runner.run(example)
    assert not runner.failures


def test_every_public_name_is_in_the_reference():
    listed = (ROOT / "docs" / "reference.rst").read_text("utf-8").split()
    for module, prefix in [(karush, ""), (karush.plot, "plot.")]:
        for name in module.__all__:
            assert getattr(module, name).__doc__, name
            assert prefix + name in listed


def test_every_status_has_advice():
    page = (ROOT / "docs" / "status.md").read_text("utf-8")
    assert [status for status in karush.Status if f"\n| `{status}`" not in page] == []


def rewrite(page):
    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder:
        results, figures = run_page(text, folder)
    for example, printed in reversed(results):
        shown = example["shown"]
        # An output that has been shortened stays so while it is true.
        if shown is not None and not ("..." in shown and agrees(shown, printed)):
            text = text[: example.start("shown")] + printed + text[example.end("shown") :]
    page.write_text(text, "utf-8")
    for figure, path in zip(figures, pictures_of(page), strict=True):
        figure.savefig(path, dpi=90, bbox_inches="tight")
        # With a palette, the file is a third of the size.
        Image.open(path).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(path)


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or WITH_EXAMPLES):
        rewrite(page)
