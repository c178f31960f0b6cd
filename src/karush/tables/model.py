"""A model together with the preprocessing that leads up to it."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.certificate import Certificate
from karush.io.soundness import Saved, check, finite, need, need_array
from karush.runtime import threads
from karush.runtime.arrays import Floats, Matrix
from karush.runtime.cores import thread_count
from karush.tables.cells import Findings
from karush.tables.encode import UNSEEN, Categorical, Feature, Indexed, Labels, Numeric
from karush.tables.number_format import NumberFormat
from karush.tables.read import FEATURES, Table, from_frame

#: If a column becomes more features than this on average, the encoded rows are sparse.
_SPARSE_WIDTH = 8


def encode_table(features: tuple[Feature, ...], table: Table, findings: Findings) -> Matrix:
    blocks: list[Matrix] = [feature.encode(table[feature.name], findings) for feature in features]
    if isinstance(features[0], Indexed):
        return blocks[0]
    if sum(feature.width for feature in features) > _SPARSE_WIDTH * len(features):
        return sp.hstack([sp.csr_array(block) for block in blocks], format="csr")
    return np.hstack([block.toarray() if sp.issparse(block) else block for block in blocks])


@dataclass(frozen=True)
class TableModel:
    """What `karush fit` makes, and `karush.load` returns for its files.

    Its methods take a data frame or a dictionary of columns, which are found by name. A model of
    LIBSVM text takes a matrix instead, whose first column is that file's first index.
    """

    features: tuple[Feature, ...]
    target: Labels | Numeric
    #: More ways of writing an empty cell.
    missing: tuple[str, ...]
    #: Fitted to the encoded features and target.
    estimator: Saved = field(repr=False)
    #: What the fit chose and measured.
    history: dict[str, Any] = field(repr=False)

    @property
    def certificate_(self) -> Certificate:
        return self.estimator.attributes["certificate_"]

    @property
    def feature_names_in_(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def classes_(self) -> Any:
        if not isinstance(self.target, Labels):
            raise AttributeError("A regression model has no classes_.")
        return self.target.typed()

    @property
    def calibrated(self) -> bool:
        return self.estimator.attributes["_model"].sigmoids is not None

    def outputs(self, X: Matrix) -> tuple[Any, Floats | None]:
        """For encoded rows: the class's number or the value, and the probabilities if any."""
        model = self.estimator.attributes["_model"]
        with threads.using(thread_count(None)):
            if isinstance(self.target, Numeric):
                return model.decisions(X)[:, 0] * self.target.scale + self.target.centre, None
            if not self.calibrated:
                return model.classes(X), None
            probabilities = model.probabilities(X)
        return probabilities.argmax(axis=1), probabilities

    def transform(self, X: Any) -> Matrix:
        """The rows as the SVM sees them: an array, or CSR if nearly all values are 0."""
        first, findings = self.features[0], Findings()
        if isinstance(first, Indexed):
            X = sp.csr_array(X, dtype=np.float64).tocoo()  # which checks and sorts the indices
            shape = X.shape[0], X.shape[1] + first.first_index
            table = {FEATURES: sp.csr_array((X.data, (X.row, X.col + first.first_index)), shape)}
        else:
            table = from_frame(X, self.feature_names_in_, NumberFormat(".", self.missing))
        X = encode_table(self.features, table, findings)
        if unseen := [line for line in findings.lines() if UNSEEN in line]:
            warnings.warn("; ".join(unseen), stacklevel=3)
        return X

    def predict(self, X: Any) -> Any:
        """Each row's label, or its value in the target's own units."""
        predicted = self.outputs(self.transform(X))[0]
        return self.classes_[predicted] if isinstance(self.target, Labels) else predicted

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, for each row."""
        probabilities = self.outputs(self.transform(X))[1]
        if probabilities is None:
            raise ValueError("This model has no probabilities: it is not a calibrated classifier.")
        return probabilities


def _texts(*texts: Any) -> bool:
    return all(type(text) is str for text in texts)


def _check_column(column: Any) -> None:
    need(_texts(column.name), "a column has no name")
    if isinstance(column, Numeric):
        sound = finite(column.fill, column.centre, column.scale) and column.scale > 0
    elif isinstance(column, Indexed):
        need_array("indices", column.indices, -1, kinds="i")
        need_array("ranges", column.ranges, column.width)
        rising = (np.diff(column.indices, prepend=-1) > 0).all() and (column.ranges > 0).all()
        sound = bool(rising) and column.first_index in (0, 1)
    else:
        spellings = getattr(column, "spellings", column.levels)
        sound = _texts(*column.levels, *spellings) and len(spellings) == len(set(column.levels))
    need(sound, f"column {column.name!r} is malformed")


@check.register
def _(model: TableModel) -> TableModel:
    kinds, found = [type(feature) for feature in model.features], model.estimator.attributes
    sound = kinds == [Indexed] or set(kinds) <= {Numeric, Categorical}
    need(sound and type(model.target) in (Labels, Numeric), "a column is of an unknown kind")
    need(_texts(*model.missing) and type(model.history) is dict, "the model is malformed")
    need(found["_model"].kernel.built_in, "the kernel is not built in")
    for column in *model.features, model.target:
        _check_column(column)
    width = sum(feature.width for feature in model.features)
    need(width == found["n_features_in_"], "the columns do not fit the support vectors")
    n_classes = len(getattr(model.target, "levels", ()))
    need(n_classes == len(found.get("classes_", ())), "the labels do not fit the classes")
    return model
