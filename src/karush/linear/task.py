"""What a linear estimator's parameters and targets ask for, as problems for the solvers."""

import math
from dataclasses import dataclass

import numpy as np

from karush.data.rows import Rows
from karush.linear.design import Design
from karush.linear.losses import Joint, Tube
from karush.linear.problem import LinearProblem
from karush.problem import typical_spread
from karush.runtime.arrays import Floats
from karush.runtime.caching import cached_property


@dataclass(frozen=True)
class LinearTask:
    """What to fit. The cost of a row is C times its weight."""

    #: Numbers for a regression, or else class codes.
    targets: Floats
    costs: Floats
    #: None for a regression.
    class_weights: Floats | None = None
    epsilon: float = 0.0
    squared: bool = False
    lasso: bool = False
    #: Crammer and Singer's loss. With two classes, it is half of the hinge problem for 2·C.
    crammer_singer: bool = False
    #: The value of the constant feature: 0 for no intercept, and infinite for a free one.
    intercept_scaling: float = 1.0

    @property
    def n_functions(self) -> int:
        n_classes = 0 if self.class_weights is None else len(self.class_weights)
        return n_classes if n_classes > 2 else 1

    @property
    def joint(self) -> bool:
        return self.crammer_singer and self.n_functions > 1

    @property
    def free_intercept(self) -> bool:
        return math.isinf(self.intercept_scaling)

    def design(self, rows: Rows, n_features: int) -> Design:
        constant = self.intercept_scaling
        if self.free_intercept:
            # Any value will do. One near the rows' size conditions the problem well, and a power
            # of two scales the intercept exactly.
            constant = 2.0 ** (math.frexp(float(rows.norms.mean()))[1] // 2 - 2)
        return Design(rows, n_features, constant)

    def problem(self, design: Design, functions: slice) -> LinearProblem:
        """The problem of some of the functions, or of all if they are joint."""
        targets, costs, weights = self.targets, self.costs, self.class_weights
        if weights is None:
            targets, costs = targets[:, None].copy(), costs[:, None].copy()
        else:
            table, factors = self._by_class(weights, functions)
            targets, scaled = table.take(targets, axis=0), factors.take(targets, axis=0)
            costs = np.multiply(scaled, costs[:, None], out=scaled)
        tube = Tube(targets, costs, self.epsilon, self.squared, weights is None)
        loss = Joint(targets, costs) if self.joint else tube
        return LinearProblem(design, loss, self.free_intercept, self.lasso, self._ceiling)

    @cached_property
    def _ceiling(self) -> float:
        """About what a constant would cost if all the targets had a typical size."""
        if self.class_weights is not None:
            return math.inf
        typical = 2 * max(typical_spread(self.targets[self.costs > 0]), self.epsilon)
        return float(self.costs.sum()) * typical * (typical if self.squared else 1.0)

    def _by_class(self, weights: Floats, functions: slice) -> tuple[Floats, Floats]:
        """For each class, its target and its weight in each of the functions."""
        if self.n_functions == 1:
            return np.array([[-1.0], [1.0]]), weights[:, None] * (1.0 + self.crammer_singer)
        classes = np.arange(len(weights))
        own = classes[:, None] == classes[functions]
        # As in LIBLINEAR, "the rest" goes without its classes' weights.
        factors = np.where(own | self.joint, weights[:, None], 1.0)
        return 1.0 * own if self.joint else 2.0 * own - 1, factors
