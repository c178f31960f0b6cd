"""Kernel regressors."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import Interval

from karush.certificate import Certificate, Status, converged
from karush.estimators.base import (
    FRACTION,
    POSITIVE,
    POSITIVE_OR_INFINITE,
    KernelEstimator,
    keep_arguments,
    price_of_slack,
)
from karush.estimators.docs import documented
from karush.estimators.lazy import LazyScoreMixin, lazily
from karush.estimators.validation import TrainingSet, check_targets
from karush.runtime.arrays import Floats
from karush.training.fitting import Fitting
from karush.training.formulations import EpsilonTube, Formulation, NuTube
from karush.training.machines import Machines

_BEYOND_REACH = Status.PRECISION_LIMIT, Status.STALLED


class KernelRegressor(LazyScoreMixin, RegressorMixin, KernelEstimator):
    """Regression, for any formulation of the tube."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelEstimator._parameter_constraints,
        "average_loss": ["boolean"],
    }

    C: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit and certify the model. A weight counts as that many copies of its row."""
        return self._fit(self._training_set(X, y, sample_weight))

    def _targets(self, y: Any, n: int) -> tuple[Floats, Any]:
        return check_targets(self, y, n), None

    @lazily
    def predict(self, X: Any) -> Floats:
        """The fitted function at each row, accurate in float64."""
        with self._predicting(X) as X:
            return self._model.decisions(X)[:, 0]


@documented
class SVR(KernelRegressor):
    """Support vector regression: minimise ½|w|² + C Σ max(0, |y − f(x)| − ε).

    Parameters
    ----------
    C : float, default=1.0
        The price of a unit of error outside the tube. With `float("inf")` every row must lie
        inside it, and `fit` raises a ValueError if no such function is found.
    epsilon : float, default=0.1
        Half the width of the tube within which errors cost nothing.
    {kernel_parameters}
    {average_loss}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from karush import SVR
    >>> SVR(kernel="linear").fit([[0], [1], [2]], [0.0, 1.0, 2.0]).coef_.round(3)
    array([[0.9]])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelRegressor._parameter_constraints,
        "C": [POSITIVE_OR_INFINITE],
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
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
        average_loss: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def _formulation(self, weights: Floats) -> Formulation:
        return EpsilonTube(price_of_slack(self, weights), float(self.epsilon))

    def _check_outcome(self, certificate: Certificate) -> None:
        gave_up = certificate.status in _BEYOND_REACH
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
        The price of a unit of error outside the tube.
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

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelRegressor._parameter_constraints,
        "nu": [FRACTION],
        "C": [POSITIVE],
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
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
        average_loss: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def _formulation(self, weights: Floats) -> Formulation:
        return NuTube(price_of_slack(self, weights), float(self.nu))

    def _solve(self, fitting: Fitting, data: TrainingSet) -> Machines:
        machine = fitting.run()
        if Certificate.of(machine.figures[0], True).status in _BEYOND_REACH:
            # If the tube closes, a row's two variables overlap and their difference has few
            # digits. The optimum is then also that of ε = 0, where they do not.
            price = price_of_slack(self, data.weights)
            closed = replace(fitting.trainer, formulation=EpsilonTube(price, 0.0), footing=None)
            other = Fitting(closed, fitting.tasks).run()
            affordable = np.abs(other.beta.joined).sum() <= price * self.nu * data.weights.sum()
            better = not 0 < machine.figures["primal"][0] < other.figures["primal"][0]
            if affordable and (better or converged(other.figures)[0]):
                other.settled[:] = False  # it is yet to be judged as a solution of this problem
                return other
        return machine
