"""Choose a recipe by cross-validation, one thing at a time.

The search starts from the simplest recipe, and takes a change only if it gains more than the
folds' noise would explain. So ties go to the simpler model, and the search seldom reaches a large
C, which would make the final fit slow.

`SVCCV` cannot do this climb. It scores cells on one matrix, whereas here each fold has its own
column weights, and the kernels and encodings compete on the same parts of the folds.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import TypeAlias

import numpy as np

from karush.cli.fitting.decision import Rule, own_pair_values, sigmoids_for
from karush.cli.fitting.preparation import Preparer
from karush.cli.fitting.recipe import Choice, Recipe
from karush.cli.mixing import mixed, part_slices
from karush.cli.scoring import METRICS, RANKING, Guess
from karush.cli.sections import figure
from karush.cli.splits import Fold
from karush.kernels import kernel_named
from karush.runtime import threads
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.tables.model import TableModel
from karush.tables.text import Text

#: Factors of C and of gamma.
Move: TypeAlias = tuple[float, float]

#: The validation rows are scored in at least so many parts, whose spread shows the noise.
_PARTS = 5
#: A step in C or gamma must remove this share of the loss, and gain so many standard errors.
_LEAST_GAIN, _STEP_ERRORS = 0.005, 0.5
#: Any other change must gain a whole standard error. It must also remove this share of the loss,
#: over the root of the number of rows, since all the folds share one sample's accidents.
_CHANGE_GAIN = 1.5
#: A tuned kernel that is chosen in error does about as well as a linear model, so it needs less.
_KERNEL_GAIN = 0.5
#: Fine structure in a few columns shows only at a much larger gamma. This move is tried unless a
#: somewhat larger one is clearly worse.
_LEAP = 1, 16
#: Good models lie along a ridge on which C·gamma is about constant.
_MOVES = (4, 1), (1 / 4, 1), (1, 4), (4, 1 / 4), (1, 1 / 4), _LEAP
#: Each step of a climb gains less than the last, so all the rest give at most so many times it.
_CATCH_UP = 3
#: Columns are weighted anew up to so many times, if there are no more than so many of them.
_ROUNDS, _MOST_WEIGHTED = 3, 200
#: A slope is measured at so many rows, over this share of the way to another row.
_PROBES, _NUDGE = 150, 0.2
#: A linear model starts from at most this C, since its squared loss wants less than the hinge does.
_LINEAR_C = 0.125
#: It starts lower if C × the rows' mean |x|² would pass this. Such a fit is slow, and overfits.
_LINEAR_COST = 8
#: In standard deviations of the target, with the usual one first.
_EPSILONS = 0.1, 0.3, 0.02


@dataclass(frozen=True)
class Trial:
    """A recipe, and how it did."""

    recipe: Recipe
    #: For each fold, column weights that were learned without its validation rows.
    weights: Sequence[dict[str, float] | None]
    models: Sequence[TableModel]
    #: The distance from a perfect score, in each part of the validation rows.
    losses: Floats
    #: Why the recipe is as it is.
    choices: dict[str, Choice] = field(default_factory=dict)
    #: The scores of the values of C and gamma that were tried with the rest of it.
    cells: Sequence[dict[str, Plain]] = ()

    @property
    def loss(self) -> float:
        known = self.losses[~np.isnan(self.losses)]
        return float(known.mean()) if len(known) else math.inf

    def beats(
        self, other: "Trial", errors: float = _STEP_ERRORS, share: float = _LEAST_GAIN
    ) -> bool:
        gains = other.losses - self.losses
        if len(gains := gains[~np.isnan(gains)]) < 2:
            return self.loss < other.loss
        noise = gains.std(ddof=1) / math.sqrt(len(gains))
        return bool(gains.mean() > max(share * other.loss, errors * noise))

    def noting(self, *choice: str) -> "Trial":
        return replace(self, choices=self.choices | {choice[0]: Choice(*choice)})


def _step(
    best: Trial, moves: Sequence[Move], at: Callable[[float, Plain], Trial]
) -> tuple[Move, Trial] | None:
    """The first move that gains, if any does."""
    C = best.recipe.C
    gamma: Plain = best.recipe.gamma
    for move in moves:
        if move == _LEAP and best.beats(at(C, gamma and 4 * gamma), errors=1):
            continue
        if (trial := at(C * move[0], gamma and gamma * move[1])).beats(best):
            return move, trial
    return None


def _slopes(model: TableModel, X: Matrix) -> dict[str, float]:
    """The root mean square slope of the decision values along each part of the weighted rows."""
    rows = np.random.default_rng(0).integers(X.shape[0], size=(2, _PROBES))
    probes, donors, decide = X[rows[0]], X[rows[1]], model.estimator.model.decisions
    values, slopes = decide(probes), {}
    for name, at in part_slices(model.features).items():
        moved = mixed(probes, donors, at, _NUDGE)
        run = ((moved - probes) * (moved - probes)).sum()
        slopes[name] = math.sqrt(np.square(decide(moved) - values).sum() / run) if run else math.nan
    return slopes


def _reweighted(model: TableModel, X: Matrix, old: dict[str, float] | None) -> dict[str, float]:
    """Weights in proportion to the slopes along the unweighted columns.

    A kernel sees only distances, in which an idle column counts as much as a telling one. This is
    the diagonal of the average gradient outer product, as in recursive feature machines.
    """
    slopes = {name: slope * (old or {}).get(name, 1.0) for name, slope in _slopes(model, X).items()}
    known = np.array([slope for slope in slopes.values() if not math.isnan(slope)])
    if not known.any():
        return dict.fromkeys(slopes, 1.0)
    usual = math.sqrt(np.mean(known**2))
    return {name: 1.0 if math.isnan(s) else max(s / usual, 0.01) for name, s in slopes.items()}


def _first_linear_C(X: Matrix) -> float:
    C, mean_square = _LINEAR_C, (X * X).sum() / X.shape[0]
    while C * mean_square > _LINEAR_COST:
        C /= 4
    return C


class Search:
    """`given` has the flags, which fix whatever they name."""

    def __init__(
        self, data: Preparer, folds: list[Fold], metric: str, given: SimpleNamespace
    ) -> None:
        self._data, self._folds, self._given = data, folds, given
        self._metric, self._calibrates = METRICS[metric], metric == "log-loss"
        self._ranks, self._truth, self.n_trials = metric in RANKING, data.truth, 0

    def _each_fold(self, work: Callable[[int], Plain]) -> list[Plain]:
        with threads.using(None):
            return threads.side_by_side(work, range(len(self._folds)))

    def _trial(self, recipe: Recipe, weights: Sequence[dict[str, float] | None]) -> Trial:
        # The encodings are learned here, so that no two threads do it.
        self._data.encoded(recipe.scaling, recipe.text)
        self._data.target(recipe.log_target)

        def validate(fold: int) -> tuple[TableModel, Guess]:
            own, (train, test) = replace(recipe, weights=weights[fold]), self._folds[fold]
            model = own.rough_fit(self._data, train)
            X, truth = own.rows(self._data, test), self._truth[test]
            if self._calibrates:  # two numbers for each pair of classes can hardly overfit
                model = Rule(sigmoids_for(own_pair_values(model, X, truth), truth)).applied(model)
            return model, Guess.of(model, X, truth, ranked=self._ranks)

        models, guesses = zip(*self._each_fold(validate), strict=True)
        scores = [self._metric(guess.at(part)) for guess in guesses for part in self._parts(guess)]
        self.n_trials += 1
        return Trial(recipe, weights, models, np.abs(self._metric.best - np.array(scores)))

    def _parts(self, guess: Guess) -> list[Indices]:
        """Each has a fair share of every class, or of the high and low values."""
        count, order = -(-_PARTS // len(self._folds)), np.argsort(guess.truth, kind="stable")
        return [order[first::count] for first in range(min(count, len(order)))]

    def _changed(self, trial: Trial, **changes: Plain) -> Trial:
        new = self._trial(replace(trial.recipe, **changes), trial.weights)
        return replace(new, choices=trial.choices)

    def _score(self, trial: Trial) -> float:
        return 1 - trial.loss if self._metric.best else trial.loss

    def _best_of(
        self, name: str, flag: str, trials: Mapping[str, Trial], gain: float = _CHANGE_GAIN
    ) -> Trial:
        """The first trial is the simplest. The winner notes how each one did."""
        share = gain / math.sqrt(len(self._truth))
        best = next(iter(trials))
        for label, trial in trials.items():
            best = label if trial.beats(trials[best], 1, share) else best
        if len(trials) == 1:
            return trials[best]
        scores = {label: figure(self._score(trial)) for label, trial in trials.items()}
        rest = ", ".join(f"{label} {score}" for label, score in scores.items() if label != best)
        tied = any(trial.loss < trials[best].loss for trial in trials.values())
        why = f"{self._metric.name} {scores[best]}; {rest}" + ", within the noise" * tied
        return trials[best].noting(name, best, why, flag)

    def _prepared(self, start: Recipe) -> Trial:
        """Everything but the SVM's own parameters."""
        data, given = self._data, self._given
        best = self._trial(start, [None] * len(self._folds))
        if data.plan.classifies and given.balanced is None and _uneven(self._truth):
            options = {"equal": best, "balanced": self._changed(best, balanced=True)}
            best = self._best_of("class weights", "--balanced", options)
        if start.scaling == "standard" and not given.scaling:
            options = {name: self._changed(best, scaling=name) for name in data.scalings()}
            best = self._best_of("scaling", "--scaling", {"standard": best, **options})
        if start.log_target and given.log_target is None:
            options = {"logarithm": best, "as it is": self._changed(best, log_target=False)}
            best = self._best_of("target", "--log-target", options)
        if not start.text:
            options = {"left out": best, "TF-IDF": self._changed(best, text=True)}
            best = self._best_of("text", "--text, --drop", options)
        return best if given.weigh_columns is False else self._weighted(best)

    def _weighted(self, plain: Trial) -> Trial:
        forced = bool(self._given.weigh_columns)
        n_parts = len(part_slices(plain.models[0].features))
        if n_parts < 2 or (n_parts > _MOST_WEIGHTED and not forced):
            return plain
        best = self._weighted_again(plain)
        for _ in range(_ROUNDS - 1 if forced or best.beats(plain) else 0):
            if not (again := self._weighted_again(best)).beats(best):
                break
            best = again
        options = {"by slope": best} if forced else {"equal": plain, "by slope": best}
        return self._best_of("column weights", "--weigh-columns", options)

    def _weighted_again(self, trial: Trial) -> Trial:
        def learn(fold: int) -> dict[str, float]:
            old = trial.weights[fold]
            X = replace(trial.recipe, weights=old).rows(self._data, self._folds[fold][0])
            return _reweighted(trial.models[fold], X, old)

        return replace(self._trial(trial.recipe, self._each_fold(learn)), choices=trial.choices)

    def _tuned(self, start: Trial, to_beat: float = math.inf) -> Trial:
        """Try every value that a flag gives, and climb along C or gamma if it has none.

        The climb ends early if it is too slow to catch up with another kernel's loss.
        """
        Cs, gammas = self._given.C, self._given.gamma
        has_gamma = kernel_named(start.recipe.kernel).has_gamma
        gamma: Plain = start.models[0].estimator.model.spec.kernel.gamma if has_gamma else None
        best = replace(start, recipe=replace(start.recipe, gamma=gamma))
        tried = {(best.recipe.C, gamma): best}

        def at(C: float, gamma: Plain) -> Trial:
            if (C, gamma) not in tried:
                tried[C, gamma] = self._changed(start, C=C, gamma=gamma)
            return tried[C, gamma]

        for cell in itertools.product(sorted(Cs or [best.recipe.C]), sorted(gammas or [gamma])):
            best = at(*cell) if at(*cell).beats(best) else best
        fixed_C, fixed_gamma = bool(Cs), bool(gammas) or not has_gamma
        moves = [move for move in _MOVES if not (fixed_C and move[0] != 1)]
        moves = [move for move in moves if not (fixed_gamma and move[1] != 1)]
        while found := _step(best, moves, at):
            move, better = found
            gain, best = best.loss - better.loss, better
            if best.loss - _CATCH_UP * gain > to_beat:
                break
            moves.sort(key=lambda other: other != move)  # the move that gained is tried first
        cells = [
            {"C": C, **({"gamma": gamma} if gamma else {}), "score": self._score(trial)}
            for (C, gamma), trial in tried.items()
        ]
        return replace(best, cells=cells)

    def _with_epsilon(self, best: Trial) -> Trial:
        """A tube that is wider than the typical error hides it, so then the narrowest is first."""
        recipe, test = replace(best.recipe, weights=best.weights[-1]), self._folds[-1][1]
        outputs = best.models[-1].estimator.model.decisions(recipe.rows(self._data, test))[:, 0]
        error = np.median(np.abs(outputs - self._data.target(recipe.log_target)[1][test]))
        options = {}
        for epsilon in sorted(_EPSILONS) if error < recipe.epsilon else _EPSILONS:
            trial = best if epsilon == recipe.epsilon else self._changed(best, epsilon=epsilon)
            options[f"{epsilon:g}"] = replace(trial, cells=best.cells)
        return self._best_of("epsilon", "--epsilon", options)

    def run(self, plain: Recipe, kernels: Sequence[str]) -> Trial:
        """The kernels come in order of simplicity. `plain` has what the flags say of the rest."""
        kinds, given = self._data.plan.kinds, self._given
        optional = not given.text and len(set(kinds.values()) - {Text}) > 0
        plain = replace(plain, text=not (optional and Text in kinds.values()))
        found: dict[str, Trial] = {}
        if "linear" in kernels:
            C = min(given.C) if given.C else _first_linear_C(plain.rows(self._data))
            start = replace(plain, kernel="linear", C=C, gamma=None, epsilon=given.epsilon or 0.0)
            found["linear"] = self._tuned(self._prepared(start))
        if others := [kernel for kernel in kernels if kernel != "linear"]:
            # The last kernel depends least on C and gamma, so the rest is chosen with it.
            prepared = self._prepared(replace(plain, kernel=others[-1]))
            last = found[others[-1]] = self._tuned(prepared)
            for kernel in others[:-1]:
                found[kernel] = self._tuned(self._changed(prepared, kernel=kernel), last.loss)
        found = {kernel: found[kernel] for kernel in kernels}
        best = self._best_of("kernel", "--kernel", found, _KERNEL_GAIN)
        # With the squared loss of a linear model, ε hardly matters.
        has_tube = not (self._data.plan.classifies or best.recipe.kernel == "linear")
        return self._with_epsilon(best) if has_tube and given.epsilon is None else best


def _uneven(classes: Indices) -> bool:
    counts = np.bincount(classes)
    return bool(counts.max() > 1.5 * counts[counts > 0].min())
