"""A model together with the preprocessing that leads up to it."""

import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NoReturn, TypeAlias

import numpy as np
import scipy.sparse as sp

from karush.certificate import Certificate
from karush.model import Saved
from karush.runtime import threads
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Given, Indices, Matrix
from karush.spec import Kind
from karush.tables.cells import FEATURES, Findings, Table
from karush.tables.dates import Dates
from karush.tables.encode import EMPTY, UNUSED, Categorical, ClassColumn, Indexed, Numeric, Vector
from karush.tables.number_format import NumberFormat
from karush.tables.one_row import encode_cell, only_row
from karush.tables.read import from_frame
from karush.tables.text import Text

if TYPE_CHECKING:
    from sklearn.utils import Tags

Feature: TypeAlias = Numeric | Vector | Categorical | Dates | Text | Indexed

#: If there are more features than this for each that a row fills, the encoded rows are sparse.
_SPARSE_WIDTH = 8
_MOST_WARNINGS = 30


def _is_sparse(features: tuple[Feature, ...]) -> bool:
    n_filled = sum(1 if isinstance(each, Categorical | Text) else each.width for each in features)
    return sum(feature.width for feature in features) > _SPARSE_WIDTH * n_filled


def _dense(block: Matrix) -> Floats:
    return block.toarray() if sp.issparse(block) else block


def encode_table(features: tuple[Feature, ...], table: Table, findings: Findings) -> Matrix:
    blocks: list[Matrix] = [feature.encode(table[feature.name], findings) for feature in features]
    if isinstance(features[0], Indexed):
        return blocks[0]
    if _is_sparse(features):
        return sp.hstack([sp.csr_array(block) for block in blocks], format="csr")
    return np.hstack([_dense(block) for block in blocks])


def weighted(X: Matrix, weights: Floats | None) -> Matrix:
    """Each feature times its weight."""
    if weights is None:
        return X
    if sp.issparse(X):
        return sp.csr_array((X.data * weights[X.indices], X.indices, X.indptr), X.shape)
    return X * weights


@dataclass(frozen=True)
class TableModel:
    """What `karush fit` makes, and `karush.load` returns for its files.

    Its methods take a data frame, a dictionary of columns or a list of dictionaries, and find the
    columns by name. A model of LIBSVM text takes a matrix instead, whose first column is that
    file's first index. scikit-learn's scorers and `permutation_importance` accept the model.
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
    #: What each encoded feature is multiplied by, if the columns are weighted.
    weights: Floats | None = field(default=None, repr=False)
    #: Of two classes, the one that is sought.
    positive: int = 1
    #: In place of `rule`, the least probability at which that class is predicted. For anomalies,
    #: the decision value below which a row is one.
    threshold: float | None = None
    #: The support vectors' row numbers in the training file, from 1.
    support_rows: Indices | None = field(default=None, repr=False)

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
    def kind(self) -> Kind:
        return self.estimator.model.spec.kind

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

    def encode(self, table: Table, findings: Findings) -> Matrix:
        return weighted(encode_table(self.features, table, findings), self.weights)

    def predictions(self, X: Matrix) -> Floats:
        """For encoded rows, the class's number, the value, or −1 for an anomaly and else 1."""
        if self.threshold is not None and self.kind == "one-class":
            return np.where(self.decisions(X) < 0, -1, 1)
        if self.threshold is not None:
            found = self.probabilities(X)[:, self.positive] >= self.threshold
            return np.where(found, self.positive, 1 - self.positive)
        if self.rule == "probability" and self.calibrated:
            return self.probabilities(X).argmax(axis=1)
        with threads.using(None):
            predicted, target = self.estimator.predictions(X), self.target
        if isinstance(target, Numeric) and self.kind == "regression":
            return target.decode(predicted)
        return predicted

    def decisions(self, X: Matrix) -> Floats:
        """For encoded rows, what `decision_function` gives."""
        if self.kind == "regression":
            raise ValueError("A regression model has no decision values besides its predictions.")
        model = self.estimator.model
        with threads.using(None):
            if model.n_classes > 2:
                return model.decisions(X) if model.spec.linear else model.scores(X, False)
            offset = (self.threshold or 0.0) if self.kind == "one-class" else 0.0
            return model.decisions(X)[:, 0] - offset

    def probabilities(self, X: Matrix) -> Floats:
        """For encoded rows, the probability of each class."""
        if not self.calibrated:
            raise ValueError("This model has no probabilities: it is not a calibrated classifier.")
        with threads.using(None):
            return self.estimator.model.probabilities(X)

    def transform(self, X: Given) -> Matrix:
        """The rows as the SVM sees them: an array, or CSR if nearly all values are 0."""
        rows = self._encoded(X)
        return sp.csr_array(rows) if _is_sparse(self.features) else rows

    def _encoded(self, X: Given) -> Matrix:
        """`transform`, except that a single row may be dense."""
        first, findings = self.features[0], Findings()
        if isinstance(first, Indexed):
            X = sp.csr_array(X, dtype=np.float64).tocoo()  # which checks and sorts the indices
            shape = X.shape[0], X.shape[1] + first.first_index
            table = {FEATURES: sp.csr_array((X.data, (X.row, X.col + first.first_index)), shape)}
            rows = self.encode(table, findings)
        elif (rows := self._one_row(X, findings)) is None:
            rows = self.encode(self._table(X, self.feature_names_in_), findings)
        if lines := findings.lines(EMPTY, UNUSED):  # neither is a surprise to the caller
            warnings.warn(" ".join(lines[:_MOST_WARNINGS]), stacklevel=3)
        return rows

    def _table(self, X: Given, names: list[str]) -> Table:
        return from_frame(X, names, self.number_format, self.worded, self.layouts)

    def _one_row(self, X: Given, findings: Findings) -> Floats | None:
        """X encoded, if it is a single row with each column under its exact name."""
        cells, features, number_format = only_row(X), self.features, self.number_format
        if not all(feature.name in cells for feature in features):
            return None
        plain = [encode_cell(each, cells[each.name], number_format) for each in features]
        left = [each.name for each, part in zip(features, plain, strict=True) if part is None]
        if len(left) == len(features):
            return None
        table = self._table(X, left) if left else {}
        if any(len(column.rows) != 1 for column in table.values()):
            return None
        parts = [
            part or _dense(each.encode(table[each.name], findings))[0]
            for each, part in zip(features, plain, strict=True)
        ]
        return weighted(np.concatenate(parts)[None], self.weights)

    def predict(self, X: Given) -> Floats:
        """Each row's label, its value in the target's units, or −1 for an anomaly and else 1."""
        predicted = self.predictions(self._encoded(X))
        return self.classes_[predicted] if isinstance(self.target, ClassColumn) else predicted

    def predict_proba(self, X: Given) -> Floats:
        """The probability of each of `classes_`, for each row."""
        return self.probabilities(self._encoded(X))

    def decision_function(self, X: Given) -> Floats:
        """A value that is positive for `classes_[1]`, or with more classes a score for each.

        In a model of anomalies it is negative for them. A classifier's threshold does not move it.
        """
        return self.decisions(self._encoded(X))

    def score(self, X: Given, y: Given, sample_weight: Given = None) -> float:
        """Accuracy, or R² for a regression."""
        from sklearn.metrics import accuracy_score, r2_score

        measure = r2_score if self.kind == "regression" else accuracy_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def fit(self, X: Given, y: Given = None) -> NoReturn:
        """Refuse. scikit-learn's tools look for this method even where they do not call it."""
        raise TypeError("A model from `karush fit` cannot be fitted again. Run that command.")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import InputTags, Tags, TargetTags

        types = {"classification": "classifier", "regression": "regressor"}
        inputs = InputTags(allow_nan=True, categorical=True, string=True, dict=True)
        kind = types.get(self.kind, "outlier_detector")
        return Tags(kind, TargetTags(self.kind in types), input_tags=inputs)
