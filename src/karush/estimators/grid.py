"""Score cells of (gamma, C) by cross-validation, for an estimator whose data is already checked."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
from joblib.parallel import ParallelBackendBase, get_active_backend

from karush.estimators.base import Estimator
from karush.estimators.fold_scores import Scoring, accuracies, r2_scores
from karush.estimators.kernel import KernelEstimator
from karush.estimators.lazy import is_lazy
from karush.estimators.validation import TrainingSet
from karush.gram import Gram
from karush.multiclass import class_pairs, tally
from karush.problem import typical_spread
from karush.runtime.arrays import Floats, Indices
from karush.runtime.ragged import Ragged
from karush.runtime.workers import SharedData, Workers
from karush.training.cross_validation import CPath, Fold, GridSolver, RecentSolutions
from karush.training.formulations import Penalised
from karush.training.functions import DecisionFunctions, assemble
from karush.training.held_out import Solved
from karush.training.tasks import Classes
from karush.training.train import formulation_of, train
from karush.training.warm import WarmStart

#: (gamma, C). Gamma is None for a kernel that has none.
Cell = tuple[float | str | None, float]
#: Told each share of the work that is done.
Advance = Callable[[float], None]
Plain = TypeVar("Plain", bound=Estimator)


@dataclass(frozen=True)
class Study:
    estimator: Estimator
    data: TrainingSet
    #: Each fold's training rows, and the validation rows that count in its score.
    trains: Sequence[Indices]
    tests: Sequence[Indices]
    scoring: Scoring


class CrossValidation(Generic[Plain]):
    """A fold is the whole training set with the weights of its other rows set to zero."""

    def __init__(self, study: Study) -> None:
        self._study, self._data = study, study.data
        self._estimator = cast(Plain, study.estimator)
        self._trains = [self._training_fold(rows) for rows in study.trains]
        #: Each cell's score on each fold.
        self.scores: dict[Cell, Floats] = {}
        #: How many fits did not reach the tolerance.
        self.failures = 0

    def roughness(self, cell: Cell) -> tuple[float, float]:
        """Of cells that tie, the search chooses the least by this: by C, and then by gamma."""
        return cell[1], 0.0

    def _training_fold(self, rows: Indices) -> TrainingSet:
        weights = self._data.weights * np.bincount(rows, minlength=len(self._data.weights))
        if not weights.any():
            raise ValueError("cv must give each split training rows of some weight.")
        try:
            return self._estimator._weighed(self._data, weights)
        except ValueError as error:
            raise ValueError(
                "The training rows of a fold have only one class. Shuffle or stratify the folds, "
                "or give every class at least two rows, and two groups if there are groups."
            ) from error

    def _with(self, **parameters: object) -> Plain:
        estimator = copy.copy(self._estimator)
        estimator.__dict__.update(parameters)
        return estimator


class _Scored(NamedTuple):
    """What is kept of a path: a score and a warm start for each C, and how many fits fell short."""

    scores: Sequence[float] | Floats
    starts: list[WarmStart]
    failures: int


def _score_on_worker(path: CPath, study: Study) -> _Scored:
    return Grid(study)._score_together([path], lambda _: None)[0]


class Grid(CrossValidation[KernelEstimator]):
    """The folds and cells share their kernel values."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        estimator, data = self._estimator, self._data
        limits = estimator._limits()
        self.gram = estimator._gram(estimator._spec(data.weights), data)
        folds = [Fold(fold.tasks, partial(self._at, fold)) for fold in self._trains]
        self._solver = GridSolver(folds, self._members(), limits)
        self._options = self._with(probability=False)._options()
        self._starts = RecentSolutions(limits.memory)
        self._shared: SharedData[Study] | None = None

    def roughness(self, cell: Cell) -> tuple[float, float]:
        gamma, C = cell
        return C, gamma if isinstance(gamma, float) else self.gram.kernel.gamma

    def _members(self) -> Ragged:
        """By class, the rows that any fold is trained or scored on."""
        data, used = self._data, np.zeros(len(self._data.weights))
        for rows in (*(fold.tasks.rows for fold in self._trains), *self._study.tests):
            used[rows] = 1.0
        if data.labels is None:
            return Ragged.one(used.nonzero()[0])
        return Classes.of(data.targets, used, np.ones(len(data.labels))).members

    def _at(self, fold: TrainingSet, C: float) -> Penalised:
        return cast(Penalised, formulation_of(self._with(C=C)._spec(fold.weights), self.gram))

    def _grams(self, gamma: Hashable) -> list[Gram]:
        """Each fold's matrix. 'scale' is measured on the fold's own rows."""
        gram = self.gram
        if gamma is None:
            return [gram] * len(self._trains)
        if isinstance(gamma, float):
            return [gram.with_gamma(gamma)] * len(self._trains)
        own = self._with(gamma=gamma)
        settled = (own._gram(own._spec(fold.weights), fold).kernel.gamma for fold in self._trains)
        return [gram.with_gamma(value) for value in settled]

    def evaluate(self, cells: Iterable[Cell], advance: Advance) -> None:
        """Add the cells to `scores`. A path has no more values of C than fit in memory."""
        by_gamma: dict[float | str | None, set[float]] = {}
        for gamma, C in cells:
            by_gamma.setdefault(gamma, set()).add(C)
        # A large gamma is the slowest, and should not be left to run alone at the end.
        gammas = sorted(by_gamma, key=lambda gamma: -gamma if isinstance(gamma, float) else 0)
        step = self._solver.most_solutions
        firsts = range(0, max(map(len, by_gamma.values())), step)
        for first in firsts:
            paths = [
                CPath(gamma, Cs, fold, self._starts.nearest(gamma, Cs[0], fold))
                for gamma in gammas
                if (Cs := sorted(by_gamma[gamma])[first : first + step])
                for fold in range(len(self._trains))
            ]
            self._score(paths, _part_of(advance, 1 / len(firsts)))

    def _score(self, paths: list[CPath], advance: Advance) -> None:
        backend = get_active_backend()[0]
        if hasattr(backend, "client") and not is_lazy(self._data.given):  # joblib's Dask backend
            results = self._score_on_cluster(backend, paths, advance)
        else:
            results = self._score_here(paths, advance)
        along_folds: dict[Cell, list[float]] = {}
        for path, result in zip(paths, results, strict=True):
            self._starts.add(path, result.starts)
            self.failures += result.failures
            for C, score in zip(path.Cs, result.scores, strict=True):
                along_folds.setdefault((path.gamma, C), []).append(score)
        self.scores.update({cell: np.array(scores) for cell, scores in along_folds.items()})

    def _score_on_cluster(
        self, backend: ParallelBackendBase, paths: list[CPath], advance: Advance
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

    def _score_here(self, paths: list[CPath], advance: Advance) -> Iterator[_Scored]:
        """As many paths at a time as fit in memory."""
        step = self._solver.most_solutions // max(len(path.Cs) for path in paths)
        for first in range(0, len(paths), step):
            batch = paths[first : first + step]
            yield from self._score_together(batch, _part_of(advance, len(batch) / len(paths)))

    def _score_together(self, paths: list[CPath], advance: Advance) -> list[_Scored]:
        grams = {gamma: self._grams(gamma) for gamma in {path.gamma for path in paths}}
        plain = self._study.scoring.scorer is None

        def finish(path: CPath, solved: Solved) -> _Scored | Solved:
            """A user's scorer need not be safe in threads, so it waits."""
            return self._scored(path, solved) if plain else solved._replace(matrix=None)

        if self._estimator.max_vectors is None:
            found = self._solver.solve(paths, grams, finish, advance)
        else:
            share = _part_of(advance, 1 / len(paths))
            found = [finish(p, self._restricted(p, grams[p.gamma][p.fold], share)) for p in paths]
        return [
            own if isinstance(own, _Scored) else self._scored(path, own)
            for path, own in zip(paths, found, strict=True)
        ]

    def _scored(self, path: CPath, solved: Solved) -> _Scored:
        rate = self._plain_scores if self._study.scoring.scorer is None else self._scorers_scores
        return _Scored(rate(path, solved), solved.starts(), int(np.sum(~solved.converged)))

    def _restricted(self, path: CPath, gram: Gram, advance: Advance) -> Solved:
        """Each cell has landmarks of its own, so each is a whole fit."""
        fold, models, converged = self._trains[path.fold], [], []
        for C in path.Cs:
            spec, limits = self._with(C=C)._spec(fold.weights), self._estimator._limits()
            model = train(spec, fold, gram, limits, self._options)
            models.append(DecisionFunctions.of_model(model))
            converged.append(model.certificate(fold.labels).converged)
            advance(1 / len(path.Cs))
        functions = DecisionFunctions.chain(models)
        return Solved(functions, np.array(converged), gram, None, np.zeros(len(models), bool))

    def _plain_scores(self, path: CPath, solved: Solved) -> Floats:
        """Accuracy or R² at every C."""
        rows, data = self._study.tests[path.fold], self._data
        predicted, tol = partial(solved.predictions, rows), self._estimator.tol
        truth = data.targets[rows], self._study.scoring.weights[rows]
        if data.labels is None:
            tol *= min(1.0, typical_spread(data.targets))
            return r2_scores(predicted(tol, lambda decisions: decisions[0]), *truth)
        k, break_ties = len(data.labels), vars(self._estimator)["break_ties"]
        pairs = class_pairs(k)

        def vote(decisions: Floats) -> Indices:
            return tally(decisions, pairs, k, np.ones(len(pairs))).winners(break_ties)

        return accuracies(predicted(tol, vote), *truth)

    def _scorers_scores(self, path: CPath, solved: Solved) -> list[float]:
        """The user's scorer at every C, on a real estimator that holds the fold's solution."""
        scoring, fold, gram = self._study.scoring, self._trains[path.fold], solved.gram
        scores = []
        for number, C in enumerate(path.Cs):
            model = self._with(C=C, gamma=gram.kernel.gamma, probability=False, verbose=False)
            functions = solved.models(np.array([number]))
            model._adopt_fit(assemble(model._spec(fold.weights), fold, gram, functions), fold)
            if hasattr(self._estimator, "predict_proba") and scoring.reads_probabilities:
                model.probability = model.warm_start = True
                model._fit(fold)
            scores.append(scoring.score(model, self._data, self._study.tests[path.fold]))
        return scores


def _part_of(advance: Advance, part: float) -> Advance:
    """For some work that is this part of the whole."""
    return lambda share: advance(part * share)
