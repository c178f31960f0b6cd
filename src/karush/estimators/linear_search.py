"""Linear SVMs that choose C by cross-validation, along a path of warm starts."""

import math
from functools import partial

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from karush.certificate import converged
from karush.costs import LINEAR_GROUP_VALUE_CYCLES
from karush.estimators.base import Seed, keep_arguments
from karush.estimators.docs import documented
from karush.estimators.fold_scores import Scorer, accuracies, r2_scores
from karush.estimators.grid import Cell, CrossValidation, Study
from karush.estimators.lazy import LazyScoreMixin
from karush.estimators.linear import LinearEstimator, LinearSVC, LinearSVR
from karush.estimators.search import Search, SearchProgress, axis, spread
from karush.estimators.validation import ClassWeight, TrainingSet
from karush.linear.data import LinearData, LinearTask
from karush.linear.fit import LinearFit
from karush.linear.solve import group_size
from karush.model import Model
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given
from karush.spec import Spec
from karush.training.grid_search import gains, mean_score, origin

#: The walk begins this many factors of four below the data's own scale, where fits are quick.
_STEPS_BELOW = 2
#: It ends after so many steps without a gain. Those are the largest Cs, and the slowest fits.
_PATIENCE = 2
#: It never takes more steps than this, which span 18 orders of magnitude.
_MOST_STEPS = 30
#: While the penalty rules a weight, it grows fourfold with C. So if |w| has grown by this factor,
#: some columns in small units have yet to count, and level scores do not end the walk.
_STILL_GROWING = 1.5
#: An intercept that has grown by this factor is still ruled by its penalty, as when the columns are
#: in large units. Until it is free, even falling scores do not end the walk.
_STILL_HELD = 3.0


class LinearPath(CrossValidation[LinearEstimator]):
    """The folds share one design matrix, and each starts from its own solution at the last C."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        spec = self._estimator._spec(self._data.weights)
        self._rows = LinearData(_task(spec, self._data), self._data.X)
        self._seed = self._estimator._options().seed
        self._models: list[Model | None] = [None] * len(self._trains)
        #: For each C, the root of the sum of |w|² over the folds, with the intercepts.
        self.lengths: dict[float, float] = {}
        #: The same, of the intercepts alone, if they are penalised.
        self.intercepts: dict[float, float] = {}

    @property
    def mean_norm(self) -> float:
        """The mean of |x|², or 1 if all the rows are zero."""
        return float(np.average(self._rows.design.rows.norms, weights=self._data.weights)) or 1.0

    def evaluate(self, C: float) -> Floats:
        """Add the cell to `scores`, and give its score on each fold."""
        design, folds = self._rows.design, range(len(self._trains))
        groups = len(self._rows.groups(group_size(design)))
        cycles = groups * design.n_rows * design.row_length * LINEAR_GROUP_VALUE_CYCLES
        # The threads go to the folds, unless a fold's classes can keep more of them busy.
        at_once = 1 if groups > len(folds) else math.inf
        models = threads.scheduled(
            partial(self._solve, C), folds, [cycles] * len(folds), at_once, in_order=True
        )
        self.failures += sum(not _reached_tol(model) for model in models)
        self.lengths[C] = math.hypot(*map(_length, models))
        intercepts = np.linalg.norm([model.intercepts for model in models])
        self.intercepts[C] = float(intercepts) * self._estimator.penalize_intercept
        self.scores[None, C] = np.array([self._score(C, *each) for each in enumerate(models)])
        return self.scores[None, C]

    def _solve(self, C: float, number: int) -> Model:
        fold, start = self._trains[number], self._models[number]
        spec = self._with(C=C)._spec(fold.weights)
        rows = self._rows.with_task(_task(spec, fold))
        model = LinearFit(spec, rows, self._estimator._limits(), self._seed, start).run()
        self._models[number] = model
        return model

    def _score(self, C: float, number: int, model: Model) -> float:
        data, rows, scoring = self._data, self._study.tests[number], self._study.scoring
        if scoring.scorer is not None:
            estimator = self._with(C=C)
            estimator._adopt_fit(model, self._trains[number])
            return scoring.score(estimator, data, rows)
        X, truth = data.X[rows], (data.targets[rows], scoring.weights[rows])
        if data.labels is None:
            return r2_scores(model.decisions(X).T, *truth)[0]
        return accuracies(model.classes(X)[None], *truth)[0]


def _task(spec: Spec, data: TrainingSet) -> LinearTask:
    return LinearTask.of(spec, data.targets, data.weights, data.class_weights)


def _reached_tol(model: Model) -> bool:
    return model.outcome is not None and bool(converged(model.outcome.figures).all())


def _length(model: Model) -> float:
    return math.hypot(np.linalg.norm(np.asarray(model.weights)), np.linalg.norm(model.intercepts))


def _walk(path: LinearPath, first: float, progress: SearchProgress) -> None:
    """Raise C in factors of four while that may help. If the first was the best, lower it."""

    def visit(C: float) -> Floats:
        progress.begin(0.25)
        scores = path.evaluate(C)
        progress.advance(1.0)
        return scores

    C, best, chosen, idle = first, visit(first), first, 0
    while idle < _PATIENCE and len(path.scores) < _MOST_STEPS:
        scores = visit(C := 4 * C)
        # An L1 model is all zeros up to some C.
        growing = path.lengths[C] >= _STILL_GROWING * path.lengths[C / 4]
        held = path.intercepts[C] > _STILL_HELD * path.intercepts[C / 4]
        if gains(scores, best):
            best, chosen, idle = scores, C, 0
        elif not held and not (growing and mean_score(scores) >= mean_score(best) - best.std()):
            idle += 1
    C = first
    while chosen == C and len(path.scores) < _MOST_STEPS:
        if gains(scores := visit(C := C / 4), best):
            best, chosen = scores, C


class LinearSearch(Search):
    """A search over C alone."""

    def _search(self, study: Study) -> tuple[CrossValidation, list[Cell]]:
        path, data = LinearPath(study), study.data
        progress = SearchProgress(path, bool(self.verbose))
        # C is inverse to |x|², and in the targets' units unless the loss is squared like |w|².
        units = 1.0 if self.loss.startswith("squared") else spread(data)
        centre = origin(2 * units * self._unit_cost(data) / path.mean_norm)
        if Cs := axis("Cs", self.Cs, centre, 8, 10):
            progress.begin(1.0)
            for C in sorted(Cs):
                path.evaluate(C)
                progress.advance(1 / len(Cs))
        else:
            _walk(path, centre / 4**_STEPS_BELOW, progress)
        progress.close()
        return path, [(None, C) for C in Cs or sorted(path.lengths)]


@documented
class LinearSVCCV(LazyScoreMixin, ClassifierMixin, LinearSearch):
    """A `LinearSVC` whose C is chosen by cross-validation. It suits wide data, such as text.

    Parameters
    ----------
    Cs : array-like, int or None, default=None
        Values to try, all of them; or how many to spread about the data's own scale. With None,
        C starts below that scale and rises in factors of four until the score stops gaining.
    cv, scoring
        As in `GridSearchCV`. By default the five folds of `SVCCV`, and accuracy, in which
        `class_weight` counts unless `Cs` is given.
    **others
        As for `LinearSVC`. `max_iter` and `max_time` hold for each fit.

    Attributes
    ----------
    {search_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from karush import LinearSVCCV
    >>> search = LinearSVCCV().fit(*load_wine(return_X_y=True))
    >>> search.best_score_ > 0.95, search.certificate_.converged
    (True, True)
    """

    _plain = LinearSVC

    def __init__(
        self,
        *,
        Cs: Given = None,
        cv: Given = None,
        scoring: Scorer = None,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        penalize_intercept: bool = True,
        class_weight: ClassWeight = None,
        average_loss: bool = False,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def decision_function(self, X: Given) -> Floats:
        """The best estimator's decision values."""
        return self._best().decision_function(X)


@documented
class LinearSVRCV(LazyScoreMixin, RegressorMixin, LinearSearch):
    """A `LinearSVR` whose C is chosen by cross-validation.

    Parameters
    ----------
    Cs : array-like, int or None, default=None
        As for `LinearSVCCV`.
    cv, scoring
        As in `GridSearchCV`. By default R², on the five folds of `SVRCV`.
    **others
        As for `LinearSVR`. `epsilon` is in the targets' units, and is not searched. `max_iter` and
        `max_time` hold for each fit.

    Attributes
    ----------
    {search_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from karush import LinearSVRCV
    >>> LinearSVRCV().fit(*load_diabetes(return_X_y=True)).best_score_ > 0.45
    True
    """

    _plain = LinearSVR

    def __init__(
        self,
        *,
        Cs: Given = None,
        cv: Given = None,
        scoring: Scorer = None,
        epsilon: float = 0.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        penalize_intercept: bool = True,
        average_loss: bool = False,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        keep_arguments(self, locals())
