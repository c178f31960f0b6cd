"""Dask arrays as input. Dask is an optional dependency, and is never imported for anyone else."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from karush.gram.remote import RemoteMatrix
from karush.runtime.arrays import Matrix
from karush.runtime.extras import require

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


def on_cluster(X: Any, check: Callable[[Any], Matrix]) -> RemoteMatrix:
    """A Dask array as shards on the current client's workers, each passed through `check`."""
    get_client = require("distributed", "dask").get_client
    X = _rows_of(X)
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "Fitting on a Dask array needs a cluster. Start or connect a dask.distributed.Client "
            "first, or pass X.compute()."
        ) from None
    X = X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X
    if not X.shape[0]:
        raise ValueError(f"Found array with 0 samples (shape={X.shape}). Give at least one row.")
    return RemoteMatrix(X, client, check)


def _call(chunk: Any, estimator: Any, name: str, empty: Any) -> Any:
    return getattr(estimator, name)(chunk) if chunk.shape[0] else empty


def lazily(method: Method) -> Method:
    """Let a method that answers row by row take a Dask array, and give one back."""

    @functools.wraps(method)
    def wrapper(self: Any, X: Any) -> Any:
        if not is_lazy(X):
            return method(self, X)
        from dask import delayed

        X = _rows_of(X).rechunk({1: -1})
        sample = method(self, np.zeros((1, X.shape[1])))[:0]  # it also finds any mistake now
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


def cluster_of_joblib() -> Any:
    """The client of joblib's Dask backend, if that backend is in use."""
    from joblib.parallel import get_active_backend

    return getattr(get_active_backend()[0], "client", None)
