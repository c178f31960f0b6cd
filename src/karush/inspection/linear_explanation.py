"""The report that `explain` gives on a `LinearSVC` or `LinearSVR`.

It differs from a kernel SVM's in that w is stored and need not equal Aᵀβ, the loss may be squared,
and the intercept is usually penalised.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.inspection.display import Table
from karush.inspection.explanation import Explanation, Multipliers, one_row
from karush.inspection.linear_reading import LinearPart
from karush.runtime.arrays import Floats, Given
from karush.runtime.caching import cached_property


class LinearExplanation(Explanation):
    """An `Explanation` of a linear estimator's function.

    With a squared loss α has no bound, `lambda` is 0, and `lambda_residual` is
    C·weight·(ξ − α / (2·C·weight))², which is 0 at the optimum. For Crammer and Singer's loss, a
    row's `decision` and `margin` are its own class's lead over the next, and α is its own class's
    multiplier.
    """

    def __init__(self, part: LinearPart) -> None:
        function, audit = part.function, part.function.audit
        self._function: Any = function
        self._task, self._prepare = audit.data.task, part.prepare
        self._hard, self._tol, self._scale, self._total = False, audit.tol**0.5, 1.0, 0.0
        self.certificate, self.classes = part.certificate, function.classes
        self.kind = "regression" if self._task.class_weights is None else "classification"
        self.bias: Any = audit.model.intercepts if function.joint else function.intercept
        self._weights = np.asarray(audit.model.weights)[function.functions]

    @cached_property
    def _variables(self) -> Multipliers:
        function = self._function
        y, C = function.task.targets, function.task.weights
        sign = np.array([[1.0], [-1.0]]) + 0 * y if self.kind == "regression" else y[None, :]
        room = self._task.epsilon - sign * (y - function.sums - function.intercept)
        alpha = np.maximum(sign * function.coefficients, 0.0)
        # A squared loss puts no bound on α, so it gets one that is never reached.
        return Multipliers(sign, alpha, C + (2 * alpha if self._task.squared else 0 * alpha), room)

    @cached_property
    def rows(self) -> Table:
        """See `Explanation.rows`."""
        rows, C = super().rows, self._function.task.weights
        if self._task.squared:
            rows["lambda"] = np.zeros(len(C))
            rows["lambda_residual"] = C * (rows["slack"] - rows["alpha"] / (2 * C)) ** 2
        return rows

    @cached_property
    def conditions(self) -> dict[str, float]:
        """The largest residual of each KKT condition."""
        problem, evaluation = self._function.evaluated
        w, v = evaluation.point.weights, evaluation.At_beta
        if problem.l1:
            residuals = np.where(w == 0, np.maximum(np.abs(v) - 1, 0), np.abs(np.sign(w) - v))
        else:
            residuals = np.abs(w - v)
        in_b = np.abs(v[-1]) / problem.design.constant if problem.free_intercept else residuals[-1]
        loss = "α = 2·C·ξ" if self._task.squared else "complementary slackness of λ"
        return {
            "stationarity in w": float(residuals[:-1].max()),
            "stationarity in b": float(in_b.max()),
            "complementary slackness of α": float(self.rows["alpha_residual"].max()),
            loss: float(self.rows["lambda_residual"].max()),
        }

    @property
    def w(self) -> Floats:
        """`coef_` for this function, or all of it for Crammer and Singer's loss."""
        return self._weights if self._task.joint else self._weights[0]

    @cached_property
    def norm(self) -> float:
        """|w|, without the intercept."""
        return float(np.linalg.norm(self.w))

    @property
    def margin_width(self) -> float | None:
        """2 / |w|. None for regression, and for Crammer and Singer's loss."""
        return None if self._task.joint else super().margin_width

    @property
    def _bias_at_corner(self) -> bool:
        """Whether only the corners of the loss settle the bias, as in a kernel SVM."""
        return self._task.free_intercept and not (self._task.squared or self._task.joint)

    @property
    def bias_spread(self) -> float:
        """As for a kernel SVM if the intercept is free and the loss not squared, or else NaN."""
        return super().bias_spread if self._bias_at_corner else np.nan

    @cached_property
    def bias_interval(self) -> tuple[float, float]:
        """As for a kernel SVM if the intercept is free and the loss not squared, or else NaN."""
        return super().bias_interval if self._bias_at_corner else (np.nan, np.nan)

    @property
    def no_free_vector(self) -> bool:
        """Whether every α is at a bound, where that lets the bias be an interval."""
        return self._bias_at_corner and super().no_free_vector

    def decision_function(self, X: Given) -> Floats:
        """This function's value at each row of X."""
        return self._prepare(X) @ self._single_w + self.bias

    def contributions(self, x: Given, top: int | None = 5) -> Table:
        """The features that weigh most in f(x), for one row x.

        The columns are `feature`, `weight`, `value` and their product, `contribution`. With
        `top=None` all are given, and they sum to f(x) − bias.
        """
        x, w = self._prepare(one_row(x)), self._single_w
        x = (x.toarray() if sp.issparse(x) else x)[0]
        table = Table(feature=np.arange(len(w)), weight=w, value=x, contribution=w * x)
        return table.take(np.argsort(-np.abs(w * x), kind="stable")[:top])

    @property
    def _single_w(self) -> Floats:
        if self._task.joint:
            raise ValueError(
                "A Crammer-Singer model has a function for each class, and this needs a single "
                "one. Use the model's own decision_function and coef_, or multi_class='ovr'."
            )
        return self.w

    def _summary(self) -> Table:
        table = super()._summary()
        cells = zip(table["quantity"], table["value"], strict=True)
        shown = {
            name: np.ravel(v) if np.ndim(v) else v for name, v in cells if not np.isnan(v).any()
        }
        return Table({"quantity": list(shown), "value": list(shown.values())})
