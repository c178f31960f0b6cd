"""The libraries that are timed, and the form in which each gets its input."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.data import Matrix, Workload, dense

SUBJECT = "karush"


@dataclass(frozen=True)
class Contender:
    """A module of scikit-learn-style estimators. `convert` runs before the clock starts."""

    module: str
    params: dict[str, Any] = field(default_factory=dict)
    convert: Callable[[Matrix], Matrix] = lambda X: X
    offers: Callable[[Workload], bool] = lambda workload: True
    #: Whether it is imported from the folder that `--multicore` names.
    multicore: bool = False

    def build(self, workload: Workload) -> Any:
        estimator = getattr(import_module(self.module), workload.estimator)
        params = {} if workload.linear and self.params is _LARGE_CACHE else self.params
        return estimator(**params, **workload.params)


def _densify(X: Matrix) -> Matrix:
    """Leave wide text data sparse: dense, it is ten times slower for Intel's library."""
    return dense(X) if X.shape[1] <= 1000 else X


_LARGE_CACHE = {"cache_size": 4000}


def _in_intel(workload: Workload) -> bool:
    return not workload.linear and workload.estimator != "OneClassSVM"


def _liblinear(dual: bool, multicore: bool) -> Contender:
    """Only squared losses have a primal solver, and no regression has a threaded dual one."""

    def offers(workload: Workload) -> bool:
        classifies = workload.estimator == "LinearSVC"
        if dual:
            return classifies if multicore else workload.linear
        return classifies and workload.params.get("loss") != "hinge"

    params = {"dual": dual, "threaded": multicore}
    return Contender("benchmarks.liblinear_peer", params, sparse.csr_matrix, offers, multicore)


# Peers run in this order. An abandoned peer has no model to predict with, so the fastest
# predictor comes first, where nothing cuts it short.
CONTENDERS = {
    SUBJECT: Contender("karush"),
    "intel-f32": Contender(
        "sklearnex.svm", _LARGE_CACHE, lambda X: _densify(X.astype(np.float32)), _in_intel
    ),
    "intel-dense": Contender("sklearnex.svm", _LARGE_CACHE, _densify, _in_intel),
    "intel": Contender("sklearnex.svm", offers=_in_intel),
    "sklearn": Contender("sklearn.svm", _LARGE_CACHE),
    "multicore-primal": _liblinear(dual=False, multicore=True),
    "multicore-dual": _liblinear(dual=True, multicore=True),
    "liblinear-primal": _liblinear(dual=False, multicore=False),
    "liblinear-dual": _liblinear(dual=True, multicore=False),
}
