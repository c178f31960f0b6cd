"""Novelty detection."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from karush.certificate import Certificate, Status
from karush.estimators.base import FRACTION, KernelEstimator, keep_arguments
from karush.estimators.docs import documented
from karush.estimators.lazy import lazily
from karush.runtime.arrays import Floats, Indices
from karush.training.formulations import Formulation, OneClass


@documented
class OneClassSVM(OutlierMixin, KernelEstimator):
    """The one-class SVM, which encloses all but a share ν of the rows.

    Parameters
    ----------
    nu : float, default=0.5
        By weight, at most this share of the training rows are outliers, and at least this share
        are support vectors.
    {kernel_parameters}

    Attributes
    ----------
    {attributes}
    offset_ : ndarray of shape (1,)
        The score below which a row is an outlier: `-intercept_`.

    Examples
    --------
    >>> from karush import OneClassSVM
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2]]).predict([[1], [9]])
    array([ 1, -1])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelEstimator._parameter_constraints,
        "nu": [FRACTION],
    }

    _advice: ClassVar[dict[Status, str]] = {
        **KernelEstimator._advice,
        Status.ZERO_MARGIN: "The model predicts a constant: w = 0 is optimal at nu={nu}, because "
        "the rows surround the origin of this kernel's feature space. Use the RBF kernel.",
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def _formulation(self, weights: Floats) -> Formulation:
        return OneClass(float(self.nu))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit and certify the model. y is ignored. A weight counts as that many copies."""
        return self._fit(self._training_set(X, y, sample_weight))

    def _targets(self, y: Any, n: int) -> tuple[Floats, Any]:
        return np.zeros(n), None

    def _check_outcome(self, certificate: Certificate) -> None:
        """Even w = 0 is a model here, which the warning describes."""

    @property
    def offset_(self) -> Floats:
        return -self.intercept_

    @lazily
    def decision_function(self, X: Any) -> Floats:
        """The signed distance from the boundary, in the kernel's units: negative for outliers."""
        with self._predicting(X) as X:
            return self._model.decisions(X)[:, 0]

    def score_samples(self, X: Any) -> Floats:
        """The decision function without its offset."""
        return self.decision_function(X) + self.offset_

    @lazily
    def predict(self, X: Any) -> Indices:
        """1 for an inlier, which includes a row on the boundary, and -1 for an outlier."""
        with self._predicting(X) as X:
            return 2 * self._model.classes(X) - 1
