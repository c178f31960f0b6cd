"""Solve a batch of small problems in a few compiled calls, from one stored float64 block.

In `solve.py`, Python's time for each problem is worth thousands of SMO steps on a hundred rows.
Here the whole batch pays a fraction of that, once. What it cannot finish goes on to `solve`.
"""

import inspect
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from karush.certificate import Status
from karush.costs import BATCH_CALL_WORK, FEW_CLASSES, STEPS_BEFORE_NEWTON, TINY_ROWS
from karush.dual.active_set import solve_by_newton
from karush.dual.decomposition import steps_worth_newton
from karush.dual.smo import LazyRows, fetch, take_steps, trace_rows, work_array
from karush.dual.solution import Estimate, Iterate, Publish, Solution, Start, tighter
from karush.dual.solve import estimate
from karush.dual.working_set import Variables, find_ends, free_among
from karush.gram import screening
from karush.gram.stored import StoredGram, empty_block, gather
from karush.limits import Limits
from karush.measurement import measure
from karush.problem import DualProblem
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.jit import inner, jit
from karush.runtime.loops import add_multiple
from karush.runtime.ragged import Ragged
from karush.tolerances import BATCH_ROUNDS, BATCH_TIGHTENING, TINY_TOL


class _State(NamedTuple):
    """Each array has a row or an item for each problem."""

    beta: Floats
    #: Kβ for each variable, and where its row is in the stored block.
    values: Floats
    places: Indices
    #: The violation and the steps so far. The violation is NaN until `values` has been computed.
    reached: Floats
    steps: Indices


class _Scratch(NamedTuple):
    """Working memory for one problem at a time."""

    block: Floats
    work: Floats
    ends: Floats
    gradients: Floats
    everyone: Indices
    fetched: Mask
    #: That of the stored block, where each item is a cache line of its own.
    diagonal: Floats


@inner
def _evaluate(v: Variables, lazy: LazyRows, scratch: _Scratch) -> tuple[float, float]:
    """Sum Kβ afresh. Returns the violation and the dual objective."""
    for i in range(len(v.beta)):
        v.values[i] = 0.0
    for i in range(len(v.beta)):
        if v.beta[i] != 0:
            fetch(lazy, scratch.block, i)
            add_multiple(v.values, v.beta[i], scratch.block[i, : len(v.beta)])
    dual = 0.0
    for i in range(len(v.beta)):
        dual -= v.beta[i] * (0.5 * v.values[i] + v.linear[i])
    return find_ends(v, scratch.everyone, scratch.ends, scratch.gradients)[0], dual


#: `take_steps` without the wrapper for calls from Python, which takes half a second to compile.
_take_steps = inner(inspect.unwrap(take_steps))


@jit
def _descend_each(
    problems: DualProblem,
    K: Floats,
    state: _State,
    scratch: _Scratch,
    targets: Floats,
    last_steps: Indices,
    trace: Floats,
    starts: Indices,
    span: tuple[int, int],
) -> None:
    """SMO is called from here directly, as each level of calls would compile it once more."""
    _, linear, lower, upper, group, _, _ = problems
    beta, values, places, reached, steps = state
    block, work, ends, _, everyone, fetched, diagonal = scratch
    for k in range(*span):
        starts[k + 1] = starts[k]
        if reached[k] <= targets[k]:
            continue
        v = Variables(beta[k], lower[k], upper[k], linear[k], group[k], everyone, values[k])
        lazy, own, count = LazyRows(K, places[k], fetched), trace[starts[k] :], 1
        for i in range(len(everyone)):
            fetched[i], block[i, i] = False, diagonal[places[k, i]]
        for done in range(2):  # evaluate, take the steps, and evaluate again
            reached[k], dual = _evaluate(v, lazy, scratch)
            if done or not reached[k] > targets[k]:
                break
            now, target, most = reached[k], targets[k], last_steps[k] - steps[k]
            count = _take_steps(v, everyone, block, lazy, work, ends, now, target, most, own)
            for row in range(count):
                own[row, 1] += dual
            steps[k] += int(own[count - 1, 0])
        starts[k + 1] += count


class _BatchSearch:
    """`Search`, for a batch."""

    def __init__(self, problem: DualProblem, gram: StoredGram, limits: Limits, start: Start):
        (count, width), n_groups = problem.linear.shape, problem.totals.shape[1]
        beta = np.zeros((count, width)) if start.beta is None else start.beta
        if start.beta is not None or np.count_nonzero(problem.totals):
            beta = problem.feasible(beta)
        self._problem, self._gram, self._limits = problem, gram, limits
        places = gram.places[problem.rows]
        if places.shape != beta.shape:  # a regression has two variables to a row
            places = np.concatenate([places, places], axis=1)
        progress = np.full(count, np.nan), np.zeros(count, np.intp)
        self.state = _State(beta, np.empty(beta.shape), places, *progress)
        block = empty_block(width, gram.K.dtype)
        rest = np.empty((n_groups, 2)), np.empty(width), np.arange(width), np.empty(width, bool)
        self._scratch = _Scratch(block, work_array(block, n_groups), *rest, gram.stored_diagonal)
        self.late = time.monotonic() >= limits.deadline
        #: After so many steps, the whole solver is likely to be the quicker way.
        budget = 3000 + 20 * width
        if self.late:  # only a fit that is resumed goes on, and not far: see `Limits.resumed`
            budget = width if limits.allowance else 0
        self.budget = int(min(budget, limits.max_iter))

    def descend(self, targets: Floats, last_steps: Indices | int = 2**62) -> Ragged:
        """Lower the violations to `targets`. Returns each course, with a last row to fill in."""
        count, width = self.state.beta.shape
        last_steps = np.minimum(last_steps, self.budget, out=np.empty(count, np.intp))
        trace = np.empty((count * trace_rows(self.budget), 3))
        starts = np.zeros(count + 1, np.intp)
        memory = self._problem, self._gram.K, self.state, self._scratch
        step = 1 + BATCH_CALL_WORK // (1 + self.budget * (150 + width))
        for first in range(0, count, step):
            threads.checkpoint()
            span = first, min(first + step, count)
            _descend_each(*memory, targets, last_steps, trace, starts, span)
        return Ragged(trace[: starts[-1]].copy(), starts)

    def first_descent(self, targets: Floats) -> Ragged:
        """SMO alone. A tiny block's problems go on a little further, far beyond `tol`."""
        history = self.descend(targets)
        if len(self._gram.rows) <= TINY_ROWS:
            finest = np.full(len(targets), TINY_TOL * self._limits.tol)
            self.descend(finest, 300 + 5 * self.state.steps)
        return history

    def thorough_descent(self, targets: Floats) -> Ragged:
        """As `solve` treats one working set: SMO, and Newton's method where that is slow."""
        last_step = max(self.state.steps.tolist()) + STEPS_BEFORE_NEWTON
        history = self.descend(targets, last_step)
        while len(slow := (self.state.steps >= last_step).nonzero()[0]) and last_step < self.budget:
            for k in slow.tolist():
                self._newton(k, targets[k])
            self.descend(targets, last_step := 2 * last_step)
        return history

    def _newton(self, k: int, target: float) -> None:
        """Move one problem's variables, if few enough of them are free."""
        (beta, values, places, reached, steps), everyone = self.state, self._scratch.everyone
        _, linear, lower, upper, group, _, _ = self._problem
        v = Variables(beta[k], lower[k], upper[k], linear[k], group[k], everyone, values[k])
        worth = steps_worth_newton(len(free_among(v, everyone)), len(everyone))
        if reached[k] > target and worth <= 3 * steps[k] and not self._limits.reached(steps[k]):
            gather(self._gram.K, places[k], K := self._scratch.block)
            steps[k] += solve_by_newton(v, everyone, K, v.beta, target, self.budget - steps[k])[0]
            reached[k] = np.nan

    def iterate(self) -> Iterate:
        problem, beta = self._problem, self.state.beta
        values = np.ascontiguousarray(self.state.values[:, : problem.rows.shape[1]])
        coefficients = problem.coefficients(beta)
        errors = screening.errors(self._gram, problem.rows, coefficients)
        noise = errors.max(axis=1, where=coefficients != 0, initial=0.0)
        return Iterate(problem, beta, values, measure(problem, beta, values), noise)


def is_few(problem: DualProblem) -> bool:
    """Whether a batch has so few problems that each can afford all that `solve` would give it."""
    return len(problem.rows) < FEW_CLASSES


def _targets_of_few(problem: DualProblem, tol: float) -> Floats:
    """The violations that `solve` would aim at. A problem's size leaves out its padding."""
    (count, size), shares = problem.rows.shape, []
    for k in range(count):
        own = size if count == 1 else np.count_nonzero(problem.lower[k] < problem.upper[k])
        shares.append(TINY_TOL if own <= TINY_ROWS else 0.8)
    return np.array([0.25 * tol * problem.unit * share for share in shares])


def solve_batch(
    problem: DualProblem, gram: StoredGram, limits: Limits, publish: Publish, start: Start
) -> tuple[Solution, Mask]:
    """The points reached, and for which of them there is no more to do."""
    search, few = _BatchSearch(problem, gram, limits, start), is_few(problem)
    reached, steps = search.state.reached, search.state.steps
    if few:
        history = search.thorough_descent(targets := _targets_of_few(problem, limits.tol))
    else:
        history = search.first_descent(targets := np.full(len(steps), 0.25 * limits.tol))
    arrived = steps < search.budget
    for rounds_left in reversed(range(BATCH_ROUNDS)):
        published = publish(now := search.iterate())
        found, passed = published.verdict[:2]
        if passed.all() or not rounds_left:
            break
        hopeful = ~passed & (now.noise < reached) & (reached <= 2 * targets) & ~now.vanishes
        if not hopeful.any():
            break
        aims = 0.5 * tighter(reached, found.distance, limits.tol, BATCH_TIGHTENING)
        targets = np.where(hopeful, aims, np.inf)
        (search.thorough_descent if few else search.descend)(targets)
    history.joined[history.starts[1:] - 1] = np.array([steps, found.dual, found.violation]).T
    reason = Status.MAX_TIME if search.late else Status.STALLED
    solution = Solution(now, published, reason, steps, history)
    if search.late:
        return solution, np.ones(len(steps), bool)
    # Whether a short w is really 0 takes more digits than these to tell.
    final = published.verdict.optimal & ~found.degenerate
    return solution, final & arrived & published.verdict.certain if few else final


def estimate_batch(
    problem: DualProblem, gram: StoredGram, limits: Limits, start: Start
) -> Estimate:
    """`estimate`, for each problem of a batch of classifiers."""
    search = _BatchSearch(problem, gram, limits, start)
    search.first_descent(np.full(len(problem.rows), limits.tol))
    beta, values, _, reached, steps = search.state
    bias, converged = measure(problem, beta, values).multipliers[:, 0], reached <= 2 * limits.tol
    for k in np.flatnonzero(~converged).tolist():
        rest = replace(limits, max_iter=limits.max_iter - steps[k])
        found = estimate(problem.part(k), gram, rest, Start(beta[[k]], values[[k]]))
        beta[[k]], values[[k]], bias[[k]], converged[[k]] = found
    return Estimate(beta, values, bias, converged)
