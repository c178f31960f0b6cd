"""karush explain: which columns matter, and what decides one row."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp

from karush.cli.certify import Encoded, encoded
from karush.cli.estimator_files import AsGiven
from karush.cli.inputs import has_target, model_of
from karush.cli.mixing import column_slices, mixed
from karush.cli.scoring import METRICS, RANKING, Guess
from karush.cli.terminal import show, working
from karush.multiclass import class_pairs
from karush.runtime import threads
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.tables.encode import ClassColumn, Indexed
from karush.tables.model import TableModel

#: Each column is shuffled among so many rows at least and at most, as far as about so many
#: multiplications allow for all of them.
_ROWS, _WORK = (100, 3000), 3e10
#: Of the features of LIBSVM text, so many of the commonest are looked at.
_MOST_FEATURES = 300
_NEIGHBOURS = 10
#: At a fit's tolerance, Σ coefficient × row is within this share of w. Other rows are far off.
_W_ERROR = 0.1


def _columns(model: TableModel, X: Matrix) -> dict[str, slice]:
    first = model.features[0]
    if not isinstance(first, Indexed | AsGiven):
        return column_slices(model.features)
    indices = (
        first.indices if isinstance(first, Indexed) else first.first_index + np.arange(first.width)
    )
    commonest = np.argsort(-(sp.csr_array(X) != 0).sum(axis=0), kind="stable")[:_MOST_FEATURES]
    return {f"feature {indices[at]}": slice(at, at + 1) for at in commonest.tolist()}


def _shuffles(model: TableModel, X: Matrix, n_columns: int) -> tuple[Indices, Indices]:
    """Some rows, and for each another to take values from. Few rows are used several times."""
    svm, random = model.estimator.model, np.random.default_rng(0)
    width = 20 + (X.nnz / X.shape[0] if sp.issparse(X) else X.shape[1])
    vectors = len(svm.support) if svm.weights is None else 20 * len(svm.intercepts)
    size = int(np.clip(_WORK / (n_columns * width * max(vectors, 1)), *_ROWS))
    rows = np.resize(random.permutation(X.shape[0]), size)
    return rows, random.permutation(rows)


def _loss(
    model: TableModel, X: Matrix, truth: Floats | None
) -> tuple[str, Callable[[Matrix], float]]:
    """What is lost by predicting from other rows than X, and its name."""
    if truth is not None:
        binary = model.kind == "classification" and model.estimator.model.n_classes == 2
        key = "r2" if model.kind == "regression" else "auc" if binary else "accuracy"

        def score(rows: Matrix) -> float:
            return METRICS[key](Guess.of(model, rows, truth, ranked=key in RANKING))

        if not np.isnan(whole := score(X)):
            return f"{METRICS[key].name} lost", lambda rows: whole - score(rows)
    regression = model.kind == "regression"
    output = model.predictions if regression else model.decisions
    name, own = "prediction" if regression else "score", output(X)
    return f"mean change of the {name}", lambda rows: float(np.abs(output(rows) - own).mean())


def importance(model: TableModel, data: Encoded) -> list[dict[str, Plain]]:
    """Permutation importance. A column's features are shuffled together, without encoding again."""
    if data.X.shape[0] < 2:
        raise ValueError("Columns cannot be shuffled in one row. Give more rows, or --row 1.")
    columns = _columns(model, data.X)
    rows, others = _shuffles(model, data.X, len(columns))
    X, donors = data.X[rows], data.X[others]
    what, loss = _loss(model, X, None if data.actual is None else data.actual[rows])
    losses = {name: loss(mixed(X, donors, at)) for name, at in columns.items()}
    return [
        {"column": name, what: losses[name]} for name in sorted(losses, key=lambda n: -losses[n])
    ]


def _question(model: TableModel, x: Matrix) -> tuple[dict[str, Plain], Floats]:
    """What the model says of a row, and the sum of its functions that is to be explained."""
    svm, target, (predicted,) = model.estimator.model, model.target, model.predictions(x)
    if model.kind == "one-class":
        return {"anomaly": bool(predicted < 0), "score": float(-model.decisions(x)[0])}, -np.ones(1)
    if not isinstance(target, ClassColumn):
        return {target.name: float(predicted)}, np.ones(1)
    standing = model.decisions(x)[0] if svm.n_classes > 2 else np.zeros(2)
    rival = next(k for k in np.argsort(-standing, kind="stable") if k != predicted)
    if svm.spec.linear and svm.n_classes > 2:
        signs = np.eye(svm.n_classes)[predicted] - np.eye(svm.n_classes)[rival]
    else:
        pairs = class_pairs(svm.n_classes)
        signs = 1.0 * (pairs == [predicted, rival]).all(1) - (pairs == [rival, predicted]).all(1)
    said: dict[str, Plain] = {f"predicted {target.name}": target.spellings[predicted]}
    if model.calibrated:
        said["probability"] = float(model.probabilities(x)[0, predicted])
    return said | {
        f"score against {target.spellings[rival]}": float(svm.decisions(x)[0] @ signs)
    }, signs


def _effects(model: TableModel, X: Matrix, row: int, signs: Floats) -> list[dict[str, Plain]]:
    """For each column, the row's score less its mean score with other rows' values in that one."""

    def score(rows: Matrix) -> float:
        if model.kind == "regression":
            return float(model.predictions(rows).mean())
        return float((model.estimator.model.decisions(rows) @ signs).mean())

    columns = _columns(model, X)
    others = _shuffles(model, X, len(columns))[0][: X.shape[0]]
    copies, donors = X[np.full(len(others), row)], X[others]
    own = score(copies)
    effects = {name: own - score(mixed(copies, donors, at)) for name, at in columns.items()}
    return [
        {"column": n, "effect": effects[n]} for n in sorted(effects, key=lambda n: -abs(effects[n]))
    ]


def _kernel_values(model: TableModel, x: Matrix) -> Floats:
    """K(x, z) for each support vector z, as the values of a model with a function for each."""
    svm, n = model.estimator.model, len(model.estimator.model.support)
    alone = sp.eye_array(n, format="csr")
    return replace(svm, coefficients=alone, intercepts=np.zeros(n), weights=None).decisions(x)[0]


def _support_of(model: TableModel, given: SimpleNamespace) -> Encoded | None:
    """A linear model keeps only w. These are its support vectors, if the file adds up to that."""
    given = SimpleNamespace(**vars(given) | {"data": given.training or given.data})
    svm = model.estimator.model
    if not has_target(model, given) or (data := encoded(model, given)).y is None:
        return None
    if len(data.y) != model.estimator.shape[0] or (form := svm.spec.linear) is None or form.l1:
        return None
    X = data.X[svm.support]
    weights: Matrix = svm.weights
    error, size = abs(svm.coefficients @ X - weights).max(), abs(weights).max()
    return data._replace(X=X, y=data.y[svm.support]) if error <= _W_ERROR * size else None


def _neighbours(
    model: TableModel, x: Matrix, signs: Floats, given: SimpleNamespace
) -> dict[str, Plain]:
    """The largest terms of f(x) = Σ coefficient × K(x, z) + b."""
    svm, target = model.estimator.model, model.target
    if not len(svm.support):
        return {}
    if not svm.spec.linear:
        assert svm.support_counts is not None
        classes = np.repeat(np.arange(len(svm.support_counts)), svm.support_counts)
        similarities = _kernel_values(model, x)
    elif (support := _support_of(model, given)) and support.y is not None:
        classes, similarities = support.y, support.X @ (x.toarray() if sp.issparse(x) else x)[0]
    elif given.training:
        raise ValueError(
            f"The rows of {given.training} do not add up to the model. Check --training."
        )
    else:
        return {"notes": ["A linear model keeps no rows. Give --training FILE to see them."]}
    terms = (signs @ svm.coefficients) * similarities
    numbers = svm.support + 1 if model.support_rows is None else model.support_rows
    records = [
        {"training row": int(numbers[at])}
        | ({"class": target.spellings[classes[at]]} if isinstance(target, ClassColumn) else {})
        | {"similarity": float(similarities[at]), "term": float(terms[at])}
        for at in np.argsort(-np.abs(terms), kind="stable")[:_NEIGHBOURS]
        if terms[at]
    ]
    landmarks = "With --max-vectors these rows stand for all, and their terms may largely cancel."
    return {"neighbours": records, "notes": [landmarks] * (svm.smoothing is not None)}


def _of_row(model: TableModel, given: SimpleNamespace) -> dict[str, Plain]:
    X = encoded(model, given, with_target=False).X
    if given.row > X.shape[0]:
        raise ValueError(f"--row is {given.row:,}, but {given.data} has {X.shape[0]:,} data rows.")
    x = X[[given.row - 1]]
    said, signs = _question(model, x)
    effects = _effects(model, X, given.row - 1, signs) if X.shape[0] > 1 else []
    found = {"row": {"data row": given.row, **said}, "effects": effects}
    return found | _neighbours(model, x, signs, given)


def explain(given: SimpleNamespace) -> None:
    model = model_of(given)
    if given.training and not given.row:
        raise ValueError("--training serves to explain one row. Give --row too.")
    with working("Explaining"), threads.using(None):
        if given.row:
            summary = _of_row(model, given)
        else:
            data = encoded(model, given, has_target(model, given))
            summary = {"importance": importance(model, data), "notes": data.notes}
    show(summary, given.json)
