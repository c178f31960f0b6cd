"""Dask arrays as input. Dask is an optional dependency, and is never imported for anyone else."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from karush.gram.remote import RemoteMatrix
from karush.runtime.arrays import Matrix
from karush.runtime.extras import require
from karush.runtime.workers import Workers

Method = TypeVar("Method", bound=Callable[..., Any])


def is_lazy(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def _rows_of(X: Any) -> Any:
    if not hasattr(X, "rechunk"):
        raise TypeError(
            f"A Dask {type(X).__name__} would have to be collected in one place. Pass a Dask "
            "array, such as X.to_dask_array(lengths=True)."
        )
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(f"X must have two dimensions and a known width; got shape {X.shape}.")
    return X


def _with_known_length(X: Any) -> Any:
    """After a filter, Dask does not know how many rows each chunk has."""
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X


def collected(values: Any) -> Any:
    """Targets, weights or groups in memory: they are one value a row, which the driver can hold."""
    return values.compute() if is_lazy(values) else values


def on_cluster(
    X: Any, check: Callable[[Any], Matrix], max_time: float | None = None
) -> RemoteMatrix:
    """A Dask array as shards on the current client's workers, each passed through `check`.

    `max_time` limits each wait for a cluster that has no workers.
    """
    get_client = require("distributed", "dask").get_client
    X = _rows_of(X)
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


def _call(chunk: Any, estimator: Any, name: str, empty: Any) -> Any:
    return getattr(estimator, name)(chunk) if chunk.shape[0] else empty


def lazily(method: Method) -> Method:
    """Let a method that answers row by row take a Dask array, and give one back."""

    @functools.wraps(method)
    def wrapper(self: Any, X: Any) -> Any:
        if not is_lazy(X):
            return method(self, X)
        delayed = require("dask", "dask").delayed
        X = _rows_of(X).rechunk({1: -1})
        zeros = sp.csr_array if sp.issparse(X._meta) else np.zeros
        sample = method(self, zeros((1, X.shape[1])))[:0]  # it also finds any mistake now
        # Dask runs a task on each of its threads. The model is sent once, and not with each task.
        alone = delayed(copy.copy(self).set_params(n_jobs=1), pure=False, traverse=False)
        columns = tuple((size,) for size in sample.shape[1:])
        return X.map_blocks(
            _call,
            alone,
            method.__name__,
            sample,
            chunks=(X.chunks[0], *columns),
            drop_axis=None if columns else 1,
            meta=sample,
        )

    return cast(Method, wrapper)


class LazyScoreMixin:
    """Put before scikit-learn's mixin, whose `score` cannot take chunks of unknown size."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict(X)` against y for a classifier, and R² for a regressor."""
        X = _with_known_length(_rows_of(X)) if is_lazy(X) else X
        return cast(Any, super()).score(X, collected(y), collected(sample_weight))
