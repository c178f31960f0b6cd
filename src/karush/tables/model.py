"""A model together with the preprocessing that leads up to it."""

import warnings
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import scipy.sparse as sp

from karush.certificate import Certificate
from karush.model import Saved
from karush.runtime import threads
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Given, Matrix
from karush.tables.cells import FEATURES, Findings, Table
from karush.tables.encode import (
    EMPTY,
    UNUSED,
    Categorical,
    ClassColumn,
    Feature,
    Indexed,
    Numeric,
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
    target: ClassColumn | Numeric
    #: More ways of writing an empty cell.
    missing: tuple[str, ...]
    #: Fitted to the encoded features and target.
    estimator: Saved = field(repr=False)
    #: What the fit chose and measured.
    history: dict[str, Plain] = field(repr=False)
    #: Which class is predicted: the one that the SVMs vote for, or the most probable.
    rule: Literal["vote", "probability"] = "vote"
    #: The training file's decimal mark, if it had numbers with one.
    decimal: str | None = None
    #: All the training file's columns in order, which a file with no header must follow.
    layout: tuple[str, ...] = field(default=(), repr=False)

    @property
    def certificate_(self) -> Certificate:
        return self.estimator.certificate

    @property
    def feature_names_in_(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def classes_(self) -> Floats:
        if not isinstance(self.target, ClassColumn):
            raise AttributeError("A regression model has no classes_.")
        return self.target.typed()

    @property
    def calibrated(self) -> bool:
        return self.estimator.model.sigmoids is not None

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
        with threads.using(None):
            predicted, target = self.estimator.predictions(X), self.target
        if isinstance(target, Numeric) and self.estimator.model.spec.kind == "regression":
            return predicted * target.scale + target.centre
        return predicted

    def probabilities(self, X: Matrix) -> Floats:
        """For encoded rows, the probability of each class."""
        if not self.calibrated:
            raise ValueError("This model has no probabilities: it is not a calibrated classifier.")
        with threads.using(None):
            return self.estimator.model.probabilities(X)

    def transform(self, X: Given) -> Matrix:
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

    def predict(self, X: Given) -> Floats:
        """Each row's label, or its value in the target's own units."""
        predicted = self.predictions(self.transform(X))
        return self.classes_[predicted] if isinstance(self.target, ClassColumn) else predicted

    def predict_proba(self, X: Given) -> Floats:
        """The probability of each of `classes_`, for each row."""
        return self.probabilities(self.transform(X))
