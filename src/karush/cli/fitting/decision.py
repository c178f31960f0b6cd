"""From a classifier's decision values to probabilities, and from those to a decision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
from sklearn.metrics import precision_recall_curve

from karush.cli.fitting.preparation import Preparer
from karush.cli.fitting.recipe import ROUGH_TOL, Choice, Recipe
from karush.cli.scoring import PRECISION, RANKING, RECALL, Guess, scores, wilson
from karush.cli.splits import Fold
from karush.costs import PREDICTED_VALUES
from karush.coupling import Coupling
from karush.multiclass import class_pairs, line_of, pair_numbers
from karush.runtime import threads
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.tables.cells import Cells, counted
from karush.tables.encode import ClassColumn, places_of
from karush.tables.model import TableModel
from karush.training.calibration import FOLDS, Folds, sigmoids_of
from karush.training.tasks import Task

#: A sigmoid has two parameters. So many validation rows, and of each class, are plenty for it.
_ENOUGH_ROWS, _ENOUGH_OF_A_CLASS = 3000, 50
#: The trade-off is shown at thresholds that gave these recalls in the folds.
_RECALLS = 0.25, 0.5, 0.75, 0.9
_AFFIRMATIVE = {"1", "+1", "true", "yes", "y", "t", "positive", "pos"}
_NEGATIVE = {"0", "-1", "false", "no", "n", "f", "negative", "neg"}


def positive_class(target: ClassColumn, y: Indices, given: str | None) -> tuple[int, Choice]:
    """Of two classes, the one that precision, recall and a threshold are about."""
    words = [level.casefold() for level in target.levels]
    if given is not None:
        cell = Cells(target.name, np.zeros(1, int), np.array([given], object), np.ones(1, int))
        positive, why = int(places_of(cell, target.levels)[0]), "as asked"
        if positive < 0:
            labels = " or ".join(map(repr, target.spellings))
            raise ValueError(f"--positive must be {labels}, not {given!r}.")
    elif len(_AFFIRMATIVE.intersection(words)) == len(_NEGATIVE.intersection(words)) == 1:
        positive, why = int(words[1] in _AFFIRMATIVE), "by its name"
    else:
        positive, why = int(y.mean() <= 0.5), "it is the rarer"
    return positive, Choice("positive class", target.spellings[positive], why, "--positive")


def own_pair_values(model: TableModel, X: Matrix, y: Indices) -> Floats:
    """For each row, the decision values of its class against each of the others."""
    svm = model.estimator.model
    numbers, step = pair_numbers(svm.n_classes), 64 + PREDICTED_VALUES // svm.n_classes**2

    def of(rows: slice) -> Floats:
        return np.take_along_axis(svm.by_pair(svm.decisions(X[rows]).T).T, numbers[y[rows]], 1)

    return np.vstack([of(slice(first, first + step)) for first in range(0, len(y), step)])


def _sigmoid(wins: Floats, losses: Floats) -> Floats:
    """Platt's (slope, offset), from the values at the rows of a pair's first and second class."""
    if not (len(wins) and len(losses)):  # nothing is known, but that a higher value is better
        return np.array([1.0, np.log((1 + len(wins)) / (1 + len(losses)))])
    values = np.append(wins, losses)
    n, signs = len(values), np.repeat([1.0, -1.0], [len(wins), len(losses)])
    task = Task(np.arange(n)[None], signs[None], np.ones((1, n)))
    folds = Folds(np.zeros(n, np.intp), np.ones(n), np.ones(n))
    return sigmoids_of(np.tile(values, (FOLDS, 1, 1)), task, folds)[0]


def sigmoids_for(values: Floats, y: Indices) -> Floats:
    """A sigmoid for each pair of classes, from `own_pair_values`."""
    n_classes = values.shape[1] + 1
    own = [values[y == k] for k in range(n_classes)]
    pairs = class_pairs(n_classes)
    return np.array(
        [_sigmoid(own[i][:, line_of(i, j)], own[j][:, line_of(j, i)]) for i, j in pairs]
    )


def _validated(recipe: Recipe, data: Preparer, folds: list[Fold]) -> tuple[Floats, Indices]:
    """`own_pair_values` and the classes of rows that the model had not seen.

    Folds are taken from the last, which in time is the latest, until there are enough rows.
    """
    truth, values, classes = data.truth, [], np.empty(0, int)
    for train, test in reversed(folds):
        model = recipe.fit(data, train, tol=ROUGH_TOL)
        with threads.using(None):
            values.append(own_pair_values(model, recipe.rows(data, test), truth[test]))
        classes = np.append(classes, truth[test])
        rarest = np.bincount(classes, minlength=values[0].shape[1] + 1).min()
        if len(classes) >= _ENOUGH_ROWS and rarest >= _ENOUGH_OF_A_CLASS:
            break
    return np.vstack(values), classes


class _Curve:
    """Precision and recall at each threshold, on validation rows of two classes."""

    def __init__(self, values: Floats, y: Indices, sigmoids: Floats, positive: int) -> None:
        chances = Coupling(sigmoids, class_pairs(2), 2)(np.ascontiguousarray(values.T))
        precisions, recalls, self._thresholds = precision_recall_curve(
            y == positive, chances[:, positive]
        )
        self._precisions, self._recalls = precisions[:-1], recalls[:-1]
        self._n_positive = int(np.count_nonzero(y == positive))
        self._n_chosen = len(y) - np.searchsorted(np.sort(chances[:, positive]), self._thresholds)

    def _highest_for(self, recall: float) -> int:
        return int(np.flatnonzero(self._recalls >= recall)[-1])

    def samples(self) -> list[float]:
        return [float(f"{self._thresholds[self._highest_for(each)]:.2g}") for each in _RECALLS]

    def threshold(self, given: SimpleNamespace) -> tuple[float | None, str]:
        """The one that the flags ask for, if any, and why.

        The last threshold to reach an aim in the folds did so partly by luck. So the aim must be
        met with a standard error to spare, or else with as much as the rows allow.
        """
        if given.recall is not None:
            surely = wilson(self._recalls, self._n_positive, 1)[0]
            at = int(np.flatnonzero(surely >= min(given.recall, surely.max()))[-1])
            aim, wanted, cases = "recall", given.recall, counted(self._n_positive, "positive row")
        elif given.precision is not None:
            if not (enough := self._precisions >= given.precision).any():
                raise ValueError(
                    f"No threshold gives a precision of {given.precision:g}. The most is "
                    f"{self._precisions.max():.3g}, so lower --precision."
                )
            surely = wilson(self._precisions, self._n_chosen, 1)[0] * enough
            at = int(np.argmax(enough & (surely >= min(given.precision, surely.max()))))
            aim, wanted = "precision", given.precision
            cases = f"{counted(self._n_chosen[at])} above it"
        else:
            return given.threshold, "as asked"
        found = f"precision {self._precisions[at]:.3f} and recall {self._recalls[at]:.3f}"
        doubt = ", too few to be sure" * bool(surely[at] < wanted)
        why = f"for a {aim} of {wanted:g}: {found} in the folds, with {cases}{doubt}"
        return float(self._thresholds[at]), why


@dataclass(frozen=True)
class Rule:
    """How a classifier's decision values become its probabilities and its label."""

    sigmoids: Floats | None = None
    #: Whether the label is the most probable class, and not the one that the SVMs vote for.
    probable: bool = False
    threshold: float | None = None
    #: Thresholds whose effects are worth showing.
    samples: Sequence[float] = ()
    choices: Sequence[Choice] = ()

    def applied(self, model: TableModel) -> TableModel:
        if self.sigmoids is None:
            return model
        saved, svm = model.estimator, replace(model.estimator.model, sigmoids=self.sigmoids)
        parameters = saved.parameters | ({} if svm.spec.linear else {"probability": True})
        return replace(
            model,
            estimator=replace(saved, model=svm, parameters=parameters),
            rule="probability" if self.probable else "vote",
            threshold=self.threshold,
        )

    def trade_off(self, guess: Guess) -> list[dict[str, Plain]]:
        """What each of the sample thresholds would do to some rows."""
        lines = []
        for threshold in sorted(set(self.samples), reverse=True):
            decided = guess.decided_at(threshold)
            share = float(np.mean(decided.predicted == guess.positive))
            line = {"threshold": threshold, "predicted positive": share}
            found = scores(decided, [PRECISION, RECALL])
            lines.append(line | {name: found.get(name) for name in (PRECISION.name, RECALL.name)})
        return lines


def rule_for(
    recipe: Recipe, data: Preparer, folds: list[Fold], metric: str | None, given: SimpleNamespace
) -> Rule:
    """Calibrate on the folds of the training rows, and choose any threshold on them too."""
    if not folds:
        data.plan.notes.append("There are too few rows to calibrate on new ones. Give more rows.")
        folds = [(every := np.arange(len(data.truth)), every)]
    values, y = _validated(recipe, data, folds)
    # A search by a ranking metric has not looked at where the SVM itself draws the line.
    rule = Rule(sigmoids := sigmoids_for(values, y), probable=metric in RANKING)
    if len(sigmoids) > 1:
        return rule
    if not (y == recipe.positive).any():
        values, y = _validated(recipe, data, [(every := np.arange(len(data.truth)), every)])
    curve = _Curve(values, y, sigmoids, recipe.positive)
    threshold, why = curve.threshold(given)
    flags = "--threshold, --precision, --recall"
    if threshold is not None:
        choice = Choice("threshold", f"{threshold:.4g}", why, flags)
    elif rule.probable:
        choice = Choice(
            "threshold", "0.5", "the more probable class makes the fewest errors", flags
        )
    else:
        choice = Choice("threshold", "none", "the label is the side of the SVM's boundary", flags)
    samples = [0.5 if threshold is None else threshold, *curve.samples()]
    return replace(rule, threshold=threshold, samples=samples, choices=[choice])
