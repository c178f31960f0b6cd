"""Score cells of (gamma, C) by cross-validation, for an estimator whose data is already checked."""

import copy
import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from karush.estimators.base import KernelEstimator
from karush.estimators.lazy import cluster_of_joblib, is_lazy
from karush.estimators.validation import TrainingSet
from karush.gram import Gram
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, take
from karush.training.cross_validation import Column, Fold, GridSolver, held_out_decisions
from karush.training.formulations import Formulation
from karush.training.pairs import class_pairs
from karush.training.voting import tally

#: (gamma, C). Gamma is None for a kernel that has none.
Cell = tuple[Any, float]


@dataclass(frozen=True)
class Study:
    estimator: KernelEstimator
    data: TrainingSet
    splits: Sequence[tuple[Indices, Indices]]
    scoring: Any
    #: Whether the scorer is to be given the sample weights.
    weighted: bool


def _takes_weights(scorer: Any) -> bool:
    """As GridSearchCV decides it, with the same kind of warning."""
    if hasattr(scorer, "_accept_sample_weight"):
        takes = scorer._accept_sample_weight()
    else:
        takes = "sample_weight" in inspect.signature(scorer).parameters
    if not takes:
        message = f"The scoring {scorer} takes no sample_weight, so the scores are unweighted."
        warnings.warn(message, stacklevel=4)
    return takes


def _reads_probabilities(scorer: Any) -> bool:
    """Calibration costs several solutions, so it is spared for a scorer that says it needs none."""
    methods = getattr(scorer, "_response_method", "predict_proba")
    return "proba" in (methods if isinstance(methods, str) else methods[0])


def _score_elsewhere(study: Study, fold: int, gamma: Any, Cs: Sequence[float]) -> tuple[Any, int]:
    """One fold's scores along C and how many fits fell short, as a task for a cluster."""
    grid = Grid(replace(study, splits=study.splits[fold : fold + 1]))
    scores = grid._score_here([Column(gamma, Cs, grid._grams(gamma))], lambda _: None)
    return scores[0], grid.failures


class Grid:
    """A fold is the whole training set with the weights of its other rows set to zero."""

    def __init__(self, study: Study) -> None:
        estimator, data, splits, scoring = study.estimator, study.data, study.splits, study.scoring
        self._study, self._estimator, self._data = study, estimator, data
        n = len(data.weights)
        self._tests = [np.arange(n)[test] for _, test in splits]
        copies = (np.bincount(np.arange(n)[train], minlength=n) for train, _ in splits)
        try:
            self._trains = [estimator._weighed(data, data.weights * count) for count in copies]
        except ValueError as error:
            raise ValueError(
                "The training rows of a fold have only one class. Shuffle or stratify the folds, "
                "or give every class at least two rows."
            ) from error
        plain = scoring in (None, "accuracy" if is_classifier(estimator) else "r2")
        self._scorer = None if plain else check_scoring(estimator, scoring)
        self._scorer_weighs = study.weighted and not plain and _takes_weights(self._scorer)
        limits = estimator._limits()
        self.gram, self.kernel = estimator._gram(
            data.X, data.weights, estimator._formulation(data.weights), limits.memory
        )
        folds = [Fold(estimator._tasks(fold), partial(self._at, fold)) for fold in self._trains]
        self._solver = GridSolver(folds, limits, float(estimator.max_time or math.inf))
        #: Each cell's score on each fold.
        self.scores: dict[Cell, Floats] = {}
        #: How many fits did not reach the tolerance.
        self.failures = 0
        self._sent: Any = None

    def _with(self, **parameters: Any) -> Any:
        estimator: Any = copy.copy(self._estimator)
        vars(estimator).update(parameters)
        return estimator

    def _at(self, fold: TrainingSet, C: float) -> Formulation:
        return self._with(C=C)._formulation(fold.weights)

    def _grams(self, gamma: Any) -> list[Gram]:
        """Each fold's matrix. 'scale' is measured on the fold's own rows."""
        gram: Any = self.gram
        if gamma is None:
            return [gram] * len(self._trains)
        if not isinstance(gamma, str):
            return [gram.with_gamma(gamma)] * len(self._trains)
        own = self._with(gamma=gamma)
        settled = (own._gram(f.X, f.weights, self._at(f, 1.0))[1].gamma for f in self._trains)
        return [gram.with_gamma(value) for value in settled]

    def evaluate(self, cells: Iterable[Cell], advance: Callable[[float], None]) -> None:
        """Add the cells to `scores`, telling `advance` each share of the work that is done."""
        by_gamma: dict[Any, set[float]] = {}
        for gamma, C in cells:
            by_gamma.setdefault(gamma, set()).add(C)
        columns = [Column(gamma, sorted(Cs), self._grams(gamma)) for gamma, Cs in by_gamma.items()]
        # A large gamma is the slowest, and should not be left to run alone at the end.
        columns.sort(key=lambda column: -column.gamma if isinstance(column.gamma, float) else 0)
        client = cluster_of_joblib()
        spread = client is not None and not is_lazy(self._data.given)
        scores = self._score_on(client, columns) if spread else self._score_here(columns, advance)
        for number, column in enumerate(columns):
            table = np.array(scores[number * len(self._tests) : (number + 1) * len(self._tests)])
            self.scores.update({(column.gamma, C): table[:, k] for k, C in enumerate(column.Cs)})

    def _score_here(self, columns: list[Column], advance: Callable[[float], None]) -> list[Any]:
        """The scores along C, for each column and fold."""
        self._solver.solve(columns, advance)
        self.failures = self._solver.failures
        jobs = list(itertools.product(columns, range(len(self._tests))))
        if self._scorer is None:
            return threads.side_by_side(lambda job: self._plain_scores(*job), jobs)
        # A user's scorer need not be safe in threads.
        return [[self._score(column, fold, C) for C in column.Cs] for column, fold in jobs]

    def _score_on(self, client: Any, columns: list[Column]) -> list[Any]:
        """The same, on a Dask cluster. Each worker is sent the data once, for all the batches."""
        if self._sent is None:
            (self._sent,) = client.scatter([self._study], broadcast=True, hash=False)
        results = Parallel(n_jobs=-1)(
            delayed(_score_elsewhere)(self._sent, fold, column.gamma, column.Cs)
            for column, fold in itertools.product(columns, range(len(self._tests)))
        )
        self.failures += sum(failures for _, failures in results)
        return [scores for scores, _ in results]

    def _plain_scores(self, column: Column, fold: int) -> Any:
        """Accuracy or R² at every C, from one evaluation of each kernel value."""
        rows, data = self._tests[fold], self._data
        models = [self._solver.solved[column.gamma, C][fold] for C in column.Cs]
        decisions = held_out_decisions(column.grams[fold], rows, models, self._estimator.tol)
        targets, weights = data.targets[rows], data.weights[rows] / data.weights[rows].sum()
        if data.labels is None:
            errors = (np.square(decisions[:, 0] - targets) * weights).sum(axis=1)
            spread = (np.square(targets - (targets * weights).sum()) * weights).sum()
            if np.ptp(targets):
                return 1 - errors / spread
            return 1.0 * (errors == 0) if len(rows) > 1 else np.nan * errors  # as r2_score has it
        k, break_ties = len(data.labels), vars(self._estimator)["break_ties"]
        pairs = class_pairs(k)
        counts = (tally(values, pairs, k, np.ones(len(pairs))) for values in decisions)
        return [weights[count.winners(break_ties) == targets].sum() for count in counts]

    def _score(self, column: Column, fold: int, C: float) -> float:
        """The user's scorer, on a real estimator that holds the fold's solution."""
        assert self._scorer is not None
        rows, train, gram = self._tests[fold], self._trains[fold], column.grams[fold]
        kernel = getattr(gram, "kernel", self.kernel)
        model = self._with(C=C, gamma=kernel.gamma, probability=False, verbose=False)
        model._adopt(train, kernel, gram, self._solver.solved[column.gamma, C][fold])
        if getattr(self._estimator, "probability", False) and _reads_probabilities(self._scorer):
            model.probability = model.warm_start = True
            model._fit(train)
        X = take(train.given if hasattr(train.given, "iloc") else train.X, rows)
        y = train.targets[rows] if train.labels is None else train.labels[train.targets[rows]]
        extra = {"sample_weight": self._data.weights[rows]} if self._scorer_weighs else {}
        return self._scorer(model, X, y, **extra)
