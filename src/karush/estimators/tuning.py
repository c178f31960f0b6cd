"""Estimators that choose C and gamma by cross-validation."""

import inspect
import itertools
import warnings
from numbers import Integral
from typing import ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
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
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from karush.estimators.base import (
    Constraints,
    Seed,
    keep_arguments,
    refitting,
)
from karush.estimators.classifiers import SVC, has_probabilities
from karush.estimators.docs import documented
from karush.estimators.fold_scores import Scorer, Scoring, require_a_score
from karush.estimators.grid import Cell, Grid, Study
from karush.estimators.kernel import KernelChoice, KernelEstimator
from karush.estimators.lazy import LazyScoreMixin, collected, is_lazy
from karush.estimators.single import SVR
from karush.estimators.validation import ClassWeight, TrainingSet
from karush.problem import typical_spread
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given, Labels, Mask
from karush.runtime.progress import Bar
from karush.training import grid_search

_GRID = [None, Interval(Integral, 1, None, closed="left"), "array-like"]


def _spread(targets: Floats) -> float:
    """The standard deviation, unless a few outliers make that far larger than most differences."""
    return min(float(targets.std()), 10 * typical_spread(targets)) or 1.0


def _axis(name: str, given: Given, centre: float, below: int, above: int) -> list[Given] | None:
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


class _Tuned(BaseEstimator):
    """A search over the C and gamma of `_plain`, whose other parameters it shares."""

    _plain: ClassVar[type[KernelEstimator]]
    _parameter_constraints: ClassVar[Constraints] = {
        "Cs": _GRID,
        "gammas": _GRID,
        "cv": ["cv_object"],
        "scoring": [None, str, callable],
    }
    best_estimator_: KernelEstimator
    best_index_: int
    best_params_: dict[str, float | str]
    best_score_: float
    cv_results_: dict[str, Given]
    n_splits_: int
    # With metadata routing, it is the splitter that asks for groups.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def _estimator(self, **parameters: Given) -> KernelEstimator:
        shared = inspect.signature(self._plain).parameters.keys() & vars(self).keys()
        return self._plain(**{**{name: getattr(self, name) for name in shared}, **parameters})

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
        return dict(routed.splitter.split), dict(
            routed.scorer.score
        ) if "scorer" in routed else None

    def _study(
        self, X: Given, y: Given, sample_weight: Given, groups: Given, params: Given
    ) -> Study:
        """The checked data, with its folds and how to score them."""
        estimator = self._estimator()
        estimator._validate_params()
        if self.gammas is not None and not estimator._kernel().has_gamma:
            raise ValueError(
                f"kernel={self.kernel!r} has no gamma, so gammas={self.gammas!r} would be ignored. "
                "Leave gammas out, or choose the kernel 'rbf', 'poly' or 'sigmoid'."
            )
        data = estimator._training_set(X, y, sample_weight)
        to_split, to_score = self._route(sample_weight=sample_weight, groups=groups, **params)
        targets = data.targets if data.labels is None else data.labels[data.targets]
        splitter = check_cv(self.cv, targets, classifier=is_classifier(self))
        rows = np.empty((len(targets), 0)) if is_lazy(X) else X if hasattr(X, "iloc") else data.X
        groups = to_split.pop("groups", collected(groups))
        splits = list(splitter.split(rows, targets, groups, **to_split))
        scoring = Scoring.of(estimator, self.scoring, data, sample_weight is not None, to_score)
        every = np.arange(len(targets))
        tests = [every[test][scoring.weights[test] > 0] for _, test in splits]
        if not tests or not all(map(len, tests)):
            raise ValueError("cv must give at least one split, each with test rows of some weight.")
        return Study(estimator, data, [every[train] for train, _ in splits], tests, scoring)

    def fit(
        self, X: Given, y: Given, sample_weight: Given = None, groups: Given = None, **params: Given
    ) -> Self:
        """Search, then fit and certify the best model on all the rows.

        Weights count in fitting and in scoring. `groups` goes to the splitter. With metadata
        routing, the splitter and the scorer get what they request of these and of `params`.
        """
        self._validate_params()
        _raise_for_params(params, self, "fit")
        study = self._study(X, y, sample_weight, groups, params)
        data, n_splits = study.data, len(study.tests)
        with threads.using(self.n_jobs):
            grid = Grid(study)
            cells = self._search(grid, data)
        scores = np.array([grid.scores[cell] for cell in cells])
        require_a_score(scores, data, study.tests)
        results = _results(cells, scores)
        best = _smoothest(cells, results["rank_test_score"] == 1, grid.gram.kernel.gamma)
        if grid.failures:
            message = (
                f"{grid.failures} of the {len(cells) * n_splits} validation fits did not "
                "reach tol, so their scores may be off. Scale the features, leave out the largest "
                "Cs, or raise max_iter or max_time."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        del grid
        with refitting(self) as new:
            new.best_estimator_ = self._estimator(**results["params"][best])._fit(data)
            new.cv_results_, new.best_index_, new.n_splits_ = results, best, n_splits
            new.best_params_ = results["params"][best]
            new.best_score_ = float(results["mean_test_score"][best])
        return self

    def _search(self, grid: Grid, data: TrainingSet) -> list[Cell]:
        """Score the given grids whole, and climb along any axis that has none."""
        # C is in the targets' units, and inverse to the kernel's.
        spread = 1.0 if data.labels is not None else _spread(data.targets[data.weights > 0])
        cost = spread * (data.weights.sum() if self.average_loss else 1 / data.weights.mean())
        if grid.gram.kernel.explicit:
            cost *= grid.gram.kernel.gamma
        gamma, C = grid_search.origin(grid.gram.kernel.gamma), grid_search.origin(2 * cost)
        Cs, gammas = _axis("Cs", self.Cs, C, 6, 14), _axis("gammas", self.gammas, gamma, 14, 4)
        if not grid.gram.kernel.has_gamma:
            gammas = [None]
        progress = _SearchProgress(grid, bool(self.verbose))

        def cells_at(point: grid_search.GridPoint) -> list[Cell]:
            across, along = gammas or [gamma * 4.0 ** point[0]], Cs or [C * 4.0 ** point[1]]
            return [(g, c) for c in along for g in across]

        def evaluate(points: list[grid_search.GridPoint]) -> list[Floats]:
            progress.begin(1.0 if Cs and gammas else 0.3)
            grid.evaluate(itertools.chain(*map(cells_at, points)), progress.advance)
            return [max((grid.scores[cell] for cell in cells_at(p)), key=np.mean) for p in points]

        local = gammas is None and grid.gram.kernel.local
        finest = (
            grid_search.local_steps(grid.gram, np.flatnonzero(data.weights), gamma) if local else 1
        )
        grid_search.climb(evaluate, (gammas is None, Cs is None), finest)
        progress.close()
        return cells_at((0, 0)) if Cs and gammas else list(grid.scores)

    def __getattr__(self, name: str) -> Given:
        """The best estimator's fitted attributes are this one's too."""
        if name.endswith("_") and not name.startswith("_") and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        return super().__getattribute__(name)

    def _best(self) -> KernelEstimator:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def predict(self, X: Given) -> Labels:
        """The best estimator's predictions."""
        return self._best().predict(X)


class _SearchProgress:
    """A bar for work that comes in batches, each taking a share of what is left."""

    def __init__(self, grid: Grid, shown: bool) -> None:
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
    means = scores.mean(axis=1)
    # Means that differ only by rounding are ties.
    ranked = [-np.inf if np.isnan(mean) else float(f"{mean:.12g}") for mean in means]
    results.update(mean_test_score=means, std_test_score=scores.std(axis=1))
    results["rank_test_score"] = rankdata(-np.array(ranked), method="min").astype(np.int32)
    return results


def _smoothest(cells: list[Cell], tied: Mask, scale: float) -> int:
    """Of the tied cells, the one of least C, and then of least gamma."""

    def roughness(index: int) -> tuple[float, float]:
        gamma, C = cells[index]
        return C, gamma if isinstance(gamma, float) else scale

    return min(np.flatnonzero(tied).tolist(), key=roughness)


@documented
class SVCCV(LazyScoreMixin, ClassifierMixin, _Tuned):
    """An `SVC` whose C and gamma are chosen by cross-validation.

    Parameters
    ----------
    {search_parameters}
    **others
        As for `SVC`. `max_iter` and `max_time` hold for each fit. With `probability`, the final
        model is calibrated; the folds are too only if `scoring` needs probabilities.

    Attributes
    ----------
    {search_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from karush import SVCCV
    >>> search = SVCCV().fit(*load_iris(return_X_y=True))
    >>> search.best_score_ > 0.97, search.certificate_.converged
    (True, True)
    """

    _plain = SVC

    def __init__(
        self,
        *,
        Cs: Given = None,
        gammas: Given = None,
        cv: Given = None,
        scoring: Scorer = None,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        probability: bool = False,
        class_weight: ClassWeight = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        average_loss: bool = False,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        max_vectors: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def decision_function(self, X: Given) -> Floats:
        """The best estimator's decision values."""
        return self._best().decision_function(X)

    @available_if(has_probabilities)
    def predict_proba(self, X: Given) -> Floats:
        """The best estimator's class probabilities."""
        return self._best().predict_proba(X)

    @available_if(has_probabilities)
    def predict_log_proba(self, X: Given) -> Floats:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


@documented
class SVRCV(LazyScoreMixin, RegressorMixin, _Tuned):
    """An `SVR` whose C and gamma are chosen by cross-validation.

    Parameters
    ----------
    {search_parameters}
    **others
        As for `SVR`. `epsilon` is in the targets' units, and is not searched. `max_iter` and
        `max_time` hold for each fit.

    Attributes
    ----------
    {search_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from karush import SVRCV
    >>> SVRCV().fit(*load_diabetes(return_X_y=True)).best_score_ > 0.45
    True
    """

    _plain = SVR

    def __init__(
        self,
        *,
        Cs: Given = None,
        gammas: Given = None,
        cv: Given = None,
        scoring: Scorer = None,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        epsilon: float = 0.1,
        average_loss: bool = False,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        max_vectors: int | None = None,
        random_state: Seed = None,
    ) -> None:
        keep_arguments(self, locals())
