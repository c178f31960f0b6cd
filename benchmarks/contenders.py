"""The libraries that are timed, and the form in which each gets its input."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.data import Matrix, Workload, dense

SUBJECT = "karush"


@dataclass(frozen=True)
class Contender:
    """A module of scikit-learn-style estimators. `convert` runs before the clock starts."""

    module: str
    params: dict[str, Any] = field(default_factory=dict)
    convert: Callable[[Matrix], Matrix] = lambda X: X
    lacks: tuple[str, ...] = ()

    def build(self, workload: Workload) -> Any:
        estimator = getattr(import_module(self.module), workload.estimator)
        return estimator(**self.params, **workload.params)


def _densify(X: Matrix) -> Matrix:
    """Leave wide text data sparse: dense, it is ten times slower for Intel's library."""
    return dense(X) if X.shape[1] <= 1000 else X


_LARGE_CACHE = {"cache_size": 4000}
_NOT_IN_INTEL = ("OneClassSVM",)

# Peers run in this order. An abandoned peer has no model to predict with, so the fastest
# predictor comes first, where nothing cuts it short.
CONTENDERS = {
    SUBJECT: Contender("karush"),
    "intel-f32": Contender(
        "sklearnex.svm", _LARGE_CACHE, lambda X: _densify(X.astype(np.float32)), _NOT_IN_INTEL
    ),
    "intel-dense": Contender("sklearnex.svm", _LARGE_CACHE, _densify, _NOT_IN_INTEL),
    "intel": Contender("sklearnex.svm", lacks=_NOT_IN_INTEL),
    "sklearn": Contender("sklearn.svm", _LARGE_CACHE),
}
