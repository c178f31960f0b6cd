"""A command's model and data, from its arguments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from karush.cli.errors import warn
from karush.estimators.storage import restore
from karush.io import archive
from karush.io.cells import Cells, Findings, Spelling
from karush.io.features import Indexed, Labels, Numeric
from karush.io.libsvm_text import widened
from karush.io.soundness import Saved
from karush.io.table_model import TableModel
from karush.io.tables import FEATURES, LABEL, Source, Table
from karush.runtime.arrays import Floats, Matrix


def source_of(given: SimpleNamespace, missing: Sequence[str] = (), mark: Any = None) -> Source:
    separator = "\t" if given.separator in ("tab", r"\t") else given.separator
    if separator is not None and len(separator) != 1:
        raise ValueError(f"--separator takes one character or 'tab', not {separator!r}.")
    spelling = Spelling(given.decimal, (*missing, *(given.missing or ())), given.lenient, mark)
    worded = [name for flag in ("drop", "categorical") for name in getattr(given, flag, ()) or ()]
    return Source(
        given.data, separator, given.encoding, given.sheet, given.trust_quotes, spelling, worded
    )


@dataclass(frozen=True)
class _AsGiven:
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
    """An estimator that was saved from Python, which takes its columns as they are."""

    @cached_property
    def _restored(self) -> Any:
        return restore(self.estimator)

    @property
    def calibrated(self) -> bool:
        return hasattr(self._restored, "predict_proba")

    def outputs(self, X: Matrix) -> tuple[Any, Floats | None]:
        estimator = self._restored
        predicted = estimator.predict(X)
        if isinstance(self.target, Labels):
            predicted = np.searchsorted(estimator.classes_, predicted)
        return predicted, estimator.predict_proba(X) if self.calibrated else None


def _first_index(source: Source, width: int) -> int:
    """LIBSVM counts features from 1, and scikit-learn's `dump_svmlight_file` from 0."""
    indices = next(source.stream_libsvm())[FEATURES].indices
    if len(indices) and not np.isin([0, width], indices).any():
        warn(f"The features of {source.path} are taken to count from 1, as in LIBSVM.")
    return min(int(indices.min(initial=1)), 1)


def _bare(saved: Saved, given: SimpleNamespace) -> TableModel:
    saved, source = saved.attributes.get("best_estimator_", saved), source_of(given)
    found, name = dict(saved.attributes), given.target
    names, width = found.pop("feature_names_in_", None), found["n_features_in_"]
    features: Any
    if names is None and source.path.is_fifo():
        raise ValueError(f"A model of unnamed features reads {source.path} twice. Give it a file.")
    if not source.tabular and names is None and name is None:
        features, name = [_AsGiven(width, _first_index(source, width))], LABEL
    else:
        if names is None:
            names = list(next(source.stream([name] if name else [], others=True)))[bool(name) :]
        if len(names) != width:
            raise ValueError(
                f"The model has {width} unnamed features, and {source.path} has {len(names)} "
                "columns for them. Give just those columns, in the order of the fit."
            )
        features = [Numeric(str(column)) for column in names]
    target: Labels | Numeric = Numeric(name or "prediction")
    if "classes_" in found:
        words = tuple(Cells.of("", found["classes_"], 1).words)
        target = Labels(target.name, words, tuple(map(str, found["classes_"].tolist())))
    return _BareModel(tuple(features), target, (), replace(saved, attributes=found), {})


def model_of(given: SimpleNamespace) -> TableModel:
    model = archive.read(given.model)
    if isinstance(model, Saved):
        return _bare(model, given)
    if name := given.target:
        return replace(model, target=replace(model.target, name=name))
    return model


def tables_for(
    model: TableModel, given: SimpleNamespace, also: Sequence[str], whole: bool = False
) -> Iterator[Table]:
    """The data's pieces, with the model's columns and some more."""
    source = source_of(given, model.missing, model.history.get("decimal"))
    if not isinstance(model.features[0], Indexed | _AsGiven):
        numbers = {c.name for c in (*model.features, model.target) if isinstance(c, Numeric)}
        wanted = [*model.feature_names_in_, *also]
        source = replace(source, worded=sorted({*wanted} - numbers), verbatim=also)
        return source.stream(wanted, whole=whole)
    if source.tabular or set(also) - {LABEL}:
        raise ValueError(f"{given.model} is a model of LIBSVM text, which has no named columns.")
    return source.stream_libsvm(whole)
