"""Every quantity of the theory, for a fitted model."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.inspection.certification import KernelPart
from karush.inspection.display import Displayed, Table
from karush.runtime.arrays import Floats, Given, Indices, Mask, length
from karush.runtime.caching import cached_property
from karush.tolerances import AT_BOUND
from karush.training.formulations import weighted_quantiles
from karush.training.tasks import Task

if TYPE_CHECKING:
    from pandas import DataFrame

#: From the rows that cost nothing to those that cost most.
ROLES = {
    "classification": ("beyond the margin", "on the margin", "inside the margin", "misclassified"),
    "regression": ("inside the tube", "on the tube", "outside the tube"),
    "one-class": ("inlier", "on the boundary", "outlier"),
}


class OnRows(NamedTuple):
    """One decision function on its training rows. Its values are sums + shift + intercept."""

    #: With no batch axis.
    task: Task
    coefficients: Floats
    #: K·coefficients.
    sums: Floats
    intercept: float
    #: w·(the point that a linear kernel measures from), which keeps an offset out of the sums.
    shift: float


class Multipliers(NamedTuple):
    """The dual's variables in the model's units, with a column for each training row."""

    sign: Floats
    alpha: Floats
    bound: Floats
    #: How far the variable's constraint is from binding: y·f(x) − 1, for a classifier.
    room: Floats

    @property
    def free(self) -> Mask:
        return (self.alpha > 0) & (self.alpha < self.bound)


def one_row(x: Given) -> Given:
    """A row, as a set of rows."""
    if hasattr(x, "to_frame"):
        x = x.to_frame().T.infer_objects()
    elif np.ndim(x) < 2:
        x = x.reshape(1, -1) if hasattr(x, "reshape") else [x]
    if length(x) != 1:
        raise ValueError(f"contributions explains one row at a time; got {length(x)}.")
    return x


class Explanation(Displayed):
    """One decision function f, row by row and as a whole. `explain` makes it.

    The multipliers are in the units of `dual_coef_`. For `NuSVC` they are therefore those of the
    soft-margin problem with the same solution.

    Attributes
    ----------
    certificate : Certificate
        The primal and dual objectives and their gap, as from `certify`.
    kind : {'classification', 'regression', 'one-class'}
    classes : tuple or None
        The labels for which f is positive and negative.
    bias : float
    """

    def __init__(self, audit: KernelPart) -> None:
        reading, (task, coefficients, sums, bias, _) = audit.reading, audit.function
        self._reading, self._point = reading, audit.point
        rows = Task._make(array[0] for array in task)
        self._function = OnRows(
            rows, coefficients[0], sums[0], audit.intercept, bias[0] - audit.intercept
        )
        self.certificate = audit.certificate
        self.kind: str = reading.model.spec.kind
        self.classes, self.bias = audit.classes, audit.intercept
        self._stationarity = audit.point.stationarity
        self._hard, self._tol = reading.formulation.hard, reading.tol
        self._scale = float(np.max(audit.point.scale))
        self._total = audit.point.problem.totals.sum()

    @cached_property
    def _variables(self) -> Multipliers:
        problem, beta, values, measurement, *_ = self._point
        far = problem.lower + problem.upper
        beta = np.where(np.abs(beta - far) <= AT_BOUND * np.abs(far), far, beta)
        sign = np.where(problem.upper > 0, 1.0, -1.0)
        room = sign * (problem.gradient(values) + measurement.multipliers[0, problem.group])
        scaled = (
            self._scale * part for part in (sign * beta + 0.0, problem.upper - problem.lower, room)
        )
        return Multipliers(*(part.reshape(-1, values.size) for part in (sign, *scaled)))

    @cached_property
    def tolerance(self) -> float:
        """How near its margin a row counts as on it: the certified violation, and rounding."""
        violation = self.certificate.kkt_violation * max(self._scale, 1.0)
        limit = self._tol * max(self._scale, 1.0)
        size = np.abs(self._function.sums).max() + np.abs(self._function.task.targets).max()
        return float(min(violation, limit) + 1e-12 * size)

    @cached_property
    def rows(self) -> Table:
        """A column for each quantity, with an entry for each training row that has weight.

        ===============  ====================================================================
        row              its number in X
        target           y, which is ±1 for classes
        decision         f(x)
        margin           y·f(x); for regression y − f(x), and for one class f(x)
        alpha            its multiplier α
        lambda           the multiplier of its slack, λ = C·weight − α
        slack            ξ, which is its loss
        alpha_residual   α·(y·f(x) − 1 + ξ), or its like: 0 by complementary slackness
        lambda_residual  λ·ξ, which is 0 likewise. The two columns sum to primal − dual.
        free             whether 0 < α < C·weight
        role             one of `ROLES`
        ===============  ====================================================================
        """
        function, v, hard = self._function, self._variables, self._hard
        y, f = function.task.targets, function.sums + (function.shift + function.intercept)
        alpha, slack, room = v.alpha.sum(axis=0), np.maximum(-v.room, 0), v.room.min(axis=0)
        role = (room <= self.tolerance).astype(np.intp) + (room < -self.tolerance)
        if self.kind == "classification":
            role[(f >= 0) != (y > 0)] = 3
        columns = {
            "row": function.task.rows,
            "target": y,
            "decision": f,
            "margin": {"classification": y * f, "regression": y - f, "one-class": f}[self.kind],
            "alpha": alpha,
            "lambda": (np.inf if hard else v.bound[0]) - alpha,
            "slack": slack.sum(axis=0),
            "alpha_residual": (v.alpha * np.maximum(v.room, 0)).sum(axis=0),
            "lambda_residual": ((v.bound - v.alpha) * slack * (not hard)).sum(axis=0),
            "free": v.free.any(axis=0),
            "role": np.array(ROLES[self.kind], object)[role],
        }
        return Table(columns).take(np.argsort(function.task.rows, kind="stable"))

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of rows in each role."""
        return {role: int((self.rows["role"] == role).sum()) for role in ROLES[self.kind]}

    @cached_property
    def conditions(self) -> dict[str, float]:
        """The largest residual of each KKT condition.

        The first is 0 unless `max_vectors` restricts w, since w = Σ α·y·φ(x) is how the model is
        stored. Each slack is the least that is feasible, so primal feasibility is 0 for finite C.
        """
        hard, rows, v = self._hard, self.rows, self._variables
        outside = np.maximum(-v.alpha, v.alpha - v.bound).max(initial=0.0)
        unbalanced = self._scale * np.abs(self._point.problem.excess(self._point.beta)).max()
        residuals = {
            "stationarity in w": self._stationarity,
            "stationarity in b": unbalanced,
            "primal feasibility": rows["slack"].max() if hard else 0.0,
            "dual feasibility": outside,
            "complementary slackness of α": rows["alpha_residual"].max(),
            "complementary slackness of λ": rows["lambda_residual"].max(),
        }
        return {name: float(residual) for name, residual in residuals.items()}

    @cached_property
    def norm(self) -> float:
        """|w| in feature space. It is NaN where an indefinite kernel makes |w|² negative."""
        square = float((self._function.coefficients * self._function.sums).sum())
        if square < 0 and self.certificate.definite is False:
            return np.nan
        return max(square, 0.0) ** 0.5

    @property
    def margin_width(self) -> float | None:
        """2 / |w|. For one class, the boundary's distance from the origin. None for regression."""
        if self.kind == "regression":
            return None
        height = 2.0 if self.kind == "classification" else abs(self.bias)
        return height / self.norm if self.norm else np.inf

    @property
    def epsilon(self) -> float | None:
        """Half the width of the tube, which `NuSVR` chooses itself. None except in regression."""
        return float(self._variables.room[:, 0].mean()) if self.kind == "regression" else None

    @property
    def w(self) -> Floats | None:
        """w itself if the kernel is linear, and otherwise None."""
        return self._reading.w(self._function.task.rows, self._function.coefficients)

    @cached_property
    def _biases(self) -> Floats:
        """The bias that would put each variable's row exactly on its margin."""
        return self.bias - self._variables.sign * self._variables.room

    @property
    def bias_spread(self) -> float:
        """The range of the biases that the free support vectors ask for. NaN if there are none."""
        return np.nan if self.no_free_vector else float(np.ptp(self._biases[self._variables.free]))

    @cached_property
    def bias_interval(self) -> tuple[float, float]:
        """The biases that minimise the primal objective for this w."""
        v = self._variables
        # As b rises past a variable's own bias, the objective's slope rises by its bound.
        descent = v.bound[v.sign > 0].sum() - self._scale * self._total
        low, high = weighted_quantiles(self._biases.ravel(), v.bound.ravel(), descent)
        return float(low), float(high)

    @property
    def no_free_vector(self) -> bool:
        """Whether every α is at a bound, so that the bias may be an interval. w need not be 0."""
        return not self._variables.free.any()

    @property
    def degenerate(self) -> bool:
        """Whether w = 0, so that f is a constant. There may still be free support vectors."""
        if self.kind != "one-class":
            return self.certificate.degenerate
        # There are no targets to set a scale, so |w| is compared with the sum that it cancels from.
        lengths = np.abs(self._reading.gram.diagonal(self._function.task.rows)) ** 0.5
        return bool(self.norm <= 1e-7 * (self._function.coefficients * lengths).sum())

    def decision_function(self, X: Given) -> Floats:
        """This function's value at each row of X."""
        rows, coefficients = self._terms
        return self._reading.evaluate(X, rows, sp.csr_array(coefficients[None, :]))[0] + self.bias

    def contributions(self, x: Given, top: int | None = 5) -> Table:
        """The support vectors that weigh most in f(x), for one row x.

        The columns are `row`, `coefficient`, `kernel` and their product, `contribution`. With
        `top=None` all are given, and they sum to f(x) − bias.
        """
        rows, coefficients = self._terms
        values = self._reading.evaluate(one_row(x), rows, sp.eye_array(len(rows), format="csr"))
        terms = coefficients * values[:, 0]
        table = Table(row=rows, coefficient=coefficients, kernel=values[:, 0], contribution=terms)
        return table.take(np.argsort(-np.abs(terms), kind="stable")[:top])

    @property
    def _terms(self) -> tuple[Indices, Floats]:
        used = np.flatnonzero(self._function.coefficients)
        return self._function.task.rows[used], self._function.coefficients[used]

    @property
    def diagnoses(self) -> list[str]:
        """What is unusual about the solution, in words."""
        found = {
            "No free support vector: the bias may be an interval.": self.no_free_vector,
            "Degenerate: w = 0, so the model predicts a constant.": self.degenerate,
            "Restricted by max_vectors: w is in the span of support_, and the multipliers, which "
            "any row may have, are the slopes of a smoothed loss.": self.certificate.restricted,
        }
        return [diagnosis for diagnosis, holds in found.items() if holds]

    def to_frame(self) -> "DataFrame":
        """`rows`, as a pandas data frame indexed by row number."""
        return self.rows.to_frame().set_index("row")

    def _summary(self) -> Table:
        certificate, w = self.certificate, self.w
        figures = {
            "primal objective": certificate.primal,
            "dual objective": certificate.dual,
            "relative gap": certificate.gap,
            "|w|": self.norm,
            "margin width": self.margin_width,
            "tube half-width ε": self.epsilon,
            "w": w.data if w is not None and sp.issparse(w) else w,
            "bias": self.bias,
            "its spread over free vectors": None if self.no_free_vector else self.bias_spread,
            "its optimal interval": np.array(self.bias_interval),
        }
        shown = {name: value for name, value in figures.items() if value is not None}
        return Table({"quantity": list(shown), "value": list(shown.values())})

    def _blocks(self) -> list[str | Table]:
        title = "Class {!r} (+1) against {!r} (−1)".format(*self.classes) if self.classes else ""
        rows, conditions = self.rows, self.conditions
        columns = Table(
            {name: rows[name] for name in ("row", "alpha", "lambda", "slack", "margin", "role")}
        )
        support = np.flatnonzero(rows["alpha"] > 0)
        return [
            f"{title or self.kind.capitalize()}: {self.certificate.status}",
            *self.diagnoses,
            self._summary(),
            Table({"KKT condition": list(conditions), "residual": list(conditions.values())}),
            Table(role=list(self.counts), rows=list(self.counts.values())),
            "The support vectors, from the least slack to the most (to_frame() has every row):",
            columns.take(support[np.argsort(rows["slack"][support], kind="stable")]),
        ]
