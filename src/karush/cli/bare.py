"""An estimator that was saved from Python, in the form that the commands work with."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from karush.cli.errors import warn
from karush.estimators.storage import restore
from karush.formats.soundness import Saved
from karush.libsvm.text import widened
from karush.runtime.arrays import Floats, Matrix
from karush.runtime.caching import cached_property
from karush.tables.cells import FEATURES, LABEL, Findings
from karush.tables.encode import Labels, Numeric
from karush.tables.model import TableModel
from karush.tables.number_format import as_word
from karush.tables.read import stream_libsvm, stream_table
from karush.tables.source import Source


@dataclass(frozen=True)
class AsGiven:
    """The features of LIBSVM text, for an estimator that was fitted to a matrix of them."""

    width: int
    first_index: int
    name = FEATURES

    def encode(self, X: Matrix, findings: Findings) -> Matrix:
        stop = self.first_index + self.width
        if X.nnz and not self.first_index <= X.indices.min() <= X.indices.max() < stop:
            raise ValueError(
                f"The model's features have the indices {self.first_index} to {stop - 1}, and "
                "the data has others."
            )
        return widened(X, stop)[:, self.first_index :]


@dataclass(frozen=True)
class _BareModel(TableModel):
    """It takes its columns as they are, and predicts through the estimator itself."""

    @cached_property
    def _restored(self) -> Any:
        return restore(self.estimator)

    @property
    def calibrated(self) -> bool:
        return hasattr(self._restored, "predict_proba")

    def predictions(self, X: Matrix) -> Floats:
        predicted = self._restored.predict(X)
        if isinstance(self.target, Labels):
            return np.searchsorted(self._restored.classes_, predicted)
        return predicted

    def probabilities(self, X: Matrix) -> Floats:
        return self._restored.predict_proba(X)


def _first_index(source: Source, width: int) -> int:
    """LIBSVM counts features from 1, and scikit-learn's `dump_svmlight_file` from 0."""
    indices = next(stream_libsvm(source))[FEATURES].indices
    if len(indices) and not np.isin([0, width], indices).any():
        warn(f"The features of {source.path} are taken to count from 1, as in LIBSVM.")
    return min(int(indices.min(initial=1)), 1)


def as_table_model(saved: Saved, source: Source, name: str | None) -> TableModel:
    """`name` is that of the target's column, if the user has given one."""
    saved = saved.attributes.get("best_estimator_", saved)
    found = dict(saved.attributes)
    names, width = found.pop("feature_names_in_", None), found["n_features_in_"]
    features: Any
    layout = () if names is None else tuple(map(str, names))
    if names is None and source.path.is_fifo():
        raise ValueError(f"A model of unnamed features reads {source.path} twice. Give it a file.")
    if not (source.tabular or source.no_header) and names is None and name is None:
        features, name = [AsGiven(width, _first_index(source, width))], LABEL
    else:
        if names is None:
            table = next(stream_table(source, [name] if name else [], others=True))
            names = [n for n, cells in table.items() if n != name and cells.declared != "index"]
        if len(names) != width:
            raise ValueError(
                f"The model has {width} unnamed features, and {source.path} has {len(names)} "
                "columns for them. Give just those columns, in the order of the fit."
            )
        features = [Numeric(str(column)) for column in names]
    target: Labels | Numeric = Numeric(name or "prediction")
    if "classes_" in found:
        words = tuple(map(as_word, found["classes_"].tolist()))
        target = Labels(target.name, words, tuple(map(str, found["classes_"].tolist())))
    estimator = replace(saved, attributes=found)
    return _BareModel(tuple(features), target, (), estimator, {}, layout=layout)
