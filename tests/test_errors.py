"""Bad input gets a ValueError that names the cause."""

import numpy as np
import pytest
import scipy.sparse as sp
from problems import CLASSIFIERS, ESTIMATORS, blobs
from sklearn.exceptions import NotFittedError

from karush import SVC, SVR

X, y = blobs(0)


def spoiled(array, value):
    array = np.array(array, dtype=float)
    array.flat[3] = value
    return array


BAD_DATA = {
    "nan": (spoiled(X, np.nan), None, "NaN"),
    "inf": (spoiled(X, np.inf), None, "inf"),
    "sparse-nan": (sp.csr_array(spoiled(X, np.nan)), None, "NaN"),
    "no-columns": (X[:, :0], None, "0 feature"),
    "vector": (X[:, 0], None, "2D"),
    "short-weights": (X, np.ones(5), "sample_weight"),
    "nan-weight": (X, spoiled(np.ones(40), np.nan), "sample_weight"),
    "inf-weight": (X, spoiled(np.ones(40), np.inf), "sample_weight"),
    "zero-weights": (X, np.zeros(40), "sample_weight"),
}
BAD_PARAMETERS = [
    ("C", 0), ("C", -1), ("C", np.nan), ("nu", 0), ("nu", 1.5), ("epsilon", -1), ("gamma", -1),
    ("gamma", "big"), ("kernel", "cubic"), ("degree", -1), ("degree", 2.5), ("coef0", np.inf),
    ("tol", 0), ("cache_size", 0), ("max_iter", -2), ("max_time", -1), ("n_jobs", 0),
    ("n_jobs", 1.5), ("class_weight", "even"), ("decision_function_shape", "all"),
]  # fmt: skip


@pytest.mark.parametrize("case", BAD_DATA)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_bad_data(estimator, case):
    rows, weight, cause = BAD_DATA[case]
    with pytest.raises(ValueError, match=cause):
        estimator().fit(rows, y, sample_weight=weight)


@pytest.mark.parametrize(("name", "value"), BAD_PARAMETERS)
def test_bad_parameter(name, value):
    for estimator in [e for e in ESTIMATORS if name in e().get_params()]:
        with pytest.raises(ValueError, match=rf"\b{name}\b"):
            estimator(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("model", "rows", "target", "cause"),
    [
        (SVC(), X[:0], y[:0], "0 sample"),
        (SVC(), X, y[:-1], "samples"),
        (SVC(), X, X[:, 0], "continuous"),
        (SVR(), X, spoiled(y, np.nan), "NaN"),
        (SVC(kernel="precomputed"), X, y, "square"),
        (SVC(kernel=lambda A, B: A), X, y, "(?i)kernel"),
        (SVC(kernel=lambda A, B: spoiled(A @ B.T, np.nan)), X, y, "NaN|finite"),
        (SVC(class_weight={5: 2.0}), X, y, "class"),
    ],
)
def test_bad_problem(model, rows, target, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(rows, target)


@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_one_class_only(estimator):
    with pytest.raises(ValueError, match=r"\bclass"):
        estimator().fit(X, np.zeros(40))
    with pytest.raises(ValueError, match=r"\bclass"):
        estimator().fit(X, y, sample_weight=y)


@pytest.mark.parametrize("column", [-1, 2])
def test_sparse_column_out_of_range(column):
    broken = sp.csr_array(X)
    broken.indices[1] = column
    with pytest.raises(ValueError, match=r"ind(ex|ices)"):
        SVC().fit(broken, y)
    with pytest.raises(ValueError, match=r"ind(ex|ices)"):
        SVC().fit(sp.csr_array(X), y).predict(broken)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_bad_prediction(estimator):
    with pytest.raises(NotFittedError):
        estimator().predict(X)
    model = estimator().fit(X, y)
    for rows, cause in [(X[:, :1], "features"), (spoiled(X, np.nan), "NaN"), (X[0], "2D")]:
        with pytest.raises(ValueError, match=cause):
            model.predict(rows)
