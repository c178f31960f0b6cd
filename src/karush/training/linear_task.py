"""What a linear estimator's parameters and targets ask for, as problems for the solvers."""

import math
from dataclasses import dataclass

import numpy as np

from karush.gram.rows import Rows
from karush.runtime.arrays import Floats
from karush.solvers.linear.design import Design
from karush.solvers.linear.losses import Joint, Tube
from karush.solvers.linear.problem import LinearProblem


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

    def design(self, rows: Rows, n_features: int) -> Design:
        constant = self.intercept_scaling
        if math.isinf(constant):
            # Any value will do. One near the rows' size conditions the problem well, and a power
            # of two scales the intercept exactly.
            constant = 2.0 ** (math.frexp(float(rows.norms.mean()))[1] // 2 - 2)
        return Design(rows, n_features, constant)

    def problem(self, design: Design, functions: slice) -> LinearProblem:
        """The problem of some of the functions, or of all if they are joint."""
        targets, costs, weights = self.targets[:, None], self.costs[:, None], self.class_weights
        if weights is not None and self.n_functions == 1:
            costs = costs * (weights * (1 + self.crammer_singer))[targets]
            targets = 2.0 * targets - 1
        elif weights is not None:
            own = targets == np.arange(len(weights))[functions]
            # As in LIBLINEAR, "the rest" goes without its classes' weights.
            costs = costs * np.where(own | self.joint, weights[targets], 1.0)
            targets = 1.0 * own if self.joint else 2.0 * own - 1
        else:
            targets, costs = targets.copy(), costs.copy()
        tube = Tube(targets, costs, self.epsilon, self.squared, weights is None)
        loss = Joint(targets, costs) if self.joint else tube
        return LinearProblem(design, loss, math.isinf(self.intercept_scaling), self.lasso)
