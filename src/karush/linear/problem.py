"""A linear SVM, and the duality gap of any weights w and feasible multipliers β = C·u.

The gap is a sum of terms that are never negative: one for each row (see `losses`), and the
*penalty gap*, which says how far w is from agreeing with v = Aᵀβ:

    ½|w − v|²  for the L2 penalty,  or  |w|₁ − w·v  with |v| ≤ 1 for the L1 penalty.

So w need not equal Aᵀβ, which for columns in large units has no correct digits. A free intercept
has no such term, and asks for Σβ = 0 instead.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from karush.certificate import Status
from karush.limits import Limits
from karush.linear.design import Design
from karush.linear.losses import GAP, LOSS, VIOLATION, CrammerSingerLoss, Loss, assess_rows
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import (
    LINEAR_BALANCE_ROUNDING,
    LINEAR_ITERATION_ROUNDING,
    LINEAR_LEAST_DIVISOR,
    LINEAR_WEIGHT_GROWTH,
)


class PrimalDual(NamedTuple):
    """Weights as `Design` lays them out, and a feasible u, each with a column for each function."""

    weights: Floats
    u: Floats


class Evaluation(NamedTuple):
    """A point and its figures. From `primal` on, they have an item for each separate problem."""

    point: PrimalDual
    #: The decision values A·w, and each row's KKT violation.
    values: Floats
    row_violations: Floats
    #: Aᵀβ, except for a free intercept's row.
    At_beta: Floats
    primal: Floats
    #: primal − dual, and the part of it that is not the rows'.
    absolute_gap: Floats
    penalty_gap: Floats
    violation: Floats
    #: The primal objective, or the problem's `max_scale` if that is less.
    scale: Floats
    #: The absolute gap over the scale, or infinity if either is not finite.
    gap: Floats

    @property
    def dual(self) -> Floats:
        return self.primal - np.maximum(self.absolute_gap, 0)


class Goal(NamedTuple):
    """When to stop: at this relative gap, with no row's KKT violation above `violation`."""

    gap: float
    violation: float = np.inf

    def distance(self, evaluation: Evaluation) -> Floats:
        """For each separate problem, a ratio that is at most 1 if the goal is met."""
        if self.violation == np.inf:
            return evaluation.gap / self.gap
        return np.maximum(evaluation.gap / self.gap, evaluation.violation / self.violation)


@dataclass
class Budget:
    """What a solver has spent of its limits.

    An iteration is a Newton step, or as many coordinate steps as a full pass has.
    """

    limits: Limits
    seed: int = 0
    spent: float = 0.0

    @property
    def iterations(self) -> int:
        return math.ceil(self.spent - LINEAR_ITERATION_ROUNDING)

    @property
    def left(self) -> float:
        return self.limits.max_iter - self.spent

    def spend(self, iterations: float) -> Status | None:
        self.spent = min(self.spent + iterations, self.limits.max_iter)
        return self.reached()

    def reached(self) -> Status | None:
        threads.checkpoint()
        return self.limits.reached(int(self.spent + LINEAR_ITERATION_ROUNDING))

    def report(self, evaluation: Evaluation) -> None:
        if self.limits.report:
            self.limits.report(float(evaluation.gap.max()))


@dataclass(frozen=True)
class LinearProblem:
    """Minimise penalty(w) + Σ C·loss(target − A·w).

    Each column of the targets is a separate problem, unless the loss joins them into one.
    """

    design: Design
    loss: Loss
    #: Whether the penalty spares the weight of the constant feature.
    free_intercept: bool = False
    #: Whether the penalty is |w|₁ instead of ½|w|².
    l1: bool = False
    #: The most of the objective that the gap is measured against. Outlying targets, or an offset
    #: that all share, add a constant beside which a useless model would seem optimal.
    max_scale: float = np.inf

    @property
    def n_functions(self) -> int:
        return self.loss.targets.shape[1]

    @property
    def n_problems(self) -> int:
        """How many separate problems this is."""
        return 1 if self.joint else self.n_functions

    @property
    def joint(self) -> bool:
        return isinstance(self.loss, CrammerSingerLoss)

    def at_origin(self, dtype: type = np.float64) -> Evaluation:
        """The figures of u = 0 and w = 0, but for a free intercept. They need no pass over X."""
        weights, shape = self.design.zeros(self.n_functions, dtype), self.loss.targets.shape
        values = np.zeros(shape)
        if self.free_intercept and not self.joint:
            for function in range(self.n_functions):
                weights[-1, function] = self._first_intercept(function) / self.design.constant
            values += self.design.constant * weights[-1, : self.n_functions]
        return self.evaluate_feasible(PrimalDual(weights, np.zeros(shape)), weights, values)

    def _first_intercept(self, function: int) -> float:
        """A constant that does well alone."""
        loss = self.loss
        targets = loss.targets[loss.C[:, function] > 0, function]
        low, high = targets.min(), targets.max()
        if high - low <= 2 * loss.epsilon:
            return (low + high) / 2
        return np.median(targets) if loss.two_sided else 0.0

    def evaluate(
        self,
        point: PrimalDual,
        goal: Goal | None = None,
        weights_from_u: bool = False,
        values: Floats | None = None,
    ) -> Evaluation:
        """Measure a point afresh, after the small changes that make it feasible or meet the goal.

        If `weights_from_u`, the weights are replaced by Aᵀβ. `values` are A·w, if that is known.
        """
        weights, u = point
        if self.free_intercept:
            u = _balanced(self.loss, u)
        u, At_beta = self.scaled_for_l1(u, self.design.transposed_times(self.loss.C * u))
        if weights_from_u:
            if self.free_intercept:
                At_beta[-1, : self.n_functions] = weights[-1, : self.n_functions]
            weights = At_beta
        evaluation = self.evaluate_feasible(PrimalDual(weights, u), At_beta, values)
        if goal and max(evaluation.gap.tolist()) > goal.gap:
            return self.lengthened(evaluation, goal.gap)
        return evaluation

    def scaled_for_l1(self, u: Floats, At_beta: Floats) -> tuple[Floats, Floats]:
        """u and its Aᵀβ, scaled down to |Aᵀβ| ≤ 1 if the penalty is L1."""
        if not self.l1:
            return u, At_beta
        scales = np.abs(self.penalised(At_beta)).max(axis=0, initial=1.0)
        return u / scales[: self.n_functions], At_beta / scales

    def evaluate_feasible(
        self, point: PrimalDual, At_beta: Floats, values: Floats | None = None
    ) -> Evaluation:
        """The figures of a feasible point, given Aᵀβ and perhaps A·w."""
        if values is None:
            values = self.design.times(point.weights, self.n_functions)
        totals, row_violations = assess_rows(self.loss, point.u, values)
        penalty, penalty_gap = self._penalty_terms(point.weights, At_beta)
        primal, absolute_gap = penalty + totals[LOSS], penalty_gap + totals[GAP]
        scale = np.maximum(np.minimum(primal, self.max_scale), LINEAR_LEAST_DIVISOR)
        # 0·primal is NaN if the primal is not finite, and fmin turns NaN into infinity.
        gap = np.fmin(np.maximum(absolute_gap, 0 * primal) / scale, np.inf)
        figures = primal, absolute_gap, penalty_gap, totals[VIOLATION], scale, gap
        return Evaluation(point, values, row_violations, At_beta, *figures)

    def _penalty_terms(self, weights: Floats, At_beta: Floats) -> tuple[Floats, Floats]:
        """The penalty, and the penalty gap."""
        w, v = self.penalised(weights), self.penalised(At_beta)
        if self.l1:
            penalty = np.abs(w).sum(axis=0)[: self.n_functions]
            return penalty, penalty - self.dots(w, v)
        penalty = 0.5 * self.dots(w, w)
        if At_beta is weights:
            return penalty, 0 * penalty
        difference = w - v
        return penalty, 0.5 * self.dots(difference, difference)

    def penalised(self, weights: Floats) -> Floats:
        """The rows of the weights that the penalty counts."""
        return weights[:-1] if self.free_intercept else weights

    def dots(self, a: Floats, b: Floats) -> Floats:
        """a·b for each separate problem, where both have the shape of weights."""
        if self.n_problems == 1:
            return np.array([np.vdot(a, b)])
        return np.einsum("ij,ij->j", a, b)[: self.n_functions]

    def lengthened(self, evaluation: Evaluation, tol: float) -> Evaluation:
        """The same point with slightly longer weights, if that brings the gap within `tol`.

        With a large C and separable classes, the gap is C times a slack of rounding size. Longer
        weights remove that slack, and raise the penalty by an amount that does not depend on C.
        """
        growth = LINEAR_WEIGHT_GROWTH * tol
        if self.loss.two_sided or self.loss.squared or evaluation.violation.max() > growth / 2:
            return evaluation
        weights, u = evaluation.point
        longer = self.evaluate_feasible(PrimalDual((1 + growth) * weights, u), evaluation.At_beta)
        return longer if (longer.gap <= tol).all() else evaluation


def _balanced(loss: Loss, u: Floats) -> Floats:
    """u with some items made smaller, so that Σβ = 0 for each function."""
    beta = loss.C * u
    if isinstance(loss, CrammerSingerLoss):
        return _balanced_classes(loss.targets, u, beta)
    u = u.copy()
    for column, multipliers in zip(u.T, beta.T, strict=True):
        if surplus := multipliers.sum():
            reduced = multipliers * np.sign(surplus) > 0
            # Multipliers at a bound stay there if the free ones can give up the whole surplus.
            free = reduced & (np.abs(column) != 1)
            reduced = free if abs(multipliers @ free) >= abs(surplus) else reduced
            column *= 1 - reduced * min(surplus / (multipliers @ reduced), 1.0)
    return u


def _balanced_classes(targets: Floats, u: Floats, beta: Floats) -> Floats:
    """The same for Crammer and Singer's loss, where each row's u must still sum to zero.

    Read −β as a flow from a row's own class to another. Σβ = 0 then says that each class receives
    what it sends.
    """
    flows = np.maximum(-(targets.T @ beta), 0.0)
    factors = _circulation(flows) / np.where(flows > 0, flows, np.inf)
    others = u * (targets @ factors)
    changed = ((others != u) & (targets == 0)).any(axis=1, keepdims=True)
    return np.where(changed, others - targets * others.sum(axis=1, keepdims=True), u)


def _circulation(flows: Floats) -> Floats:
    """What is left of the flows between classes once each class receives what it sends.

    Every surplus leads along some path to a deficit, and is taken off that path.
    """
    flows, rounding = flows.copy(), LINEAR_BALANCE_ROUNDING * flows.sum()
    for _ in range(2 * flows.size):
        surplus = flows.sum(axis=1) - flows.sum(axis=0)
        source = int(surplus.argmax())
        if not surplus[source] > rounding:
            return flows
        width, previous = _widest_paths(flows, source, surplus[source])
        node = int(np.minimum(width, -surplus).argmax())
        amount = min(width[node], -surplus[node])
        while node != source and amount > 0:
            flows[previous[node], node] -= amount
            node = previous[node]
    return np.zeros_like(flows)


def _widest_paths(flows: Floats, source: int, supply: float) -> tuple[Floats, Indices]:
    """The most that one path can carry to each node, and the node before it (Dijkstra's method)."""
    width, previous = np.zeros(len(flows)), np.zeros(len(flows), np.intp)
    width[source] = supply
    unvisited = set(range(len(flows)))
    while unvisited:
        node = max(unvisited, key=width.__getitem__)
        unvisited.remove(node)
        through = np.minimum(width[node], flows[node])
        wider = through > width
        width[wider], previous[wider] = through[wider], node
    return width, previous
