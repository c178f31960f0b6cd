"""Without an optional library, what needs it says how to install it."""

import re
import sys
from pathlib import Path

import dask.array
import pytest
from problems import blobs
from typer.testing import CliRunner

import karush
from karush.cli.main import main
from karush.runtime.extras import require

X, y = blobs(0, 40)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    karush.save(fitted := karush.SVC().fit(X, y), "model")
    return fitted


def uninstall(monkeypatch, library):
    for name in [library, *sys.modules]:
        if name.partition(".")[0] == library:
            monkeypatch.setitem(sys.modules, name, None)
        elif name.startswith(("karush.onnx", "karush.plot")):
            monkeypatch.delitem(sys.modules, name)
    for name in "onnx", "plot":
        if name in vars(karush):
            monkeypatch.delattr(karush, name)


def remedy(extra):
    return rf"pip install .*\[{extra}\]"


@pytest.mark.parametrize(
    ("library", "extra", "command"),
    [
        ("matplotlib", "plot", "report model data.csv"),
        ("onnx", "onnx", "export model"),
        ("pyarrow", "parquet", "fit data.parquet --target y"),
        ("pyarrow", "parquet", "predict model data.pq"),
        ("openpyxl", "xlsx", "fit data.xlsx --target y"),
        ("openpyxl", "xlsx", "certify model data.xlsx --target y"),
    ],
)
@pytest.mark.usefixtures("model")
def test_commands(library, extra, command, monkeypatch):
    uninstall(monkeypatch, library)
    result = CliRunner().invoke(main, command.split())
    assert result.exit_code == 2
    assert re.fullmatch(f"ERROR: This needs {library}.*{remedy(extra)}.*\n", result.stderr)
    assert list(Path().iterdir()) == [Path("model")]


@pytest.mark.parametrize("name", karush.plot.__all__)
def test_plots(name, model, monkeypatch):
    uninstall(monkeypatch, "matplotlib")
    with pytest.raises(ImportError, match=remedy("plot")):
        getattr(karush.plot, name)(model, *((X, y) if name in ("boundary", "slackness") else ()))


def test_a_dask_array_without_distributed(monkeypatch):
    uninstall(monkeypatch, "distributed")
    with pytest.raises(ImportError, match=remedy("dask")):
        karush.SVC().fit(dask.array.from_array(X), y)


def test_onnx_is_needed_only_to_export(model, monkeypatch):
    uninstall(monkeypatch, "onnx")
    public = {name: getattr(karush, name) for name in karush.__all__}  # as `import *` does
    with pytest.raises(ImportError, match=remedy("onnx")):
        public["to_onnx"](model)


def test_a_library_that_fails_to_load_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "outdated.py").write_text("from sklearn import Removed")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match=f"fails to load.*Removed.*{remedy('onnx')}"):
        require("outdated", "onnx")
