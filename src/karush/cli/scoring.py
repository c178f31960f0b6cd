"""Scores of predictions, and the baselines that they should beat."""

import warnings

import numpy as np
import scipy.sparse as sp
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB

from karush.runtime.arrays import Floats, Matrix
from karush.tables.cells import Cells, Findings
from karush.tables.encode import ClassColumn, Numeric

#: Values in the dense copy of sparse rows that the baselines need.
_DENSE_VALUES = 2 * 10**7


def actual(target: ClassColumn | Numeric, cells: Cells) -> Floats:
    """Each row's class, or its value in the target's own units, however extreme."""
    read = target.encode if isinstance(target, ClassColumn) else target.numbers
    return read(cells, Findings())


def scores(target: ClassColumn | Numeric, y: Floats, predicted: Floats) -> dict[str, float]:
    """y is as `actual` gives it, and `predicted` as `TableModel.predictions` does."""
    measures = {
        "accuracy": metrics.accuracy_score,
        "balanced accuracy": metrics.balanced_accuracy_score,
    }
    if isinstance(target, Numeric):
        measures = {
            "R²": metrics.r2_score,
            "RMSE": metrics.root_mean_squared_error,
            "MAE": metrics.mean_absolute_error,
        }
    with warnings.catch_warnings(action="ignore"):  # about few rows, or classes that they lack
        return {name: float(measure(y, predicted)) for name, measure in measures.items()}


def baselines(
    target: ClassColumn | Numeric, X: Matrix, y: Floats, X_new: Matrix
) -> dict[str, Floats]:
    """The predictions for new rows of two simple models of X and y."""
    n_new, caveat = X_new.shape[0], ""
    if sp.issparse(X):
        most = min(2000, 1 + _DENSE_VALUES // len(y))
        columns = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]), kind="stable")[:most]
        caveat = f" ({most} commonest features)" if most < X.shape[1] else ""
        X, X_new = X[:, columns].toarray(), X_new[:, columns].toarray()
    if isinstance(target, ClassColumn):
        return {
            f"Gaussian naive Bayes{caveat}": GaussianNB().fit(X, y).predict(X_new),
            "always the commonest class": np.full(n_new, np.bincount(y).argmax()),
        }
    guesses = {
        f"least squares{caveat}": LinearRegression().fit(X, y).predict(X_new),
        "always the mean": np.full(n_new, y.mean()),
    }
    return {name: guess * target.scale + target.centre for name, guess in guesses.items()}
