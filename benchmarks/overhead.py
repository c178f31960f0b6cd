"""Calls whose fixed cost is most of their time: tiny fits, and predictions of one row."""

import contextlib
import io
import tempfile
import timeit
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.data import Matrix
from benchmarks.report import table

#: An estimator, its kernel, and the rows, columns and classes of its data.
FITS = [
    ("SVC", "rbf", 30, 10, 2),
    ("SVC", "rbf", 100, 10, 2),
    ("SVC", "rbf", 90, 4, 3),
    ("SVC", "linear", 60, 10, 2),
    ("SVC", "linear", 60, 500, 2),
    ("SVC", "precomputed", 60, 10, 2),
    ("NuSVC", "rbf", 60, 10, 2),
    ("SVR", "rbf", 60, 10, 2),
    ("LinearSVC", None, 60, 10, 2),
]
#: The rows, columns and classes of an `SVC`'s data, and the share of the entries that are not 0.
PREDICTIONS = [
    (3000, 10, 2, 1.0),
    (2000, 780, 2, 1.0),
    (3000, 780, 10, 1.0),
    (3000, 5000, 2, 0.01),
    (2000, 20, 100, 1.0),
    (3000, 20, 1000, 1.0),
]
#: Intel's library takes minutes to fit more classes, and predicts them far later than scikit-learn.
MOST_INTEL_CLASSES = 10
#: The columns of numbers and of categories in a table.
TABLES = [(8, 0), (5, 3), (10, 10)]


def _data(n: int, d: int, n_classes: int, share: float = 1.0) -> tuple[Matrix, np.ndarray]:
    """Gaussian classes that overlap."""
    rng, y = np.random.default_rng(0), np.arange(n) % n_classes
    X = rng.normal(size=(n, d)) + rng.normal(size=(n_classes, d))[y] * 1.5 / d**0.5
    return X if share == 1 else sparse.csr_matrix(X * (rng.random(X.shape) < share)), y


def _milliseconds(action: Callable[[], Any]) -> float:
    """The median of 50 calls, after one that may compile."""
    action()
    return 1000 * float(np.median(timeit.repeat(action, number=1, repeat=50)))


def _fit(name: str, kernel: str | None, *shape: int) -> list[float]:
    X, y = _data(*shape)
    X, options = X @ X.T if kernel == "precomputed" else X, {"kernel": kernel} if kernel else {}
    kinds = (getattr(import_module(module), name) for module in ("karush", "sklearn.svm"))
    return [_milliseconds(lambda kind=kind: kind(**options).fit(X, y)) for kind in kinds]


def _predict(with_intel: bool, n: int, d: int, n_classes: int, share: float) -> list[float]:
    """scikit-learn predicts with karush's own model."""
    X, y = _data(n, d, n_classes, share)
    model = import_module("karush").SVC().fit(X, y)
    calls = [partial(each.predict, X[:1]) for each in (model, model.to_sklearn())]
    for dtype in "df" if with_intel and n_classes <= MOST_INTEL_CLASSES else "":
        peer = import_module("sklearnex.svm").SVC().fit(rows := X.astype(dtype), y)
        calls.append(partial(peer.predict, rows[:1]))
    ours, *peers = map(_milliseconds, calls)
    return [ours, min(peers)]


def _predict_table(n_numbers: int, n_categories: int) -> list[float]:
    import pandas as pd

    import karush
    from karush.cli.main import main

    X, y = _data(2000, n_numbers + n_categories, 2)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    for name in frame.columns[:n_categories]:
        frame[name] = np.array(list("abcd"))[np.digitize(frame[name], [-1, 0, 1])]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        frame.to_csv(source := f"{folder}/table.csv", index=False)
        flags = ["--target", "y", "-C", "1", "--gamma", "0.1", "-o", f"{folder}/model.karush"]
        main(["fit", source, *flags], standalone_mode=False)
        model = karush.load(flags[-1])
    forms = frame[:1].to_dict("records"), frame[:1]
    return [_milliseconds(partial(model.predict, row)) for row in forms]


def run(options: Namespace) -> dict[str, list[list[float]]]:
    with_intel = any(name.startswith("intel") for name in options.contenders)
    return {
        "fits": [_fit(*case) for case in FITS],
        "predictions": [_predict(with_intel, *case) for case in PREDICTIONS],
        "tables": [_predict_table(*case) for case in TABLES],
    }


def _race(header: list[str], cases: list[Any], times: list[list[float]]) -> str:
    rows = [
        [*(str(part or "") for part in case), f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.1f}x"]
        for case, (ours, peer) in zip(cases, times, strict=True)
    ]
    return table([*header, "karush, ms", "Peer, ms", "Speed-up"], rows)


def markdown(run: dict[str, list[list[float]]]) -> str:
    shape = ["Rows", "Columns", "Classes"]
    tables = [
        [*map(str, case), *(f"{time:.2f}" for time in times)]
        for case, times in zip(TABLES, run["tables"], strict=True)
    ]
    parts = (
        "### Tiny fits, beside scikit-learn",
        _race(["Estimator", "Kernel", *shape], FITS, run["fits"]),
        "### Predicting one row, beside the best peer",
        _race([*shape, "Non-zeros"], PREDICTIONS, run["predictions"]),
        "### Predicting one row with a model from `karush fit`",
        table(["Numbers", "Categories", "Dictionary, ms", "Data frame, ms"], tables),
    )
    return "\n\n".join(parts)
