"""Measure a linear model afresh on its training rows.

This is all that `certify` does. A fit does it too, if its own figures leave the verdict in doubt.
"""

from dataclasses import dataclass

import numpy as np

from karush.certificate import CODES, FEASIBLE, Status
from karush.linear.data import Functions, LinearData, LinearModel
from karush.linear.problem import LinearProblem, Verdict
from karush.linear.solve import group_size
from karush.runtime import threads
from karush.runtime.arrays import Floats


@dataclass(frozen=True)
class LinearAudit:
    """A model beside the data that it claims to fit."""

    data: LinearData
    model: LinearModel
    state: Functions
    tol: float

    @classmethod
    def of(cls, data: LinearData, model: LinearModel, tol: float) -> "LinearAudit":
        state = data.imported(model)
        assert state is not None
        return cls(data, model, state, tol)

    @np.errstate(all="ignore")
    def judge(self, functions: slice) -> tuple[LinearProblem, Verdict, Floats]:
        """The verdict on the nearest feasible multipliers, and the multipliers as given."""
        problem = self.data.problem(functions)
        given = self.state.beta(problem, functions)
        with threads.serial_blas():
            return problem, problem.judge(self.state.point(problem, functions, given)), given

    def figures(self) -> Floats:
        """A record of `FIGURES` for each separate problem."""
        groups = self.data.groups(group_size(self.data.design))
        return np.concatenate(threads.side_by_side(self._figures, groups))

    @np.errstate(all="ignore")
    def _figures(self, functions: slice) -> Floats:
        problem, verdict, given = self.judge(functions)
        error = np.abs(given - problem.loss.costs * verdict.point.shares)
        allowed = FEASIBLE
        if problem.lasso:  # its constraint is on Aᵀβ, where rounding is far larger
            allowed = np.maximum(max(allowed, self.tol), 10 * problem.image_rounding(given))
        error -= allowed * np.abs(given)
        feasible = np.einsum("ij->j", error).reshape(problem.n_parts, -1).sum(axis=1) <= 0
        figures, _ = problem.figures(verdict, self.tol, CODES[Status.SUBOPTIMAL])
        figures["status"][~feasible] = CODES[Status.INFEASIBLE]
        return figures
