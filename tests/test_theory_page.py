"""The theory page's code runs, and draws the figures that it shows. Run this file to keep them."""

import contextlib
import re
from pathlib import Path

import matplotlib

PAGE = Path(__file__).resolve().parents[1] / "docs" / "theory.md"


def run_page(folder):
    matplotlib.use("agg")
    (folder / "figures").mkdir(exist_ok=True)
    script = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    with contextlib.chdir(folder):
        exec(compile(script, PAGE.name, "exec"), {})


def test_page_runs_and_draws_its_figures(tmp_path):
    run_page(tmp_path)
    shown = set(re.findall(r"\(figures/(.*?)\)", PAGE.read_text("utf-8")))
    assert shown == {path.name for path in (tmp_path / "figures").iterdir()}
    assert all((PAGE.parent / "figures" / name).exists() for name in shown)


if __name__ == "__main__":
    run_page(PAGE.parent)
