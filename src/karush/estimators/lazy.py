"""Dask arrays as input to the estimators, for data that does not fit on one machine.

A fit leaves the rows on the cluster's workers. A prediction returns another Dask array, which is
computed chunk by chunk. Dask is optional, and is imported only once a Dask array is passed.
The same entry points hand the arrays of other libraries to `devices.py`.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from karush.data.device import is_foreign
from karush.estimators.devices import like, on_host, rows_in_place
from karush.gram.remote import RemoteMatrix
from karush.runtime.arrays import Floats, Given, Matrix
from karush.runtime.extras import require
from karush.runtime.workers import Workers

if TYPE_CHECKING:
    from dask.array import Array
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

Method = TypeVar("Method", bound=Callable[..., Floats])


def is_lazy(X: object) -> bool:
    """Whether X is a Dask collection, such as an array or a data frame."""
    return hasattr(type(X), "__dask_graph__")


def _checked(X: Given) -> Array:
    """X itself, if it is a Dask array that can serve as a matrix of rows."""
    if not hasattr(X, "rechunk"):
        raise TypeError(
            f"A Dask {type(X).__name__} would have to be collected in one place. Pass a Dask "
            "array, such as X.to_dask_array(lengths=True)."
        )
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(f"X must have two dimensions and a known width; got shape {X.shape}.")
    return X


def _with_known_length(X: Array) -> Array:
    """After a filter, Dask does not know how many rows each chunk has."""
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X


def collected(values: Given) -> Given:
    """Targets, weights or groups in memory: at one value a row, they fit on one machine."""
    return values.compute() if is_lazy(values) else on_host(values)


def on_cluster(
    X: Given, check: Callable[[Given], Matrix], max_time: float | None = None
) -> RemoteMatrix:
    """A Dask array as shards on the current client's workers, each passed through `check`.

    `max_time` limits each wait for a cluster that has no workers.
    """
    get_client = require("distributed", "dask").get_client
    X = _checked(X)
    try:
        workers = Workers(get_client(), max_time)
    except ValueError:
        raise ValueError(
            "Fitting on a Dask array needs a cluster. Start or connect a dask.distributed.Client "
            "first, or pass X.compute()."
        ) from None
    workers.wait()
    X = _with_known_length(X)
    if not X.shape[0]:
        raise ValueError(f"Found array with 0 samples (shape={X.shape}). Give at least one row.")
    return RemoteMatrix(X, workers, check)


def _on_chunk(chunk: Matrix, estimator: BaseEstimator, name: str, empty: Floats) -> Floats:
    """Call the named method on a chunk. Estimators refuse a chunk with no rows."""
    return getattr(estimator, name)(chunk) if chunk.shape[0] else empty


def lazily(method: Method) -> Method:
    """Let a method that answers row by row take a Dask or a device's array, and give one back."""

    @functools.wraps(method)
    def wrapper(self: BaseEstimator, X: Given) -> Floats | Array:
        if not is_lazy(X):
            return like(X, method(self, rows_in_place(X))) if is_foreign(X) else method(self, X)
        delayed = require("dask", "dask").delayed
        X = _checked(X).rechunk({1: -1})
        zeros = sp.csr_array if sp.issparse(X._meta) else np.zeros
        # Trying one row gives the result's dtype and width, and raises any error now.
        empty = method(self, zeros((1, X.shape[1])))[:0]
        # Dask already runs a task on each core, so each task gets one thread. As a delayed value,
        # the model is sent once, and not with each task.
        model = delayed(copy.copy(self).set_params(n_jobs=1), pure=False, traverse=False)
        columns = tuple((size,) for size in empty.shape[1:])
        return X.map_blocks(
            _on_chunk,
            model,
            method.__name__,
            empty,
            chunks=(X.chunks[0], *columns),
            drop_axis=None if columns else 1,
            meta=empty,
        )

    return cast(Method, wrapper)


class LazyScoreMixin:
    """Put before scikit-learn's mixin, whose `score` cannot take chunks of unknown size."""

    def score(self, X: Given, y: Given, sample_weight: Given = None) -> float:
        """The accuracy of `predict(X)` against y for a classifier, and R² for a regressor."""
        if is_lazy(X):
            X = _with_known_length(_checked(X))
        elif is_foreign(X):  # whose predictions then stay on the host
            X = rows_in_place(X)
        scorer = cast("ClassifierMixin | RegressorMixin", super())
        return scorer.score(X, collected(y), collected(sample_weight))
