"""Score cells of (gamma, C) by cross-validation, for an estimator whose data is already checked."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib.parallel import get_active_backend

from karush.estimators.base import KernelEstimator
from karush.estimators.fold_scores import Scoring, accuracies, r2_scores
from karush.estimators.lazy import is_lazy
from karush.estimators.validation import TrainingSet
from karush.gram import Gram
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.workers import SharedData, Workers
from karush.training.cross_validation import (
    Fold,
    GridSolver,
    Path,
    WarmStarts,
    held_out_predictions,
)
from karush.training.formulations import Formulation
from karush.training.machines import Machines
from karush.training.pairs import class_pairs
from karush.training.voting import tally
from karush.training.warm import Footing

#: (gamma, C). Gamma is None for a kernel that has none.
Cell = tuple[Any, float]
#: Told each share of the work that is done.
Advance = Callable[[float], None]


@dataclass(frozen=True)
class Study:
    estimator: KernelEstimator
    data: TrainingSet
    #: Each fold's training rows, and the validation rows that count in its score.
    trains: Sequence[Indices]
    tests: Sequence[Indices]
    scoring: Scoring


class _Scored(NamedTuple):
    """What is kept of a path: a score and a warm start for each C, and how many fits fell short."""

    scores: Sequence[float] | Floats
    footings: list[Footing]
    failures: int


def _score_on_worker(path: Path, study: Study) -> _Scored:
    return Grid(study)._score_together([path], lambda _: None)[0]


class Grid:
    """A fold is the whole training set with the weights of its other rows set to zero."""

    def __init__(self, study: Study) -> None:
        estimator, data = study.estimator, study.data
        self._study, self._estimator, self._data = study, estimator, data
        self._trains = [self._training_fold(rows) for rows in study.trains]
        limits = estimator._limits()
        self.gram, self.kernel = estimator._gram(
            data.X, data.weights, estimator._formulation(data.weights), limits.memory
        )
        folds = [Fold(estimator._tasks(fold), partial(self._at, fold)) for fold in self._trains]
        self._solver = GridSolver(folds, limits, float(estimator.max_time or math.inf))
        self._starts = WarmStarts(limits.memory)
        self._shared: SharedData[Study] | None = None
        #: Each cell's score on each fold.
        self.scores: dict[Cell, Floats] = {}
        #: How many fits did not reach the tolerance.
        self.failures = 0

    def _training_fold(self, rows: Indices) -> TrainingSet:
        weights = self._data.weights * np.bincount(rows, minlength=len(self._data.weights))
        if not weights.any():
            raise ValueError("cv must give each split training rows of some weight.")
        try:
            return self._estimator._weighed(self._data, weights)
        except ValueError as error:
            raise ValueError(
                "The training rows of a fold have only one class. Shuffle or stratify the folds, "
                "or give every class at least two rows."
            ) from error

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

    def evaluate(self, cells: Iterable[Cell], advance: Advance) -> None:
        """Add the cells to `scores`. A path has no more values of C than fit in memory."""
        by_gamma: dict[Any, set[float]] = {}
        for gamma, C in cells:
            by_gamma.setdefault(gamma, set()).add(C)
        # A large gamma is the slowest, and should not be left to run alone at the end.
        gammas = sorted(by_gamma, key=lambda gamma: -gamma if isinstance(gamma, float) else 0)
        step = self._solver.most_solutions
        firsts = range(0, max(map(len, by_gamma.values())), step)
        for first in firsts:
            paths = [
                Path(gamma, Cs, fold, self._starts.nearest(gamma, Cs[0], fold))
                for gamma in gammas
                if (Cs := sorted(by_gamma[gamma])[first : first + step])
                for fold in range(len(self._trains))
            ]
            self._score(paths, _part_of(advance, 1 / len(firsts)))

    def _score(self, paths: list[Path], advance: Advance) -> None:
        backend = get_active_backend()[0]
        if hasattr(backend, "client") and not is_lazy(self._data.given):  # joblib's Dask backend
            results = self._score_on_cluster(backend, paths, advance)
        else:
            results = self._score_here(paths, advance)
        along_folds: dict[Cell, list[float]] = {}
        for path, result in zip(paths, results, strict=True):
            self._starts.add(path, result.footings)
            self.failures += result.failures
            for C, score in zip(path.Cs, result.scores, strict=True):
                along_folds.setdefault((path.gamma, C), []).append(score)
        self.scores.update({cell: np.array(scores) for cell, scores in along_folds.items()})

    def _score_on_cluster(
        self, backend: Any, paths: list[Path], advance: Advance
    ) -> Iterator[_Scored]:
        """A task for each path. joblib's `Parallel` cannot send data again once it is lost."""
        if self._shared is None:
            workers = Workers(backend.client, self._estimator.max_time)
            self._shared = SharedData(workers, self._study, backend.submit_kwargs)
        # If this search is itself a task, it gives up its worker's thread while it waits.
        with backend.retrieval_context():
            for result in self._shared.map([partial(_score_on_worker, path) for path in paths]):
                advance(1 / len(paths))
                yield result

    def _score_here(self, paths: list[Path], advance: Advance) -> Iterator[_Scored]:
        """As many paths at a time as fit in memory."""
        step = self._solver.most_solutions // max(len(path.Cs) for path in paths)
        for first in range(0, len(paths), step):
            batch = paths[first : first + step]
            yield from self._score_together(batch, _part_of(advance, len(batch) / len(paths)))

    def _score_together(self, paths: list[Path], advance: Advance) -> list[_Scored]:
        grams = {gamma: self._grams(gamma) for gamma in {path.gamma for path in paths}}
        solved = self._solver.solve(paths, grams, advance)
        plain = self._study.scoring.scorer is None

        def score(number: int) -> _Scored:
            path, models = paths[number], [solution.machines for solution in solved[number]]
            rate = self._plain_scores if plain else self._scorers_scores
            return _Scored(
                rate(path, grams[path.gamma][path.fold], models),
                [Footing(machines.support, machines.beta, 1.0) for machines in models],
                sum(not solution.converged for solution in solved[number]),
            )

        # A user's scorer need not be safe in threads.
        return threads.side_by_side(score, range(len(paths)), None if plain else 1)

    def _plain_scores(self, path: Path, gram: Gram, models: list[Machines]) -> Floats:
        """Accuracy or R² at every C."""
        rows, data = self._study.tests[path.fold], self._data
        predicted = partial(held_out_predictions, gram, rows, models, self._estimator.tol)
        truth = data.targets[rows], data.weights[rows]
        if data.labels is None:
            return r2_scores(predicted(lambda decisions: decisions[0]), *truth)
        k, break_ties = len(data.labels), vars(self._estimator)["break_ties"]
        pairs = class_pairs(k)

        def vote(decisions: Floats) -> Indices:
            return tally(decisions, pairs, k, np.ones(len(pairs))).winners(break_ties)

        return accuracies(predicted(vote), *truth)

    def _scorers_scores(self, path: Path, gram: Gram, models: list[Machines]) -> list[float]:
        """The user's scorer at every C, on a real estimator that holds the fold's solution."""
        scoring, train = self._study.scoring, self._trains[path.fold]
        kernel, scores = getattr(gram, "kernel", self.kernel), []
        for C, machines in zip(path.Cs, models, strict=True):
            model = self._with(C=C, gamma=kernel.gamma, probability=False, verbose=False)
            model._adopt(train, kernel, gram, machines)
            if hasattr(self._estimator, "predict_proba") and scoring.reads_probabilities:
                model.probability = model.warm_start = True
                model._fit(train)
            scores.append(scoring.score(model, self._data, self._study.tests[path.fold]))
        return scores


def _part_of(advance: Advance, part: float) -> Advance:
    """For some work that is this part of the whole."""
    return lambda share: advance(part * share)
