"""How a search scores a fold's validation rows, and what it says when that cannot be done."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils.validation import _check_method_params

from karush.estimators.validation import TrainingSet
from karush.runtime.arrays import Floats, Given, Indices, take

#: A metric's name, or a function of (estimator, X, y).
Scorer: TypeAlias = str | Callable[..., float] | None


@dataclass(frozen=True)
class Scoring:
    #: None for accuracy or R², which need no estimator.
    scorer: Callable[..., float] | None
    #: The scorer's keyword arguments, for all the rows.
    metadata: dict[str, Given]
    #: Each row's weight in a score. A row of no weight is not scored at all.
    weights: Floats

    @classmethod
    def of(
        cls,
        estimator: BaseEstimator,
        scoring: Scorer,
        data: TrainingSet,
        weighted: bool,
        requested: dict[str, Given] | None,
    ) -> Self:
        """`requested` is the metadata that routing has for the scorer, if it takes part in that."""
        if scoring in (None, "accuracy" if is_classifier(estimator) else "r2"):
            return cls(None, {}, data.weights)
        scorer = check_scoring(estimator, scoring)
        needs = getattr(scorer, "_response_method", None)
        if needs == "predict_proba" and not hasattr(estimator, needs):
            raise ValueError(
                f"scoring={scoring!r} needs probabilities. Use SVCCV(probability=True), or a score "
                "of the decision values, such as 'roc_auc'."
            )
        if requested is not None:
            weights = np.asarray(requested.get("sample_weight", 1.0), float)
            return cls(scorer, requested, np.broadcast_to(weights, data.weights.shape))
        weighs = weighted and _takes_weights(scorer)
        return cls(scorer, {"sample_weight": data.weights} if weighs else {}, data.weights)

    @classmethod
    def balanced(cls, data: TrainingSet) -> Self:
        """Accuracy in which the class weights count, or else R².

        Plain accuracy would lead a search to the cell that best undoes the class weights.
        """
        by_class = 1.0 if data.class_weights is None else data.class_weights[data.targets]
        return cls(None, {}, data.weights * by_class)

    @property
    def reads_probabilities(self) -> bool:
        """Calibration costs several solutions, so it is spared for a scorer that needs none."""
        methods = getattr(self.scorer, "_response_method", "predict_proba")
        return "proba" in (methods if isinstance(methods, str) else methods[0])

    def score(self, model: BaseEstimator, data: TrainingSet, rows: Indices) -> float:
        """The scorer's verdict on some rows."""
        assert self.scorer is not None
        X = take(data.given if hasattr(data.given, "iloc") else data.X, rows)
        y = data.targets[rows] if data.labels is None else data.labels[data.targets[rows]]
        try:
            return self.scorer(
                model, X, y, **_check_method_params(data.targets, self.metadata, rows)
            )
        except ValueError as error:
            if cause := _absent_classes(data, rows):
                raise ValueError(f"{cause} The scorer said: {error}") from error
            raise


def _takes_weights(scorer: Callable[..., float]) -> bool:
    """As GridSearchCV decides it, with the same kind of warning."""
    if hasattr(scorer, "_accept_sample_weight"):
        takes = scorer._accept_sample_weight()
    else:
        takes = "sample_weight" in inspect.signature(scorer).parameters
    if not takes:
        message = f"The scoring {scorer} takes no sample_weight, so the scores are unweighted."
        warnings.warn(message, stacklevel=5)
    return takes


def accuracies(predicted: Indices, codes: Indices, weights: Floats) -> Floats:
    """For each row of predictions."""
    shares = weights / weights.sum()
    return np.array([shares[own == codes].sum() for own in predicted])


def r2_scores(predicted: Floats, targets: Floats, weights: Floats) -> Floats:
    """For each row of predictions, with `r2_score`'s rules for constant targets and for one."""
    shares = weights / weights.sum()
    errors = (np.square(predicted - targets) * shares).sum(axis=1)
    if np.ptp(targets):
        return 1 - errors / (np.square(targets - (targets * shares).sum()) * shares).sum()
    return 1.0 * (errors == 0) if len(targets) > 1 else np.nan * errors


def _absent_classes(data: TrainingSet, rows: Indices) -> str | None:
    """What to say if a fold's validation rows lack a class."""
    absent = [] if data.labels is None else np.delete(data.labels, data.targets[rows]).tolist()
    if not absent:
        return None
    others = f" (nor of {len(absent) - 1} more)" if len(absent) > 1 else ""
    return (
        f"A validation fold could not be scored, and it has no row of class {absent[0]!r}{others}. "
        "Use stratified folds, no more of them than the rarest class has rows, or a scoring that "
        "does not need every class, such as 'accuracy'."
    )


def require_a_score(scores: Floats, data: TrainingSet, tests: Sequence[Indices]) -> None:
    """Refuse scores, by cell and fold, that leave no cell with a mean."""
    missing = np.isnan(scores)
    if not missing.any(axis=1).all():
        return
    rows = tests[missing.sum(axis=0).argmax()]
    cause = _absent_classes(data, rows) or "Choose a scoring that is defined on every fold."
    if data.labels is None and len(rows) == 1:
        cause = "A fold has one row: R² needs two rows, but 'neg_mean_squared_error' does not."
    raise ValueError(f"Every score is NaN. {cause}")
