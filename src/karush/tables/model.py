"""A model together with the preprocessing that leads up to it."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from karush.certificate import Certificate
from karush.formats.soundness import Saved, check, finite, need, need_array
from karush.runtime import threads
from karush.runtime.arrays import Floats, Matrix
from karush.tables.cells import FEATURES, Findings, Table
from karush.tables.encode import (
    EMPTY,
    UNUSED,
    Categorical,
    Feature,
    Indexed,
    Labels,
    Numeric,
    Vector,
)
from karush.tables.number_format import NumberFormat
from karush.tables.read import from_frame

#: If there are more features than this for each that a row fills, the encoded rows are sparse.
_SPARSE_WIDTH = 8
_MOST_WARNINGS = 30


def encode_table(features: tuple[Feature, ...], table: Table, findings: Findings) -> Matrix:
    blocks: list[Matrix] = [feature.encode(table[feature.name], findings) for feature in features]
    if isinstance(features[0], Indexed):
        return blocks[0]
    n_filled = sum(1 if isinstance(each, Categorical) else each.width for each in features)
    if sum(feature.width for feature in features) > _SPARSE_WIDTH * n_filled:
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
    #: Which class is predicted: the one that the SVMs vote for, or the most probable.
    rule: Literal["vote", "probability"] = "vote"
    #: The training file's decimal mark, if it had numbers with one.
    decimal: str | None = None
    #: All the training file's columns in order, which a file with no header must follow.
    layout: tuple[str, ...] = field(default=(), repr=False)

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

    @property
    def number_format(self) -> NumberFormat:
        """How new rows are read, unless they show or are said to have another decimal mark."""
        return NumberFormat(missing=self.missing, learned=self.decimal)

    @property
    def worded(self) -> list[str]:
        """The columns that are not read as numbers."""
        columns = *self.features, self.target
        return [column.name for column in columns if not isinstance(column, Numeric)]

    @property
    def layouts(self) -> list[tuple[str, ...]]:
        """The columns that new rows may have, if they do not name them."""
        if not self.layout:
            return []
        return [self.layout, tuple(name for name in self.layout if name != self.target.name)]

    def predictions(self, X: Matrix) -> Floats:
        """For encoded rows, the class's number or the value."""
        if self.rule == "probability" and self.calibrated:
            return self.probabilities(X).argmax(axis=1)
        model = self.estimator.attributes["_model"]
        with threads.using(None):
            if isinstance(self.target, Numeric):
                return model.decisions(X)[:, 0] * self.target.scale + self.target.centre
            return model.classes(X)

    def probabilities(self, X: Matrix) -> Floats:
        """For encoded rows, the probability of each class."""
        if not self.calibrated:
            raise ValueError("This model has no probabilities: it is not a calibrated classifier.")
        with threads.using(None):
            return self.estimator.attributes["_model"].probabilities(X)

    def transform(self, X: Any) -> Matrix:
        """The rows as the SVM sees them: an array, or CSR if nearly all values are 0."""
        first, findings = self.features[0], Findings()
        if isinstance(first, Indexed):
            X = sp.csr_array(X, dtype=np.float64).tocoo()  # which checks and sorts the indices
            shape = X.shape[0], X.shape[1] + first.first_index
            table = {FEATURES: sp.csr_array((X.data, (X.row, X.col + first.first_index)), shape)}
        else:
            names = self.feature_names_in_
            table = from_frame(X, names, self.number_format, self.worded, self.layouts)
        X = encode_table(self.features, table, findings)
        if lines := findings.lines(EMPTY, UNUSED):  # neither is a surprise to the caller
            warnings.warn(" ".join(lines[:_MOST_WARNINGS]), stacklevel=3)
        return X

    def predict(self, X: Any) -> Any:
        """Each row's label, or its value in the target's own units."""
        predicted = self.predictions(self.transform(X))
        return self.classes_[predicted] if isinstance(self.target, Labels) else predicted

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, for each row."""
        return self.probabilities(self.transform(X))


def _texts(*texts: object) -> bool:
    return all(type(text) is str for text in texts)


def _sound_numeric(column: Numeric) -> bool:
    ranged = finite(column.low, column.high) and column.low <= column.high
    unknown = (column.low, column.high, column.clipped) == (-np.inf, np.inf, False)
    scaled = finite(column.fill, column.centre, column.scale) and column.scale > 0
    return scaled and (ranged or unknown) and type(column.clipped) is bool and _texts(column.unit)


def _sound_indexed(column: Indexed) -> bool:
    need_array("indices", column.indices, -1, kinds="i")
    need_array("ranges", column.ranges, column.width)
    if column.clipped is not None:
        need_array("clipped", column.clipped, column.width, kinds="b")
        need_array("low", column.low, column.width)
        need_array("high", column.high, column.width)
    rising = (np.diff(column.indices, prepend=-1) > 0).all() and (column.ranges > 0).all()
    return bool(rising) and column.first_index in (0, 1) and type(column.last_index) is int


def _check_column(column: Feature | Labels) -> None:
    need(_texts(column.name), "a column has no name")
    if isinstance(column, Numeric):
        sound = _sound_numeric(column)
    elif isinstance(column, Vector):
        sound = all(type(part) is Numeric and _sound_numeric(part) for part in column.parts)
    elif isinstance(column, Indexed):
        sound = _sound_indexed(column)
    else:
        spellings = getattr(column, "spellings", column.levels)
        sound = _texts(*column.levels, *spellings) and len(spellings) == len(set(column.levels))
        aliases = getattr(column, "aliases", ())
        sound = sound and all(_texts(text) and level in column.levels for text, level in aliases)
    need(sound, f"column {column.name!r} is malformed")


@check.register
def _(model: TableModel) -> TableModel:
    kinds, found = [type(feature) for feature in model.features], model.estimator.attributes
    sound = kinds == [Indexed] or set(kinds) <= {Numeric, Vector, Categorical}
    need(sound and type(model.target) in (Labels, Numeric), "a column is of an unknown kind")
    known = model.rule in ("vote", "probability") and model.decimal in (None, ".", ",")
    plain = _texts(*model.missing, *model.layout) and type(model.history) is dict
    need(known and plain and type(model.missing) is tuple, "the model is malformed")
    need(found["_model"].kernel.built_in, "the kernel is not built in")
    for column in *model.features, model.target:
        _check_column(column)
    width = sum(feature.width for feature in model.features)
    need(width == found["n_features_in_"], "the columns do not fit the support vectors")
    n_classes = len(getattr(model.target, "levels", ()))
    need(n_classes == len(found.get("classes_", ())), "the labels do not fit the classes")
    return model
