"""Newton's method on the free variables, which ends exactly on the right bounds.

It frees or fixes one variable an iteration, so it is for finishing a nearly right guess.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from karush.certificate import multipliers_of
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices


def _least_squares(A: Floats, b: Floats) -> Floats:
    return linalg.lstsq(A, b, cond=1e-14, lapack_driver="gelsy", check_finite=False)[0]


def _centred(A: Floats, group: Indices) -> Floats:
    """A with each group's mean row taken off: the part that keeps the groups' sums."""
    A = A.copy()
    for label in np.unique(group):
        A[group == label] -= A[group == label].mean(axis=0)
    return A


def _direction(
    factor: Floats, gradient: Floats, group: Indices, target: float
) -> tuple[Floats, float]:
    """A direction for the free variables, and the best step along it."""
    factor, gradient = _centred(factor, group), _centred(gradient, group)
    w = _least_squares(factor, -gradient)
    # No change of w can cancel this part of the gradient: the objective is linear along it.
    flat = gradient + factor @ w
    if np.abs(flat).max() > max(0.25 * target, 1e-6 * np.abs(gradient).max()):
        flat = _centred(flat + factor @ _least_squares(factor, -flat), group)
        return -flat, (flat @ gradient) / np.square(flat @ factor).sum()
    return _centred(_least_squares(factor.T, w), group), 1.0


def active_set(
    problem: DualProblem,
    factor: Floats,
    origin: Floats,
    beta: Floats,
    target: float,
    carry_on: Callable[[], bool],
) -> Floats:
    """Improve a feasible β until its violation is at most `target`.

    The problem has one variable a row, its Hessian is factor·factorᵀ, and `problem.linear` is
    the gradient at `origin`.
    """
    beta, lower, upper = beta.copy(), problem.lower, problem.upper
    free = (beta > lower) & (beta < upper)
    values = factor @ ((beta - origin) @ factor)
    while carry_on():
        if (places := np.flatnonzero(free)).size:
            rows, old = factor[places], beta[places]
            gradient = problem.linear[places] + values[places]
            direction, step = _direction(rows, gradient, problem.group[places], target)
            bound = np.where(direction > 0, upper[places], lower[places])
            room = np.where(direction != 0, (bound - old) / direction, np.inf)
            step = min(step, room.min())
            if not 0 <= step < np.inf:
                break
            beta[places] = np.where(room <= step, bound, old + step * direction)
            values += factor @ ((beta[places] - old) @ rows)
            if (room <= step).any():
                free[places[room <= step]] = False
                continue
        r = problem.linear + values + multipliers_of(problem, beta, values)[problem.group]
        pull = np.where(free, 0.0, np.where(beta < upper, -r, r))
        if not pull.max() > 0.25 * target:
            break
        free[pull.argmax()] = True
    return np.clip(beta, lower, upper)
