"""What the searches share: their folds, their results, and the final fit."""

import copy
import inspect
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from numbers import Integral
from typing import ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils._param_validation import Interval
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    _raise_for_params,
    _routing_enabled,
    process_routing,
)
from sklearn.utils.validation import check_is_fitted

from karush.estimators.base import Constraints, Convertible, Estimator, refitting
from karush.estimators.default_folds import default_folds
from karush.estimators.fold_scores import Scoring, require_a_score
from karush.estimators.grid import Cell, CrossValidation, Study
from karush.estimators.lazy import collected, is_lazy
from karush.estimators.validation import TrainingSet, check_groups
from karush.problem import typical_spread
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given, Labels
from karush.runtime.progress import Bar
from karush.training.grid_search import mean_score

AXIS = [None, Interval(Integral, 1, None, closed="left"), "array-like"]


def spread(data: TrainingSet, most: float = 10) -> float:
    """The targets' standard deviation, but for outliers' sake at `most` so many typical distances.

    For classes and for constant targets it is 1.
    """
    targets = data.targets[data.weights > 0]
    if data.labels is not None or not np.ptp(targets):
        return 1.0
    variance = np.cov(targets, aweights=data.weights[data.weights > 0], bias=True)
    return min(float(np.sqrt(variance)), most * typical_spread(targets)) or 1.0


def axis(name: str, given: Given, centre: float, below: int, above: int) -> list[Given] | None:
    """The values to try. A count spreads them over so many octaves about the centre."""
    if given is None:
        return None
    if isinstance(given, Integral):
        octaves = np.linspace(-below, above, int(given)) if int(given) > 1 else np.zeros(1)
        return (centre * 2.0**octaves).tolist()
    words = ("scale", "auto") if name == "gammas" else ()
    values = list(dict.fromkeys(v if isinstance(v, str) else float(v) for v in given))
    if not values or not all(v in words if isinstance(v, str) else 0 < v < np.inf for v in values):
        also = ", 'scale' or 'auto'" if words else ""
        raise ValueError(f"{name} must list positive, finite numbers{also}; got {given!r}.")
    return values


class Search(Convertible, BaseEstimator, ABC):
    """A search over some parameters of `_plain`, whose other parameters it shares."""

    _plain: ClassVar[type[Estimator]]
    _parameter_constraints: ClassVar[Constraints] = {
        "Cs": AXIS,
        "cv": ["cv_object"],
        "scoring": [None, str, callable],
    }
    best_estimator_: Estimator
    best_index_: int
    best_params_: dict[str, float | str]
    best_score_: float
    cv_results_: dict[str, Given]
    n_splits_: int
    # With metadata routing, it is the splitter that asks for groups.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    @abstractmethod
    def _search(self, study: Study) -> tuple[CrossValidation, list[Cell]]:
        """The scored grid, and its cells in the order of `cv_results_`."""

    def _check_axes(self, estimator: Estimator) -> None:
        """Refuse values to try for a parameter that the estimator would ignore."""

    def _follow_scale(self, estimator: Estimator, data: TrainingSet) -> None:
        """Set those of the estimator's parameters that depend on the data, and are not searched."""

    def _estimator(self) -> Estimator:
        shared = inspect.signature(self._plain).parameters.keys() & vars(self).keys()
        return self._plain(**{name: getattr(self, name) for name in shared})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._estimator()).input_tags
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """What `fit` passes on to the splitter, and to a scorer that can make requests."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        if hasattr(self.scoring, "get_metadata_routing"):
            scores = MethodMapping().add(caller="fit", callee="score")
            router.add(scorer=self.scoring, method_mapping=scores)
        return router

    def _route(self, **metadata: Given) -> tuple[dict[str, Given], dict[str, Given] | None]:
        """The metadata that the splitter and the scorer have requested, if they can."""
        given = {name: collected(value) for name, value in metadata.items() if value is not None}
        if not (given and _routing_enabled()):
            return {}, None
        routed = process_routing(self, "fit", **given)
        to_score = dict(routed.scorer.score) if "scorer" in routed else None
        return dict(routed.splitter.split), to_score

    def _study(
        self, X: Given, y: Given, sample_weight: Given, groups: Given, params: Given
    ) -> Study:
        """The checked data, with its folds and how to score them."""
        estimator = self._estimator()
        estimator._validate_params()
        self._check_axes(estimator)
        data = estimator._training_set(X, y, sample_weight)
        self._follow_scale(estimator, data)
        to_route = {} if self.cv is None else {"groups": groups}
        to_split, to_score = self._route(sample_weight=sample_weight, **to_route, **params)
        if (groups := to_split.pop("groups", collected(groups))) is not None:
            data = replace(data, groups=check_groups(groups, len(data.targets)))
        if self.cv is None:
            splits = default_folds(data)
        else:
            y = data.targets if data.labels is None else data.labels[data.targets]
            rows = np.empty((len(y), 0)) if is_lazy(X) else X if hasattr(X, "iloc") else data.X
            splitter = check_cv(self.cv, y, classifier=is_classifier(self))
            splits = list(splitter.split(rows, y, groups, **to_split))
        if self.scoring is None and self.Cs is None:  # a given grid is scored as by GridSearchCV
            scoring = Scoring.balanced(data)
        else:
            scoring = Scoring.of(estimator, self.scoring, data, sample_weight is not None, to_score)
        every = np.arange(len(data.targets))
        tests = [every[test][scoring.weights[test] > 0] for _, test in splits]
        if not tests or not all(map(len, tests)):
            raise ValueError("cv must give at least one split, each with test rows of some weight.")
        return Study(estimator, data, [every[train] for train, _ in splits], tests, scoring)

    def fit(
        self, X: Given, y: Given, sample_weight: Given = None, groups: Given = None, **params: Given
    ) -> Self:
        """Search, then fit and certify the best model on all the rows.

        Weights count in fitting and in scoring. `groups` govern the folds, calibration's too. With
        metadata routing, the splitter and the scorer get what they request of these and `params`.
        """
        self._validate_params()
        _raise_for_params(params, self, "fit")
        study = self._study(X, y, sample_weight, groups, params)
        data, n_splits = study.data, len(study.tests)
        with threads.using(self.n_jobs):
            grid, cells = self._search(study)
        scores = np.array([grid.scores[cell] for cell in cells])
        require_a_score(scores, data, study.tests)
        results = _results(cells, scores)
        tied = np.flatnonzero(results["rank_test_score"] == 1).tolist()
        best = min((grid.roughness(cells[index]), index) for index in tied)[1]
        if grid.failures:
            message = (
                f"{grid.failures} of the {len(cells) * n_splits} validation fits did not "
                "reach tol, so their scores may be off. Scale the features, leave out the largest "
                "Cs, or raise max_iter or max_time."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        del grid
        with refitting(self) as new:
            chosen = copy.copy(study.estimator).set_params(**results["params"][best])
            new.best_estimator_ = chosen._fit(data)
            new.cv_results_, new.best_index_, new.n_splits_ = results, best, n_splits
            new.best_params_ = results["params"][best]
            new.best_score_ = float(results["mean_test_score"][best])
        return self

    def _unit_cost(self, data: TrainingSet) -> float:
        """The C at which a unit of loss in a row of average weight costs 1."""
        return float(data.weights.sum() if self.average_loss else 1 / data.weights.mean())

    def __getattr__(self, name: str) -> Given:
        """The best estimator's fitted attributes are this one's too."""
        if name.endswith("_") and not name.startswith("_") and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        return super().__getattribute__(name)

    def _best(self) -> Estimator:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def predict(self, X: Given) -> Labels:
        """The best estimator's predictions."""
        return self._best().predict(X)


class SearchProgress:
    """A bar for work that comes in batches, each taking a share of what is left."""

    def __init__(self, grid: CrossValidation, shown: bool) -> None:
        self._scores, self._bar = grid.scores, Bar() if shown else None
        self._done = self._batch = 0.0

    def begin(self, share: float) -> None:
        self._batch = share * (1 - self._done)

    def advance(self, share: float) -> None:
        self._done += share * self._batch
        if self._bar and self._bar.due:
            self._bar.draw(self._done, self._remark())

    def close(self) -> None:
        if self._bar:
            self._bar.draw(1.0, self._remark(), last=True)

    def _remark(self) -> str:
        if not self._scores:
            return "cross-validating"
        best = max(scores.mean() for scores in self._scores.values())
        return f"best score {best:.4f} of {len(self._scores)} cells"


def _results(cells: list[Cell], scores: Floats) -> dict[str, Given]:
    """`cv_results_`, laid out as GridSearchCV's."""
    params = [{"C": C} if gamma is None else {"C": C, "gamma": gamma} for gamma, C in cells]
    results: dict[str, Given] = {"params": params}
    for name in params[0]:
        values = [cell[name] for cell in params]
        worded = any(isinstance(value, str) for value in values)
        results[f"param_{name}"] = np.array(values, object if worded else float)
    results.update({f"split{k}_test_score": column for k, column in enumerate(scores.T)})
    ranked = [mean_score(cell) for cell in scores]
    results.update(mean_test_score=scores.mean(axis=1), std_test_score=scores.std(axis=1))
    results["rank_test_score"] = rankdata(-np.array(ranked), method="min").astype(np.int32)
    return results
