"""Estimators that choose C and gamma by cross-validation."""

import itertools
from typing import ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if

from karush.estimators.base import Constraints, Estimator, Seed, keep_arguments
from karush.estimators.classifiers import SVC, has_probabilities
from karush.estimators.docs import documented
from karush.estimators.fold_scores import Scorer
from karush.estimators.grid import Cell, CrossValidation, Grid, Study
from karush.estimators.kernel import KernelChoice
from karush.estimators.lazy import LazyScoreMixin
from karush.estimators.search import AXIS, Search, SearchProgress, axis, spread
from karush.estimators.single import SVR
from karush.estimators.validation import ClassWeight, TrainingSet
from karush.runtime.arrays import Floats, Given
from karush.training import grid_search

#: epsilon="scale" is this share of the targets' spread, as SVR's default is of a spread of 1.
_EPSILON_SHARE = 0.1
#: That spread is at most so many typical distances, lest outliers put most rows inside the tube.
_EPSILON_MOST_DISTANCES = 3


class KernelSearch(Search):
    """A search over C and gamma."""

    _parameter_constraints: ClassVar[Constraints] = {
        **Search._parameter_constraints,
        "gammas": AXIS,
    }

    def _check_axes(self, estimator: Estimator) -> None:
        if self.gammas is not None and not estimator._kernel().has_gamma:
            raise ValueError(
                f"kernel={self.kernel!r} has no gamma, so gammas={self.gammas!r} would be ignored. "
                "Leave gammas out, or choose a kernel that has one, such as 'rbf'."
            )

    def _search(self, study: Study) -> tuple[CrossValidation, list[Cell]]:
        """Score the given grids whole, and climb along any axis that has none."""
        grid, data = Grid(study), study.data
        # C is in the targets' units, and inverse to the kernel's.
        cost = spread(data) * self._unit_cost(data)
        if grid.gram.kernel.explicit:
            cost *= grid.gram.kernel.gamma
        gamma, C = grid_search.origin(grid.gram.kernel.gamma), grid_search.origin(2 * cost)
        Cs, gammas = axis("Cs", self.Cs, C, 6, 14), axis("gammas", self.gammas, gamma, 14, 4)
        if not grid.gram.kernel.has_gamma:
            gammas = [None]
        progress = SearchProgress(grid, bool(self.verbose))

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
        return grid, cells_at((0, 0)) if Cs and gammas else list(grid.scores)


@documented
class SVCCV(LazyScoreMixin, ClassifierMixin, KernelSearch):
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
        device: str | None = None,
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
class SVRCV(LazyScoreMixin, RegressorMixin, KernelSearch):
    """An `SVR` whose C and gamma are chosen by cross-validation.

    Parameters
    ----------
    {search_parameters}
    epsilon : float, 'scale' or 'auto', default='auto'
        As for `SVR`, and not searched. 'scale' is a tenth of the targets' standard deviation, or
        less if they have outliers. 'auto' is that, or 0.1 as in `SVR` if `Cs` is given.
        `best_estimator_.epsilon` is the value that was used.
    **others
        As for `SVR`. `max_iter` and `max_time` hold for each fit.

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
    _parameter_constraints: ClassVar[Constraints] = {
        **KernelSearch._parameter_constraints,
        "epsilon": [*SVR._parameter_constraints["epsilon"], StrOptions({"scale", "auto"})],
    }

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
        epsilon: float | str = "auto",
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
        device: str | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _estimator(self) -> Estimator:
        """Until there are targets to measure, their spread counts as 1."""
        estimator = super()._estimator()
        if isinstance(self.epsilon, str):
            estimator.epsilon = _EPSILON_SHARE
        return estimator

    def _follow_scale(self, estimator: Estimator, data: TrainingSet) -> None:
        if self.epsilon == "scale" or (self.epsilon == "auto" and self.Cs is None):
            estimator.epsilon = _EPSILON_SHARE * spread(data, _EPSILON_MOST_DISTANCES)
