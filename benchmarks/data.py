"""The workloads, and their data made ready for fitting."""

import gzip
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler, normalize

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
MOST_PREDICTED_ROWS = 20_000
RANDOM = ("random_dense", "random_sparse")
SCALERS = {
    "standard": StandardScaler,
    "minmax": MinMaxScaler,
    "unit": lambda: FunctionTransformer(lambda X: X / 255),
}

Matrix = np.ndarray | sparse.csr_matrix


@dataclass(frozen=True)
class Workload:
    """One table of workloads.toml."""

    name: str
    suite: str
    data: str
    estimator: str
    params: dict[str, Any] = field(default_factory=dict)
    rows: int | None = None
    scale: str | None = None
    embedding: int | None = None
    positive: list[int] | None = None

    @property
    def linear(self) -> bool:
        return self.estimator.startswith("Linear")


class Data(NamedTuple):
    """Float64 rows to fit, and the rows on which prediction is timed and scored."""

    X: Matrix
    y: np.ndarray
    X_test: Matrix
    y_test: np.ndarray


WORKLOADS = {
    name: Workload(name, suite, **settings)
    for suite, tables in tomllib.loads(
        Path(__file__).with_name("workloads.toml").read_text()
    ).items()
    for name, settings in tables.items()
}


def load(name: str, folder: Path | str, fashion: Path | str = DEBIAN_FASHION) -> Data:
    """Read and prepare the data of the workload `name`."""
    workload = WORKLOADS[name]
    if workload.data in RANDOM:
        X, y = _random(workload.data, workload.rows)
        return Data(X, y, *sample(X, y, MOST_PREDICTED_ROWS))
    paths = locate(workload.data, Path(folder), Path(fashion))
    arrays = _read_fashion(paths) if workload.data == "fashion_mnist" else np.load(paths[0])
    X, y = _rows(arrays, "", workload.rows)
    if "y_test" in arrays:
        X_test, y_test = _rows(arrays, "_test", MOST_PREDICTED_ROWS)
    else:
        X_test, y_test = sample(X, y, MOST_PREDICTED_ROWS)
    if workload.scale:
        scaler = SCALERS[workload.scale]().fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    if workload.embedding:
        X, X_test = (_embedded(part - X.mean(axis=0), workload.embedding) for part in (X, X_test))
    if workload.positive:
        y, y_test = (np.where(np.isin(part, workload.positive), 1, -1) for part in (y, y_test))
    if workload.estimator.endswith("SVR"):
        y, y_test = ((part - y.mean()) / y.std() for part in (y, y_test))
    return Data(X, y, X_test, y_test)


def _embedded(X: np.ndarray, n_columns: int) -> np.ndarray:
    """A stand-in for a neural embedding: one random layer, and rows of unit length."""
    weights = np.random.default_rng(0).normal(size=(X.shape[1], n_columns))
    return normalize(np.maximum(X @ weights, 0))


def locate(data_set: str, folder: Path, fashion: Path) -> list[Path]:
    """Return the files of a data set, or raise FileNotFoundError with the remedy."""
    if data_set in RANDOM:
        return []
    if data_set == "fashion_mnist":
        names = [
            f"{split}-{part}-ubyte.gz"
            for split in ("train", "t10k")
            for part in ("images-idx3", "labels-idx1")
        ]
        paths = [folder / name if (folder / name).is_file() else fashion / name for name in names]
        remedy = f"Put Fashion-MNIST's four idx files in {folder}, or name their folder (--fashion)"
    else:
        paths = [folder / f"{data_set}.npz"]
        remedy = "Check the data folder (--data)"
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(
                f"{path} is missing. {remedy}; benchmarks/README.md says where to get the data."
            )
    return paths


def sample(X: Matrix, y: np.ndarray, count: int | None) -> tuple[Matrix, np.ndarray]:
    """Take `count` rows, always the same ones, shuffled because some sets are sorted by class."""
    if count is None or count >= len(y):
        return X, y
    chosen = np.random.default_rng(0).permutation(len(y))[:count]
    return X[chosen], y[chosen]


def dense(X: Matrix) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X


def _rows(arrays: Any, suffix: str, count: int | None) -> tuple[Matrix, np.ndarray]:
    if "X" in arrays:
        X = np.ascontiguousarray(arrays["X" + suffix])
    else:
        parts = tuple(arrays[key + suffix] for key in ("data", "indices", "indptr"))
        X = sparse.csr_matrix(parts, shape=tuple(arrays["shape" + suffix]))
    X, y = sample(X, arrays["y" + suffix], count)
    return X.astype(np.float64), y.astype(np.float64)


def _random(data_set: str, n: int) -> tuple[Matrix, np.ndarray]:
    """Noisy labels of a linear function: of 100 Gaussian columns, or of n with 50 used in a row."""
    random = np.random.default_rng(0)
    if data_set == "random_dense":
        X = random.standard_normal((n, 100))
    else:
        # One column from each fiftieth, so that they are sorted and distinct.
        columns = random.integers(n // 50, size=(n, 50), dtype=np.int32)
        columns += np.arange(0, n, n // 50, dtype=np.int32)
        parts = random.random(50 * n) / 4, columns.ravel(), np.arange(0, 50 * n + 1, 50)
        X = sparse.csr_matrix(parts, shape=(n, n))
    f = X @ random.standard_normal(X.shape[1])
    return X, np.sign(f + 0.3 * f.std() * random.standard_normal(n))


def _read_fashion(paths: list[Path]) -> dict[str, np.ndarray]:
    X, y, X_test, y_test = (
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8) for path in paths
    )
    # An idx file is one byte a value, after a header of 16 bytes (images) or 8 (labels).
    return {
        "X": X[16:].reshape(-1, 784),
        "y": y[8:],
        "X_test": X_test[16:].reshape(-1, 784),
        "y_test": y_test[8:],
    }
