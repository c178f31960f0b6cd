"""The compile cache, Ctrl-C and forks during a compilation, and `karush warm-up`."""

import ast
import importlib
import inspect
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numba
import numpy as np
import pytest
from forking import in_forked_child
from numba.core import event

import karush
from karush.runtime import compile_cache
from karush.runtime.jit import jit

PACKAGE = Path(karush.__file__).parent


def last(values):
    return values[-1]


def compiles(dtype=np.float64):
    """Whether a new process would have to compile `last`. Either way it must give the answer."""
    compiled = jit(last)
    assert compiled(np.arange(5, dtype=dtype)) == 4
    return bool(compiled.stats.cache_misses)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(compile_cache, "folders", lambda: [tmp_path])
    monkeypatch.setattr(compile_cache, "write_errors", [])
    return tmp_path


DAMAGE = {
    "empty": lambda own, other: b"",
    "cut": lambda own, other: own[: len(own) // 2],
    "one bit": lambda own, other: own[:999] + bytes([own[999] ^ 1]) + own[1000:],
    "another signature's": lambda own, other: other,
    "two writers": lambda own, other: own + other[-9:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_file_costs_one_compilation(folder, damage):
    assert compiles(np.int32)
    (other,) = folder.iterdir()
    assert compiles()
    (own,) = set(folder.iterdir()) - {other}
    own.write_bytes(DAMAGE[damage](own.read_bytes(), other.read_bytes()))
    assert [compiles(), compiles(), compiles(np.int32)] == [True, False, False]


def test_failed_write_costs_only_compilations_but_fails_a_warm_up(folder, monkeypatch):
    from karush.cli import warm_up

    (folder / "file").touch()
    monkeypatch.setattr(compile_cache, "folders", lambda: [folder / "file" / "in the way"])
    assert [compiles(), compiles()] == [True, True]
    monkeypatch.setattr(warm_up, "_read_and_write_text", compiles)
    with pytest.raises(OSError, match="NUMBA_CACHE_DIR"):
        warm_up.warm_up()


def test_cache_is_read_without_being_written(folder, monkeypatch):
    assert compiles()
    for name in ("mkdir", "write_bytes"):
        monkeypatch.setattr(Path, name, lambda *_, **__: pytest.fail("the image is read-only"))
    assert not compiles()


def test_edit_to_an_indirect_import_makes_the_cache_stale(folder, monkeypatch):
    assert compiles()
    text = compile_cache._text
    monkeypatch.setattr(compile_cache, "_text", lambda p: text(p) + "#" * p.endswith("cores.py"))
    monkeypatch.setattr(compile_cache, "_checksum", compile_cache._checksum.__wrapped__)
    assert [compiles(), compiles()] == [True, False]
    assert len(list(folder.iterdir())) == 1


def test_checksum_follows_every_import_of_compiled_code():
    roots = [
        str(source) for source in PACKAGE.rglob("*.py") if b"runtime.jit" in source.read_bytes()
    ]
    assert all(compile_cache._checksum(root) is not None for root in roots)
    for source in {source for root in roots for source in compile_cache._sources(root)}:
        for node in ast.walk(ast.parse(Path(source).read_bytes())):
            if isinstance(node, ast.Import):
                assert not any(name.name.startswith("karush") for name in node.names), source
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, source
                for name in node.names if node.module.startswith("karush") else []:
                    module = importlib.import_module(node.module)
                    home = vars(module).get(name.name)
                    home = home if inspect.ismodule(home) else module
                    assert home.__file__ in compile_cache._imports(source), source


def test_disabled_compiler_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(ValueError, match="NUMBA_DISABLE_JIT"):
        jit(last)(np.ones(1))


def test_a_fit_with_the_compiler_disabled_names_it():
    source = "from karush import SVC; SVC().fit([[0], [1]], [0, 1])"
    disabled = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", source], env=disabled, capture_output=True)
    assert b"Unset NUMBA_DISABLE_JIT" in done.stderr.splitlines()[-1]


class AtStart(event.Listener):
    """Does something inside a compilation, on its thread."""

    def __init__(self, action):
        self.action = action

    def on_start(self, _):
        self.action()

    def on_end(self, _):
        pass


def test_interrupt_is_heard_while_the_compilation_runs_on(folder):
    heard, compiled, order = threading.Event(), jit(last), []

    def interrupt():
        signal.raise_signal(signal.SIGINT)
        order.append(heard.wait(60))

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with event.install_listener("numba:compile", AtStart(interrupt)):
        with pytest.raises(KeyboardInterrupt):
            compiled(np.ones(1))
        heard.set()
    signal.signal(signal.SIGINT, previous)
    assert compiled(np.ones(1)) == 1
    assert order == [True]
    assert sum(compiled.stats.cache_misses.values()) == 1


def test_child_forked_during_a_compilation_can_compile(folder):
    begun = threading.Event()
    with event.install_listener("numba:compile", AtStart(lambda: (begun.set(), time.sleep(0.1)))):
        thread = threading.Thread(target=compiles)
        thread.start()
        begun.wait()
        assert in_forked_child(lambda: compiles(np.int16))
    thread.join()


AFTER_WARM_UP = """
import warnings
from pathlib import Path
import pandas as pd
from problems import ESTIMATORS, blobs, data_for, sparse_data_for, values
from typer.testing import CliRunner
import karush
from karush.cli.main import main
from karush.cli.warm_up import warm_up
from karush.runtime.compile_cache import CompileCache

warm_up()
CompileCache.load_overload = lambda self, signature, _: exit(f"{self._function}{signature}")
warnings.simplefilter("ignore")
for kind in (*ESTIMATORS, karush.LinearSVC, karush.LinearSVR):
    like = karush.SVR if "SVR" in kind.__name__ else karush.SVC
    for X, y in (data_for(like, n=1800, classes=3), sparse_data_for(like, 300, 900, per_row=9)):
        X = X.astype("f4")
        model = kind().fit(X, y)
        model.predict(X), values(model, X[:1]), karush.certify(model, X, y)
X, y = blobs(0, n=150, d=4)
pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_csv("table.csv", index=False)
Path("text").write_text("".join(f"{k} 1:{a} 7:{b}\\n" for k, (a, b, *_) in zip(y, X)))
for command in ("fit table.csv --target y", "predict model.karush table.csv --proba", "fit text"):
    assert CliRunner().invoke(main, command.split()).exit_code == 0, command
"""


def test_nothing_ordinary_is_compiled_after_a_warm_up(tmp_path):
    # The warm-up may read the cache. After it, any function that is not yet loaded is a failure.
    paths = os.pathsep.join([str(Path(__file__).parent), str(PACKAGE.parent)])
    result = subprocess.run(
        [sys.executable, "-c", AFTER_WARM_UP],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
