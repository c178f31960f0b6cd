"""Certify a linear model: give each problem its figures and status, allowing for rounding.

A gap within `tol` counts only if float64's rounding of A·w and Aᵀβ cannot be the reason for it. A
cheap bound nearly always settles that, and otherwise the rounding is estimated row by row.

`LinearAudit` measures a finished model afresh on its training rows, which is all that `certify`
does. A fit does it too if the cheap bound leaves its own figures in doubt, so that the two agree.
"""

from dataclasses import dataclass

import numpy as np

from karush.certificate import CODES, FIGURES, Status, status_codes
from karush.data.exact_sums import exact_sums
from karush.linear.data import LinearData, LinearState
from karush.linear.design import Design
from karush.linear.losses import GAP, assess_rows
from karush.linear.problem import Evaluation, LinearProblem
from karush.linear.solve import group_size
from karush.model import Model
from karush.runtime import threads
from karush.runtime.arrays import Floats, Mask
from karush.runtime.ragged import Ragged
from karush.tolerances import (
    FEASIBLE,
    LINEAR_CONSTANT_SPREAD,
    LINEAR_HARMLESS_ROUNDING,
    LINEAR_L1_FEASIBILITY_SAFETY,
    SAFETY,
)

_EPSILON = float(np.finfo(np.float64).eps)


def figures_of(
    problem: LinearProblem, evaluation: Evaluation, tol: float, otherwise: int
) -> tuple[Floats, Mask]:
    """A record of `FIGURES` for each separate problem, and whether it is beyond all doubt.

    `otherwise` is the status code of any problem whose gap is above `tol`.
    """
    passed = evaluation.gap <= tol
    certain = abs(evaluation.gap - tol) > SAFETY * _gap_rounding_bound(problem, evaluation)
    doubtful = passed & ~certain
    if doubtful.any():
        rounding = _likely_gap_rounding(problem, evaluation)
        doubtful &= (evaluation.gap + rounding > tol) & (rounding > LINEAR_HARMLESS_ROUNDING)
    figures = np.zeros(problem.n_problems, FIGURES)
    figures["primal"], figures["dual"] = evaluation.primal, evaluation.dual
    # The reported gap is relative to the whole primal objective, even where the test is stricter.
    figures["gap"] = evaluation.gap * np.fmin(evaluation.scale / evaluation.primal, 1.0)
    figures["kkt_violation"] = evaluation.violation
    figures["status"] = status_codes(passed, doubtful, otherwise)
    figures["degenerate"] = _constant(problem, evaluation.values)
    return figures, certain


def _constant(problem: LinearProblem, values: Floats) -> Mask:
    """Whether the decision values differ by no more than their rounding."""
    least, most = values.min(axis=0), values.max(axis=0)
    varies = most - least > LINEAR_CONSTANT_SPREAD * np.maximum(most, -least)
    return _by_problem(problem, varies) == 0


def _by_problem(problem: LinearProblem, by_function: Floats) -> Floats:
    return by_function.sum(keepdims=True) if problem.joint else by_function


def _dot_rounding(design: Design) -> float:
    """The likely rounding of a row's product with weights, relative to |row|·|weights|."""
    return _EPSILON * (1 + design.row_length**0.5)


def _At_beta_rounding(design: Design, abs_beta: Floats) -> Floats:
    """About the most by which rounding changes an item of Aᵀβ, for each function."""
    return _EPSILON * np.einsum("i,ij->j", design.row_norms, abs_beta)


def _gap_rounding_bound(problem: LinearProblem, evaluation: Evaluation) -> Floats:
    """About the most by which the rounding of A·w and Aᵀβ changes the relative gap."""
    design, C, (weights, u) = problem.design, problem.loss.C, evaluation.point
    abs_beta = C * u
    np.abs(abs_beta, out=abs_beta)
    # A row's part of the gap changes with its decision value at the rate |β| + C, at most.
    rates = _by_problem(problem, np.einsum("ij->j", abs_beta) + np.einsum("ij->j", C))
    largest_value = np.sqrt(problem.dots(weights, weights)) * design.row_norms.max()
    in_rows = _dot_rounding(design) * largest_value * rates
    # The penalty gap changes with Aᵀβ at the rate |w|₁, or else |w − Aᵀβ|.
    in_At_beta = _by_problem(problem, _At_beta_rounding(design, abs_beta))
    rate = evaluation.primal if problem.l1 else np.sqrt(2 * evaluation.penalty_gap) + in_At_beta
    return (in_rows + in_At_beta * rate) / evaluation.scale


def _likely_gap_rounding(problem: LinearProblem, evaluation: Evaluation) -> Floats:
    """What rounding is likely to add to the relative gap. It takes passes over X."""
    design, loss, u = problem.design, problem.loss, evaluation.point.u
    weights = evaluation.point.weights[:, : problem.n_functions]
    if problem.l1:  # a feasible u might be smaller by this fraction
        error = _At_beta_rounding(design, np.abs(loss.C * u))
        penalty = np.abs(problem.penalised(weights)).sum(axis=0)
        return error * (penalty / evaluation.scale + error)
    errors = design.absolute_times(weights) * _dot_rounding(design)
    errors *= weights[:-1].any(axis=0)  # a constant function is exact
    # Move each decision value by its error, in the direction that raises the loss.
    too_low = loss.targets > (evaluation.values if loss.two_sided else 0)
    worse, _ = assess_rows(loss, u, evaluation.values + np.where(too_low, -errors, errors))
    found, _ = assess_rows(loss, u, evaluation.values)
    hidden = np.maximum(_exact_penalty_gap(problem, evaluation) - evaluation.penalty_gap, 0.0)
    return np.nan_to_num((worse[GAP] - found[GAP] + hidden) / evaluation.scale)


def _exact_penalty_gap(problem: LinearProblem, evaluation: Evaluation) -> Floats:
    """With Aᵀβ summed exactly, since a solver can fit the rounding of the plain sum."""
    design, beta = problem.design, problem.loss.C * evaluation.point.u
    rows = Ragged.chain([Ragged.one(design.all_rows)] * problem.n_functions)
    sums = exact_sums(design.rows, design.n_columns - 1, rows, beta.T.ravel())
    At_beta = np.vstack([sums.T, evaluation.At_beta[-1, : problem.n_functions]])
    difference = problem.penalised(evaluation.point.weights[:, : problem.n_functions] - At_beta)
    return 0.5 * problem.dots(difference, difference)


@dataclass(frozen=True)
class LinearAudit:
    """A model beside the data that it claims to fit."""

    data: LinearData
    model: Model
    state: LinearState
    tol: float

    @classmethod
    def of(cls, data: LinearData, model: Model, tol: float) -> "LinearAudit":
        state = data.state_of(model)
        assert state is not None
        return cls(data, model, state, tol)

    @np.errstate(all="ignore")
    def evaluate(self, functions: slice) -> tuple[LinearProblem, Evaluation, Floats]:
        """The problem, its figures at the nearest feasible multipliers, and the model's own β."""
        problem = self.data.problem(functions)
        beta = self.state.beta(problem, functions)
        with threads.serial_blas():
            return problem, problem.evaluate(self.state.point(problem, functions, beta)), beta

    def figures(self) -> Floats:
        """A record of `FIGURES` for each separate problem."""
        groups = self.data.groups(group_size(self.data.design))
        return np.concatenate(threads.side_by_side(self._group_figures, groups))

    @np.errstate(all="ignore")
    def _group_figures(self, functions: slice) -> Floats:
        problem, evaluation, beta = self.evaluate(functions)
        allowed, abs_beta = FEASIBLE, np.abs(beta)
        if problem.l1:  # its constraint is on Aᵀβ, where rounding is far larger
            rounding = LINEAR_L1_FEASIBILITY_SAFETY * _At_beta_rounding(problem.design, abs_beta)
            allowed = np.maximum(max(allowed, self.tol), rounding)
        error = np.abs(beta - problem.loss.C * evaluation.point.u) - allowed * abs_beta
        feasible = _by_problem(problem, np.einsum("ij->j", error)) <= 0
        figures, _ = figures_of(problem, evaluation, self.tol, CODES[Status.SUBOPTIMAL])
        figures["status"][~feasible] = CODES[Status.INFEASIBLE]
        return figures
