"""The models inside scikit-learn's meta-estimators, each with the data that it was fitted on."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV, check_cv
from sklearn.multiclass import OneVsRestClassifier, _ConstantPredictor
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from karush.certificate import Pair
from karush.inspection.reading import other_data
from karush.runtime.arrays import Given, Indices

#: A fold's certificate goes by this and its number.
FOLD = "fold"
_SAME_FOLDS = (
    "CalibratedClassifierCV does not keep its folds, so its cv must give the same ones again: a "
    "number, a list of splits, or a splitter whose random_state is a number."
)


class Member(NamedTuple):
    model: BaseEstimator
    #: Gives its X, y and sample weights.
    data: Callable[[], tuple[Given, Given, Given]]
    #: Its name among the others.
    key: Pair
    #: What to add to an error about it.
    note: str
    #: The labels that its classes 1 and 0 stand for, if it does not have the labels themselves.
    classes: Pair | None = None


def members_of(model: BaseEstimator, X: Given, y: Given, weights: Given) -> list[Member]:
    """Empty unless it is a wrapper or an ensemble that is known here."""
    if not (find := next((_FINDERS[kind] for kind in _FINDERS if isinstance(model, kind)), None)):
        return []
    check_is_fitted(model)
    if y is None:
        raise ValueError(f"A {type(model).__name__} needs the y that was given to fit.")
    return find(model, X, y, weights)


def _only(inner: BaseEstimator, X: Given, y: Given, weights: Given) -> list[Member]:
    return [Member(inner, lambda: (X, y, weights), (FOLD, 0), "This is of the inner model.")]


def _thresholded(model: BaseEstimator, X: Given, y: Given, weights: Given) -> list[Member]:
    return _only(getattr(model, "estimator_", model.estimator), X, y, weights)


def _target_transformed(model: BaseEstimator, X: Given, y: Given, weights: Given) -> list[Member]:
    targets = model.transformer_.transform(np.reshape(np.asarray(y), (-1, 1)))
    return _only(model.regressor_, X, np.ravel(targets), weights)


def _one_against_rest(model: BaseEstimator, X: Given, y: Given, weights: Given) -> list[Member]:
    if not model.multilabel_ and not np.array_equal(found := np.unique(y), model.classes_):
        raise other_data(f"its classes are {model.classes_}, and those of y are {found}")
    labels, columns = model.classes_.tolist(), model.label_binarizer_.transform(y).tocsc()
    one = len(model.estimators_) < len(labels)
    names = [(labels[1], labels[0])] if one else [(label, "rest") for label in labels]

    def data(number: int) -> tuple[Given, Given, Given]:
        return X, columns[:, [number]].toarray().ravel(), weights

    return [
        Member(member, partial(data, number), name, f"This is of the model for {name}.", name)
        for number, (name, member) in enumerate(zip(names, model.estimators_, strict=True))
        if not isinstance(member, _ConstantPredictor)  # for a label that every row has, or none
    ]


def _calibrated(model: BaseEstimator, X: Given, y: Given, weights: Given) -> list[Member]:
    fitted = [each.estimator for each in model.calibrated_classifiers_]
    (X,), y = indexable(X), np.ravel(y)
    if model.method == "temperature" and isinstance(y[0], str) and 0 in fitted[0].classes_.tolist():
        y = np.searchsorted(model.classes_, y)  # as that method fits on the labels' places
    routed, frozen = get_config()["enable_metadata_routing"], isinstance(fitted[0], FrozenEstimator)
    if not (routed or frozen or has_fit_parameter(fitted[0], "sample_weight")):
        weights = None  # they went to the calibration alone
    if frozen or not model.ensemble or (isinstance(model.cv, str) and model.cv == "prefit"):
        return _only(fitted[0], X, y, weights)
    trains = [train for train, _ in check_cv(model.cv, y, classifier=True).split(X, y)]
    if len(trains) != len(fitted):
        raise ValueError(_SAME_FOLDS)

    def data(rows: Indices) -> tuple[Given, Given, Given]:
        own = weights if np.ndim(weights) == 0 else np.asarray(weights)[rows]
        return _safe_indexing(X, rows), y[rows], own

    return [
        Member(member, partial(data, rows), (FOLD, number), _SAME_FOLDS)
        for number, (member, rows) in enumerate(zip(fitted, trains, strict=True))
    ]


_FINDERS = {
    OneVsRestClassifier: _one_against_rest,
    CalibratedClassifierCV: _calibrated,
    FixedThresholdClassifier: _thresholded,
    TunedThresholdClassifierCV: _thresholded,
    TransformedTargetRegressor: _target_transformed,
}
