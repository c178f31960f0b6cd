"""`max_vectors` on generated rows, beside gradient boosting with its defaults."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.report import table

LANDMARKS = 1000
TEST_ROWS = 50_000


def _waves(n: int, seed: int) -> tuple[Any, Any]:
    """18 columns that mix six hidden ones, and a smooth function of those with much noise."""
    fixed, rng = np.random.default_rng(7), np.random.default_rng(seed)
    hidden = rng.normal(size=(n, 6))
    X = hidden @ fixed.normal(scale=0.4, size=(6, 18)) + rng.normal(scale=0.3, size=(n, 18))
    signal = sum(np.cos(hidden @ fixed.normal(scale=0.5, size=6) + 2 * k) for k in range(10))
    return X, signal + rng.normal(scale=1.5, size=n)


def _wave_signs(n: int, seed: int) -> tuple[Any, Any]:
    X, y = _waves(n, seed)
    return X, y > 0


def _chessboard(n: int, seed: int) -> tuple[Any, Any]:
    """Four squares by four, with a tenth of the labels wrong."""
    rng = np.random.default_rng(seed)
    X = 4 * rng.random((n, 2))
    return X, (np.floor(X).sum(axis=1) + (rng.random(n) < 0.1)) % 2 == 0


#: A name, a generator, its rows, and the SVM's parameters.
CASES: list[tuple[str, Callable[[int, int], Any], int, dict[str, float]]] = [
    ("waves, classes", _wave_signs, 100_000, {}),
    ("waves, classes", _wave_signs, 1_000_000, {}),
    ("waves, classes", _wave_signs, 4_000_000, {}),
    ("waves, regression", _waves, 1_000_000, {}),
    ("chessboard", _chessboard, 1_000_000, {"gamma": 4.0}),
]


def _race(generate: Callable[[int, int], Any], n: int, parameters: dict[str, float]) -> list[float]:
    """Seconds and score for karush, then for boosting, and then karush's gap."""
    from sklearn import ensemble

    import karush

    (X, y), test = generate(n, 0), generate(TEST_ROWS, 1)
    classes = y.dtype == bool
    svm = partial(karush.SVC if classes else karush.SVR, **parameters)
    svm(max_vectors=100).fit(X[:10_000], y[:10_000])  # compiles
    boosting = getattr(ensemble, f"HistGradientBoosting{'Classifier' if classes else 'Regressor'}")
    models, figures = (svm(max_vectors=LANDMARKS), boosting(random_state=0)), []
    for model in models:
        start = perf_counter()
        model.fit(X, y)
        figures += [perf_counter() - start, model.score(*test)]
    return [*figures, models[0].certificate_.gap]


def run(_: Namespace) -> list[list[float]]:
    return [_race(*case[1:]) for case in CASES]


def markdown(run: list[list[float]]) -> str:
    rows = [
        [
            name,
            f"{n:,}",
            f"{ours:.3g}",
            f"{score:.4f}",
            f"{peer:.3g}",
            f"{theirs:.4f}",
            f"{gap:.1e}",
        ]
        for (name, _, n, _), (ours, score, peer, theirs, gap) in zip(CASES, run, strict=True)
    ]
    header = ["Data", "Rows", "Fit, s", "Score", "Boosting, s", "Its score", "Gap"]
    return f"### max_vectors={LANDMARKS}\n\n{table(header, rows)}"
