"""Check users' input, copying as little as possible.

scikit-learn's checks cost more than a small fit, so arrays that are plainly fine skip them.
NaN and infinity in features are found later, by a pass that is made anyway.
"""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from karush.data.device import DeviceMatrix
from karush.estimators.devices import has_device_values, on_host
from karush.estimators.lazy import collected, is_lazy, on_cluster
from karush.runtime import forks
from karush.runtime.arrays import Floats, Given, Indices, Labels, Matrix
from karush.training.tasks import Dataset

ClassWeight: TypeAlias = Mapping[Hashable, float] | str | None


def _plain(array: Given, ndim: int, kinds: str) -> bool:
    is_array = type(array) is np.ndarray
    return is_array and array.ndim == ndim and array.size > 0 and array.dtype.kind in kinds


def _canonical(X: Matrix, distinct: bool = True) -> Matrix:
    """CSR with sound indices, sorted and `distinct` if asked. Compiled code checks no bounds."""
    if X.format in ("csr", "csc", "bsr"):
        # A new matrix on the same arrays: the caller's is left alone, and its flags not trusted.
        X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
        X.check_format()
    X = X.tocsr()
    if distinct and not X.has_canonical_format:
        X = X.astype(np.float64)
        X.sum_duplicates()
    return X


@dataclass(frozen=True, kw_only=True)
class TrainingSet(Dataset):
    """What was given to `fit`, checked."""

    #: X as the user gave it.
    given: Given
    #: For a classifier, the labels whose places are the targets.
    labels: Labels | None


def check_groups(groups: Given, n_rows: int) -> Indices:
    """Each row's group, as a number from 0."""
    with forks.importing:  # slow to import
        import pandas as pd

    frame = pd.DataFrame(groups)
    if len(frame) != n_rows:
        raise ValueError(f"There are {len(frame)} groups for {n_rows} rows. Give one for each row.")
    if missing := frame.isna().any(axis=1).sum():
        raise ValueError(f"{missing} rows have no group. Give each of them a group of its own.")
    numbers = frame.groupby(list(frame), observed=True).ngroup().to_numpy(np.intp)
    if not numbers.any():
        raise ValueError(
            "All the rows are in one group, so none can be held out. Give more groups."
        )
    return numbers


def check_features(estimator: BaseEstimator, X: Given, distinct: bool = True) -> Given:
    """X as an array or a canonical CSR matrix, or as a list if a kernel function is to read it.

    A Dask array stays on its cluster, and a `DeviceMatrix` on its device if that can use it. A
    product with X needs no `distinct` indices, and is quicker than checking for them.
    """
    kernel = getattr(estimator, "kernel", None)
    precomputed = isinstance(kernel, str) and kernel == "precomputed"
    if is_lazy(X):
        if kernel is None or precomputed or callable(kernel):
            raise ValueError(
                "This would collect the whole Dask array in one place. Use a kernel estimator with "
                "a built-in kernel, such as SVC(kernel='linear'), or pass X.compute()."
            )
        return on_cluster(X, partial(check_features, clone(estimator)), estimator.max_time)
    if isinstance(X, DeviceMatrix) and has_device_values(kernel):
        return X
    X = on_host(X)
    if callable(kernel):
        return _anything(X)
    if sp.issparse(X) and precomputed:
        raise TypeError("Sparse precomputed kernels are not supported. Pass X.toarray().")
    if sp.issparse(X) and X.ndim == 2:
        X = _canonical(X, distinct)
        if X.dtype.kind == "f" and min(X.shape) > 0:
            return X
    X = _numbers(X)
    if not _plain(X, 2, "biuf"):
        X = check_array(
            X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            input_name="X",
            estimator=estimator,
        )
    return X


def _numbers(X: Given) -> Given:
    """The values of a pandas frame or series that has only NumPy's numbers, and otherwise X."""
    if not hasattr(X, "iloc"):
        return X
    dtypes = set(X.dtypes.tolist()) if X.ndim == 2 else {X.dtype}
    plain = dtypes and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)
    return X.to_numpy(np.result_type(*dtypes)) if plain else X


def _anything(X: Given) -> Given:
    if sp.issparse(X):
        return _canonical(X)
    if isinstance(X, list | tuple):
        return list(X)
    return X if hasattr(X, "iloc") else np.asarray(X)


def match_columns(estimator: BaseEstimator, X: Given, reset: bool) -> None:
    """Record the number and names of X's columns, or hold X to those recorded."""
    unnamed = (type(X) is np.ndarray or sp.issparse(X)) and X.ndim == 2
    if unnamed and "feature_names_in_" not in vars(estimator):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == getattr(estimator, "n_features_in_", None):
            return
    names = vars(estimator).get("feature_names_in_")
    named = not reset and names is not None and hasattr(X, "iloc") and X.ndim == 2
    if not (named and np.asarray(X.columns).tolist() == names.tolist()):
        validate_data(estimator, X, reset=reset, skip_check_array=True)


def check_new_rows(
    estimator: BaseEstimator,
    given: Given,
    distinct: bool = True,
    fitted: BaseEstimator | None = None,
) -> Given:
    """`check_features`, for rows that must have the columns of the estimator, or of `fitted`."""
    fitted, named = estimator if fitted is None else fitted, hasattr(given, "columns")
    if named:
        match_columns(fitted, given, reset=False)
    X = check_features(estimator, given, distinct)
    if not (named or isinstance(X, list)):
        match_columns(fitted, X, reset=False)
    return X


def _check_length(name: str, values: Given, n: int) -> None:
    if values.shape != (n,):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n} rows, but "
            f"{name} has shape {values.shape}. Give one value for each row."
        )


def _check_y(estimator: BaseEstimator, y: Given, n: int) -> Given:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(
            f"This {name} estimator requires y to be passed, but the target y is None."
        )
    y = _numbers(collected(y))
    if not (_plain(y, 1, "biuU") or (_plain(y, 1, "f") and np.isfinite(y).all())):
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
    _check_length("y", y, n)
    return y


def check_targets(estimator: BaseEstimator, y: Given, n: int) -> Floats:
    y = _check_y(estimator, y, n)
    if y.dtype != np.float64:
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if np.abs(y).max() > 1e100:
        raise ValueError("y has values beyond 1e100, too large to work with. Scale the targets.")
    return y


def check_labels(
    estimator: BaseEstimator, y: Given, n: int, most: int = 10_000
) -> tuple[Labels, Indices]:
    """The sorted classes, and each row's place among them. There may be at `most` so many."""
    y = _check_y(estimator, y, n)
    if not (y.dtype.kind in "biuU" or (y.dtype.kind == "f" and (y == np.rint(y)).all())):
        check_classification_targets(y)
    classes = np.unique(y)
    if len(classes) < 2:
        raise ValueError("The number of classes has to be greater than one; got 1 class.")
    if len(classes) > most:
        raise ValueError(
            f"y has {len(classes):,} different values, and {type(estimator).__name__} takes at "
            f"most {most:,} classes. The target looks like a regression: use SVR or LinearSVR, or "
            "group its values into classes."
        )
    return classes, classes.searchsorted(np.asarray(y))


def check_sample_weights(sample_weight: Given, n: int) -> Floats:
    """A weight of at least zero for each row."""
    if sample_weight is None:
        return np.ones(n)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n, sample_weight)
    weights = collected(sample_weight)
    if not (_plain(weights, 1, "f") and weights.itemsize == 8 and np.isfinite(weights).all()):
        weights = check_array(
            weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
    _check_length("sample_weight", weights, n)
    if not (weights > 0).any():
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. "
            "Give at least one row a positive sample_weight."
        )
    if dropped := np.count_nonzero(weights < 0):
        message = f"{dropped} rows have a negative sample_weight, and are left out of the fit."
        warnings.warn(message, stacklevel=4)
    return np.maximum(weights, 0.0)


def check_class_weights(
    class_weight: ClassWeight, classes: Labels, codes: Indices, weights: Floats
) -> Floats:
    """A weight of at least zero for each class. "balanced" gives each the same total."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        return totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf)
    result = compute_class_weight(class_weight, classes=classes, y=classes)
    if not np.isfinite(result).all():
        raise ValueError(f"class_weight must hold finite numbers; got {class_weight}.")
    if (result < 0).any():
        dropped = classes[result < 0].tolist()
        message = f"Classes {dropped} have a negative class_weight, and are left out of the fit."
        warnings.warn(message, stacklevel=5)
    return np.maximum(result, 0.0)
