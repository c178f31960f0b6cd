"""The kernel estimators with one decision function and no classes: regression and one-class."""

from numbers import Real
from typing import ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin
from sklearn.utils._param_validation import Interval

from karush.certificate import Certificate, Status
from karush.estimators.base import (
    FRACTION,
    POSITIVE,
    POSITIVE_OR_INFINITE,
    Constraints,
    Seed,
    cost_of_slack,
    keep_arguments,
)
from karush.estimators.docs import documented
from karush.estimators.kernel import RESTRICTABLE, KernelChoice, KernelEstimator
from karush.estimators.lazy import LazyScoreMixin, lazily
from karush.runtime.arrays import Floats, Given, Indices
from karush.spec import Spec


class KernelRegressor(LazyScoreMixin, RegressorMixin, KernelEstimator):
    """Regression, for any formulation of the tube."""

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelEstimator._parameter_constraints,
        "average_loss": ["boolean"],
    }

    C: float

    def fit(self, X: Given, y: Given, sample_weight: Given = None) -> Self:
        """Fit and certify the model. A weight counts as that many copies of its row."""
        return self._fit(self._training_set(X, y, sample_weight))

    @lazily
    def predict(self, X: Given) -> Floats:
        """The fitted function at each row, accurate in float64."""
        with self._predicting(X) as X:
            return self._current_model().decisions(X)[:, 0]


@documented
class SVR(KernelRegressor):
    """Support vector regression: minimise ½|w|² + C Σ max(0, |y − f(x)| − ε).

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of error outside the tube. With `float("inf")` every row must lie
        inside it, and `fit` raises a ValueError if no such function is found.
    epsilon : float, default=0.1
        Half the width of the tube within which errors cost nothing.
    {kernel_parameters}
    {average_loss}
    {max_vectors}
    {landmark_seed}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from karush import SVR
    >>> SVR(kernel="linear").fit([[0], [1], [2]], [0.0, 1.0, 2.0]).coef_.round(3)
    array([[0.9]])
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelRegressor._parameter_constraints,
        **RESTRICTABLE,
        "C": [POSITIVE_OR_INFINITE],
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: KernelChoice = "rbf",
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
        average_loss: bool = False,
        max_vectors: int | None = None,
        random_state: Seed = None,
        device: str | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _spec(self, weights: Floats) -> Spec:
        C = cost_of_slack(self, weights)
        return self._restricted(Spec("regression", self._kernel(), C, epsilon=float(self.epsilon)))

    def _check_outcome(self, certificate: Certificate) -> None:
        gave_up = certificate.status in (Status.PRECISION_LIMIT, Status.STALLED)
        # The solver's figures mean nothing once its multipliers have run off towards infinity.
        sound = certificate.kkt_violation <= max(self.tol, 1e-3) and 0 <= certificate.primal < 1e25
        if np.isinf(self.C) and gave_up and not sound:
            raise ValueError(
                f"C=inf requires every target to be within epsilon={self.epsilon:g} of the "
                "function, and with this kernel no such function was found in float64. Use a "
                "finite C, a larger epsilon or a more flexible kernel."
            )


@documented
class NuSVR(KernelRegressor):
    """ν-support vector regression, which finds the tube that leaves out a share ν of the rows.

    Parameters
    ----------
    nu : float, default=0.5
        By weight, at most this share of the rows lie outside the tube, and at least this share
        are support vectors.
    C : float, default=1.0
        The cost of a unit of error outside the tube.
    {kernel_parameters}
    {average_loss}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from karush import NuSVR
    >>> model = NuSVR(kernel="linear", C=10).fit([[0], [1], [2], [3]], [1.0, 3.0, 5.0, 7.0])
    >>> model.predict([[4]]).round(3)
    array([9.])
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelRegressor._parameter_constraints,
        "nu": [FRACTION],
        "C": [POSITIVE],
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: KernelChoice = "rbf",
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
        average_loss: bool = False,
        device: str | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _spec(self, weights: Floats) -> Spec:
        return Spec("regression", self._kernel(), cost_of_slack(self, weights), float(self.nu))


@documented
class OneClassSVM(OutlierMixin, KernelEstimator):
    """The one-class SVM, which encloses all but a share ν of the rows.

    Parameters
    ----------
    nu : float, default=0.5
        By weight, at most this share of the training rows are outliers, and at least this share
        are support vectors.
    {kernel_parameters}
    {max_vectors}
    {landmark_seed}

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

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelEstimator._parameter_constraints,
        **RESTRICTABLE,
        "nu": [FRACTION],
    }

    _advice: ClassVar[dict[Status, str]] = {
        **KernelEstimator._advice,
        Status.ZERO_MARGIN: "The model predicts a constant: w = 0 is optimal at nu={nu}, because "
        "the rows surround the origin of this kernel's feature space. Use the RBF kernel. With "
        "max_vectors, raise that or lower gamma.",
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelChoice = "rbf",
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
        max_vectors: int | None = None,
        random_state: Seed = None,
        device: str | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _spec(self, weights: Floats) -> Spec:
        return self._restricted(Spec("one-class", self._kernel(), nu=float(self.nu)))

    def fit(self, X: Given, y: Given = None, sample_weight: Given = None) -> Self:
        """Fit and certify the model. y is ignored. A weight counts as that many copies."""
        return self._fit(self._training_set(X, y, sample_weight))

    def _check_outcome(self, certificate: Certificate) -> None:
        """Even w = 0 is a model here, which the warning describes."""

    @property
    def offset_(self) -> Floats:
        return -self.intercept_

    @lazily
    def decision_function(self, X: Given) -> Floats:
        """The signed distance from the boundary, in the kernel's units: negative for outliers."""
        with self._predicting(X) as X:
            return self._current_model().decisions(X)[:, 0]

    @lazily
    def score_samples(self, X: Given) -> Floats:
        """The decision function without its offset."""
        return self.decision_function(X) + self.offset_

    @lazily
    def predict(self, X: Given) -> Indices:
        """1 for an inlier, which includes a row on the boundary, and -1 for an outlier."""
        with self._predicting(X) as X:
            return 2 * self._current_model().classes(X) - 1
