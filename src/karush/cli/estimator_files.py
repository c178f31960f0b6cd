"""An estimator that was saved from Python, in the form that the commands work with."""

from dataclasses import dataclass, replace

import numpy as np

from karush.cli.errors import warn
from karush.libsvm.text import widened
from karush.model import Saved
from karush.runtime.arrays import Given, Matrix
from karush.tables.cells import FEATURES, LABEL, Findings
from karush.tables.encode import ClassColumn, Numeric
from karush.tables.model import TableModel
from karush.tables.number_format import as_word
from karush.tables.read import stream_libsvm, stream_table
from karush.tables.source import Source


@dataclass(frozen=True)
class AsGiven:
    """The features of LIBSVM text, for an estimator that was fitted to a matrix of them."""

    width: int
    first_index: int
    #: A precomputed kernel's values must be dense.
    sparse: bool
    name = FEATURES

    def encode(self, X: Matrix, findings: Findings) -> Matrix:
        stop = self.first_index + self.width
        if X.nnz and not self.first_index <= X.indices.min() <= X.indices.max() < stop:
            raise ValueError(
                f"The model's features have the indices {self.first_index} to {stop - 1}, and "
                "the data has others."
            )
        X = widened(X, stop)[:, self.first_index :]
        return X if self.sparse else X.toarray()


def _first_index(source: Source, width: int) -> int:
    """LIBSVM counts features from 1, and scikit-learn's `dump_svmlight_file` from 0."""
    indices = next(stream_libsvm(source))[FEATURES].indices
    if len(indices) and not np.isin([0, width], indices).any():
        warn(f"The features of {source.path} are taken to count from 1, as in LIBSVM.")
    return min(int(indices.min(initial=1)), 1)


def as_table_model(saved: Saved, source: Source, name: str | None) -> TableModel:
    """`name` is that of the target's column, if the user has given one."""
    names = None if saved.feature_names is None else saved.feature_names.tolist()
    width = saved.shape[1]
    features: Given
    layout = () if names is None else tuple(map(str, names))
    if names is None and source.path.is_fifo():
        raise ValueError(f"A model of unnamed features reads {source.path} twice. Give it a file.")
    if not (source.tabular or source.no_header) and names is None and name is None:
        features = [AsGiven(width, _first_index(source, width), saved.model.spec.kernel.built_in)]
        name = LABEL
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
    target: ClassColumn | Numeric = Numeric(name or "prediction")
    if saved.labels is not None:
        labels = saved.labels.tolist()
        target = ClassColumn(target.name, tuple(map(as_word, labels)), tuple(map(str, labels)))
    estimator = replace(saved, feature_names=None, search=None)
    return TableModel(tuple(features), target, (), estimator, {}, layout=layout)
