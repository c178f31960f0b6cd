"""Everything that `karush fit` chooses about a model, and the fit of such a model to some rows."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

import karush
from karush.cli.fitting.preparation import Preparer
from karush.cli.mixing import part_slices
from karush.estimators.storage import restore, snapshot
from karush.model import Saved
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.tables.encode import ClassColumn
from karush.tables.model import Feature, TableModel, weighted

#: A model that is only scored needs no more accuracy than this.
ROUGH_TOL = 1e-2
#: A rough fit stops after so many solver steps a row. It is then used as it stands.
_ROUGH_STEPS = 50
#: So many pairs of rows show how far apart rows typically are.
_PAIRS = 1000
#: Sparse rows are made dense for a GPU up to so many values, which take 4 GB.
_DENSE_VALUES = 2**29
_ALL = slice(None)


class Choice(NamedTuple):
    """An automatic choice, as it is printed."""

    name: str
    value: str
    why: str
    flag: str


@dataclass(frozen=True)
class Recipe:
    #: "linear" stands for `LinearSVC` or `LinearSVR` with the squared loss.
    kernel: str
    C: float
    #: None for a gamma that suits the distances between the rows.
    gamma: float | str | None = None
    epsilon: float = 0.1
    balanced: bool = False
    scaling: str = "standard"
    log_target: bool = False
    text: bool = True
    #: The weight of each column or part of one, by its name in `part_slices`.
    weights: dict[str, float] | None = None
    max_vectors: int | None = None
    device: str | None = None
    #: Of two classes, the one that is sought.
    positive: int = 1
    seed: int = 0

    def rows(self, data: Preparer, rows: Indices | slice = _ALL) -> Matrix:
        """Some rows, as this recipe's SVM sees them."""
        features, X, _ = data.encoded(self.scaling, self.text)
        X = weighted(X[rows], self._feature_weights(features))
        return _dense(X) if self.device and sp.issparse(X) else X

    def _feature_weights(self, features: tuple[Feature, ...]) -> Floats | None:
        if self.weights is None:
            return None
        parts = part_slices(features).items()
        return np.concatenate(
            [np.full(at.stop - at.start, self.weights.get(n, 1.0)) for n, at in parts]
        )

    def fit(
        self,
        data: Preparer,
        rows: Indices | slice = _ALL,
        start: Saved | None = None,
        **settings: Plain,
    ) -> TableModel:
        """A model of some of the rows. `settings` are for its estimator.

        `start` is a like model, whose support vectors are numbered as these rows are.
        """
        features = data.features(self.scaling, self.text)
        (target, y, _), X = data.target(self.log_target), self.rows(data, rows)
        estimator = self._estimator(data.plan.classifies, X).set_params(**settings)
        if start and self.kernel != "linear":
            estimator = restore(start).set_params(**estimator.get_params() | {"warm_start": True})
        if isinstance(target, ClassColumn):
            estimator.fit(*_with_every_class(X, y[rows], len(target.levels)))
        else:
            estimator.fit(X, y[rows])
        saved = snapshot(estimator.set_params(verbose=False, n_jobs=None, warm_start=False))
        weights = self._feature_weights(features)
        return TableModel(features, target, (), saved, {}, weights=weights, positive=self.positive)

    def rough_fit(self, data: Preparer, rows: Indices) -> TableModel:
        """A quick model on one thread, which is only scored or counted."""
        steps = _ROUGH_STEPS * max(len(rows), 1000)
        limit = {} if self.kernel == "linear" else {"max_iter": steps}
        return self.fit(data, rows, None, tol=ROUGH_TOL, n_jobs=1, **limit)

    def _estimator(self, classifies: bool, X: Matrix) -> BaseEstimator:
        own: dict[str, Plain] = {"C": self.C, "random_state": self.seed}
        if classifies:
            own["class_weight"] = "balanced" if self.balanced else None
        else:
            own["epsilon"] = self.epsilon
        if self.kernel == "linear":
            if classifies:
                return karush.LinearSVC(**own)
            return karush.LinearSVR(loss="squared_epsilon_insensitive", **own)
        gamma = typical_gamma(self.kernel, X) if self.gamma is None else self.gamma
        kind = karush.SVC if classifies else karush.SVR
        own["device"] = self.device
        return kind(kernel=self.kernel, gamma=gamma, max_vectors=self.max_vectors, **own)


def typical_gamma(kernel: str, X: Matrix) -> float | str:
    """It gives typical rows a kernel value near e⁻² for RBF, and e⁻¹ for the Laplacian kernel.

    "scale" would count each of a category's many indicators as a whole column.
    """
    if kernel not in ("rbf", "laplacian"):
        return "scale"
    first, second = np.random.default_rng(0).integers(X.shape[0], size=(2, _PAIRS))
    differences = abs(X[first] - X[second])
    terms = differences * differences / 2 if kernel == "rbf" else differences
    return float(f"{_PAIRS / (terms.sum() or _PAIRS):.2g}")


def _dense(X: Matrix) -> Floats:
    if X.shape[0] * X.shape[1] > _DENSE_VALUES:
        raise ValueError(
            f"A GPU needs dense rows, and {X.shape[0]:,} rows of {X.shape[1]:,} features are too "
            "many for that. Leave out --device."
        )
    return X.toarray()


def _with_every_class(
    X: Matrix, y: Indices, n_classes: int
) -> tuple[Matrix, Indices, Floats | None]:
    """A row of no weight stands for each absent class, so that all models number them alike."""
    if not len(absent := np.flatnonzero(np.bincount(y, minlength=n_classes) == 0)):
        return X, y, None
    X = (sp.vstack if sp.issparse(X) else np.vstack)([X, X[0 * absent]])
    return X, np.append(y, absent), np.append(np.ones(len(y)), 0 * absent)


def stage(message: str) -> dict[str, Plain]:
    """Announce a long step on a terminal, and give the settings that show its progress there."""
    if shown := sys.stderr.isatty():
        print(message, file=sys.stderr)
    return {"verbose": shown}
