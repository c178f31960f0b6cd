"""Scores of predictions, their intervals, and the baselines that they should beat."""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge

from karush.runtime.arrays import Floats, Indices, Matrix
from karush.tables.cells import Cells, Findings
from karush.tables.encode import ClassColumn, Numeric
from karush.tables.model import TableModel

#: An interval comes from leaving out each of so many blocks of the rows in turn.
_BLOCKS = 10
#: It looks at about so many rows at most, and is then narrowed to suit all of them.
_INTERVAL_ROWS = 20_000
#: A ranking is scored for each class in turn, which with more than these would be slow.
_MOST_RANKED = 50
#: A linear baseline has few parameters, and gains nothing from more rows than this.
_BASELINE_ROWS = 50_000


def actual(target: ClassColumn | Numeric, cells: Cells) -> Floats:
    """Each row's class, or its value in the target's own units, however extreme."""
    read = target.encode if isinstance(target, ClassColumn) else target.numbers
    return read(cells, Findings())


class Guess(NamedTuple):
    """What a model says of some rows, beside the truth."""

    #: As `actual` gives it.
    truth: Floats
    #: As `TableModel.predictions` does.
    predicted: Floats
    #: A column for each class, which is higher where that class is more likely.
    scores: Floats | None = None
    probabilities: Floats | None = None
    #: Of two classes, the one that is sought.
    positive: int | None = None

    @classmethod
    def of(cls, model: TableModel, X: Matrix, truth: Floats, ranked: bool = True) -> Self:
        """Unless the rows are to be `ranked`, it has only the predictions."""
        predicted, binary = model.predictions(X), model.estimator.model.n_classes == 2
        if model.kind != "classification" or not ranked:
            return cls(truth, predicted, positive=model.positive if binary else None)
        probabilities = model.probabilities(X) if model.calibrated else None
        if binary:
            scores = model.decisions(X)[:, None] * [-1, 1]
            return cls(truth, predicted, scores, probabilities, model.positive)
        scores = model.decisions(X) if probabilities is None else probabilities
        return cls(truth, predicted, scores, probabilities)

    def at(self, rows: Indices) -> "Guess":
        return Guess(*(part if np.ndim(part) == 0 else part[rows] for part in self))  # type: ignore[index,arg-type]

    def decided_at(self, threshold: float | None) -> "Guess":
        """With the labels that a threshold on the positive class's probability gives, if any."""
        if threshold is None or self.probabilities is None or self.positive is None:
            return self
        found = self.probabilities[:, self.positive] >= threshold
        return self._replace(predicted=np.where(found, self.positive, 1 - self.positive))

    def against_the_rest(self) -> list[tuple[int, Floats, Floats]]:
        """The positive class or else each one, with which rows have it, and their scores for it."""
        assert self.scores is not None
        sought = range(self.scores.shape[1]) if self.positive is None else [self.positive]
        sides = ((k, self.truth == k, self.scores[:, k]) for k in sought)
        return [side for side in sides if 0 < side[1].mean() < 1]


def _of_predictions(measure: Callable[..., float], guess: Guess) -> float:
    return measure(guess.truth, guess.predicted)


def _of_positives(
    measure: Callable[..., float], guess: Guess, undefined: float = math.nan
) -> float:
    """For the positive class, or else the mean over the classes."""
    labels = None if guess.positive is None else [guess.positive]
    return measure(
        guess.truth, guess.predicted, labels=labels, average="macro", zero_division=undefined
    )


def _of_ranking(measure: Callable[..., float], guess: Guess) -> float:
    each = [measure(found, scores) for _, found, scores in guess.against_the_rest()]
    return float(np.mean(each)) if each else math.nan


def _log_loss(guess: Guess) -> float:
    if not len(known := np.flatnonzero(guess.truth >= 0)) or guess.probabilities is None:
        return math.nan
    labels = np.arange(guess.probabilities.shape[1])
    return metrics.log_loss(guess.truth[known], guess.probabilities[known], labels=labels)


class Metric(NamedTuple):
    name: str
    measure: Callable[[Guess], float]
    #: The score of a perfect model, which is 1, or 0 for an error.
    best: int = 1

    def __call__(self, guess: Guess) -> float:
        with warnings.catch_warnings(action="ignore"):  # about few rows, or classes that they lack
            return float(self.measure(guess))


#: These three judge the scores or probabilities, and not the labels.
RANKING = {
    "auc": Metric("AUC", partial(_of_ranking, metrics.roc_auc_score)),
    "average-precision": Metric(
        "average precision", partial(_of_ranking, metrics.average_precision_score)
    ),
    "log-loss": Metric("log loss", _log_loss, 0),
}
OF_CLASSES = {
    "accuracy": Metric("accuracy", partial(_of_predictions, metrics.accuracy_score)),
    "balanced-accuracy": Metric(
        "balanced accuracy", partial(_of_predictions, metrics.balanced_accuracy_score)
    ),
    **RANKING,
    "f1": Metric("F1", partial(_of_positives, metrics.f1_score, undefined=0)),
}
OF_VALUES = {
    "r2": Metric("R²", partial(_of_predictions, metrics.r2_score)),
    "rmse": Metric("RMSE", partial(_of_predictions, metrics.root_mean_squared_error), 0),
    "mae": Metric("MAE", partial(_of_predictions, metrics.mean_absolute_error), 0),
    "mape": Metric("MAPE", partial(_of_predictions, metrics.mean_absolute_percentage_error), 0),
}
METRICS = OF_CLASSES | OF_VALUES
PRECISION = Metric("precision", partial(_of_positives, metrics.precision_score))
RECALL = Metric("recall", partial(_of_positives, metrics.recall_score))


def shown_metrics(model: TableModel, guess: Guess, chosen: str | None) -> list[Metric]:
    """Those that are worth printing. `chosen` is the search's."""
    if model.kind == "regression":
        keys = ["r2", "rmse", "mae", *["mape"] * bool((guess.truth > 0).all())]
    else:
        few = model.estimator.model.n_classes <= _MOST_RANKED
        keys = ["accuracy", "balanced-accuracy", *(RANKING if few else ["log-loss"])]
    keys += [chosen] if chosen and chosen not in keys else []
    if model.kind != "regression" and not np.ptp(guess.truth):  # it would be plain accuracy
        keys.remove("balanced-accuracy")
    return [METRICS[key] for key in keys] + [PRECISION, RECALL] * (model.threshold is not None)


def scores(guess: Guess, wanted: Iterable[Metric]) -> dict[str, float]:
    """A score that these rows leave undefined is left out."""
    found = {metric.name: metric(guess) for metric in wanted}
    return {name: score for name, score in found.items() if not math.isnan(score)}


def interval(metric: Metric, guess: Guess, units: Indices, score: float) -> list[float] | None:
    """A 95% interval by the jackknife, or None if the rows are too few.

    `units` numbers the rows' groups or times. Blocks of neighbouring units are left out whole, so
    rows that resemble each other do not count as independent.
    """
    units = np.unique(units, return_inverse=True)[1]
    n_units, step = int(units.max()) + 1, 1 + len(units) // _INTERVAL_ROWS
    step = min(step, 1 + n_units // (2 * _BLOCKS))
    n_blocks = min(_BLOCKS, n_units)
    blocks, used = units * n_blocks // n_units, units % step == 0
    if n_blocks < 3:
        return None
    each = [metric(guess.at(np.flatnonzero(used & (blocks != b)))) for b in range(n_blocks)]
    variance = (n_blocks - 1) * np.var(each) * used.mean()
    t = stats.t.ppf(0.975, n_blocks - 1)
    if metric.best and guess.scores is not None:
        spread = score * (1 - score)
        # If the blocks agree, or the score is undefined without one, they show no variance.
        n = spread / variance if spread and variance > 1e-15 else _trials(metric, guess, units)
        return wilson(score, n, t).tolist()
    if math.isnan(variance):
        return None
    low, high = score - t * variance**0.5, score + t * variance**0.5
    return [float(low), float(min(high, 1))] if metric.best else [float(max(low, 0)), float(high)]


def _trials(metric: Metric, guess: Guess, units: Indices) -> float:
    """The number of independent cases that a classifier's score rests on."""
    if metric in (PRECISION, RECALL):
        labels = guess.predicted if metric is PRECISION else guess.truth
        return len(np.unique(units[labels == guess.positive]))
    if metric is OF_CLASSES["accuracy"]:
        return int(units.max()) + 1
    # A mean over the classes is as uncertain as if each had their harmonic mean size.
    sizes = [len(np.unique(units[guess.truth == k])) for k in np.unique(guess.truth)]
    return min(len(sizes) * stats.hmean(sizes), int(units.max()) + 1)


def wilson(share: Floats | float, n: Floats | float, t: float) -> Floats:
    """The ends of Wilson's interval of t standard errors, for a share of n trials.

    It stays within 0 and 1, and a perfect score on few rows does not look certain.
    """
    pull = t**2 / n
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return np.clip([(share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1)], 0, 1)


def baselines(
    X: Matrix, truth: Floats, X_new: Matrix, like: Guess, threshold: float | None
) -> dict[str, Guess]:
    """What a linear and a constant model of X and `truth` say of the rows that `like` is of."""
    step, n_new = 1 + len(truth) // _BASELINE_ROWS, len(like.truth)
    if like.scores is None:
        linear = Ridge().fit(X[::step], truth[::step]).predict(X_new)
        values = {"ridge regression": linear, "always the mean": np.full(n_new, truth.mean())}
        return {name: like._replace(predicted=each) for name, each in values.items()}
    shares = np.bincount(truth, minlength=like.scores.shape[1]) / len(truth)
    rows = np.union1d(np.arange(0, len(truth), step), np.unique(truth, return_index=True)[1])
    with warnings.catch_warnings(action="ignore"):  # about its convergence
        logistic = LogisticRegression(max_iter=200).fit(X[rows], truth[rows])
    linear = np.zeros(like.scores.shape)
    linear[:, logistic.classes_] = logistic.predict_proba(X_new)
    chances = {"logistic regression": linear, "always the commonest": np.tile(shares, (n_new, 1))}
    return {
        name: Guess(like.truth, p.argmax(axis=1), p, p, like.positive).decided_at(threshold)
        for name, p in chances.items()
    }
