"""karush's estimators as steps of a graph that skl2onnx builds, with the outputs that it expects.

The arithmetic is that of `to_onnx`, in float64. Only the results take the type of the input.
"""

from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from karush.estimators.feature_map import PolynomialMap
from karush.estimators.from_sklearn import TWINS
from karush.estimators.linear_search import LinearSVCCV, LinearSVRCV
from karush.estimators.tuning import SVCCV, SVRCV
from karush.model import Model
from karush.multiclass import class_pairs
from karush.onnx import functions
from karush.onnx.estimators import chosen, exported_model
from karush.onnx.graph import Graph
from karush.runtime.arrays import Labels

#: skl2onnx's objects, which have no type annotations.
Scope: TypeAlias = Any
Operator: TypeAlias = Any
Container: TypeAlias = Any
Variable: TypeAlias = Any

_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "raw_scores": [True, False],
    "nocl": [True, False],
}


class Step(Graph):
    """A graph whose names are apart from those of the other steps."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self.prefix = scope.get_unique_operator_name("Karush")

    def rows(self, operator: Operator, numbers: bool = True) -> str:
        """The operator's inputs side by side. A first step may have one for each column."""
        columns = [given.full_name for given in operator.inputs]
        columns = [self.input(name, np.float64 if numbers else object, 1) for name in columns]
        columns = [self.double(name) if numbers else name for name in columns]
        return self("Concat", *columns, axis=1) if len(columns) > 1 else columns[0]

    def result(self, value: str, dtype: DTypeLike, width: list[int]) -> None:
        """Declare the next output, to which float64 values are cast."""
        from onnx import helper

        if np.dtype(dtype).kind == "f":
            value = self("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        self.output(self._name("output"), value, dtype, *width)

    def _name(self, kind: str) -> str:
        return f"{self.prefix}/{super()._name(kind)}"


def register() -> None:
    from skl2onnx import update_registered_converter

    others: list[type] = [SVCCV, SVRCV, LinearSVCCV, LinearSVRCV, PolynomialMap]
    for kind in *TWINS.values(), *others:
        extra = {"parser": _parse_classifier, "options": _CLASSIFIER_OPTIONS}
        extra = extra if is_classifier(kind()) else {}
        update_registered_converter(kind, f"Karush{kind.__name__}", _set_types, _convert, **extra)


def _parse_classifier(
    scope: Scope, model: BaseEstimator, inputs: list[Variable], custom_parsers: object = None
) -> list[Variable]:
    """As for scikit-learn's SVMs, only probabilities are put in a dict for each row."""
    from skl2onnx._parse import _parse_sklearn_classifier

    if exported_model(model).sigmoids is None:
        scope.add_options(id(model), {"zipmap": False})
    return _parse_sklearn_classifier(scope, model, inputs, custom_parsers)


def _labels(classes: Labels) -> Labels:
    """skl2onnx knows only whole numbers and strings."""
    values = np.array(classes.tolist())
    return (
        values.astype(np.int64)
        if values.dtype.kind in "biuf"
        else values.astype(str).astype(object)
    )


def float_type(operator: Operator) -> DTypeLike:
    from skl2onnx.common.data_types import DoubleTensorType

    return np.float64 if isinstance(operator.inputs[0].type, DoubleTensorType) else np.float32


def _outputs(operator: Operator) -> list[tuple[DTypeLike, list[int]]]:
    """Each output's type, and its shape after the rows."""
    estimator, floats = chosen(operator.raw_operator), float_type(operator)
    if isinstance(estimator, PolynomialMap):
        return [(floats, [estimator.n_output_features_])]
    model = exported_model(estimator)
    if not is_classifier(estimator):
        return [(floats, [1])] if is_regressor(estimator) else [(np.int64, [1]), (floats, [1])]
    by_pair = _scores_by_pair(estimator) and model.sigmoids is None
    width = len(model.intercepts) if by_pair else model.n_classes
    return [(_labels(estimator.classes_).dtype, []), (floats, [width])]


def _scores_by_pair(estimator: BaseEstimator) -> bool:
    return len(estimator.classes_) > 2 and vars(estimator).get("decision_function_shape") == "ovo"


def _set_types(operator: Operator) -> None:
    from skl2onnx.common.data_types import guess_data_type

    rows = operator.inputs[0].get_first_dimension()
    for output, (dtype, width) in zip(operator.outputs, _outputs(operator), strict=True):
        example = np.empty((1, 1), str if np.dtype(dtype).hasobject else dtype)
        output.type = type(guess_data_type(example)[0][1])([rows, *width])


def _class_scores(g: Graph, values: str, winners: str, model: Model) -> str:
    """A column for each class: −f and f for two, and otherwise as `decision_function`."""
    k = model.n_classes
    if k == 2:
        return g("Concat", g("Neg", values), values, axis=1)
    if model.spec.linear:
        return values
    first, second = np.eye(k)[class_pairs(k).T]
    signs = first - second
    votes = functions.affine(g, g.double(g("Greater", values, 0.0)), signs.T, second.sum(axis=0))
    confidence = functions.affine(g, values, signs.T, 0.0)
    squeezed = g("Div", confidence, g("Mul", g("Add", g("Abs", confidence), 1.0), 3.0))
    scores = g("Add", votes, squeezed)
    # The winner of a tied vote is raised above the others, as in `Model.scores`.
    best = g("ArgMax", scores, axis=1)
    winners = g("Unsqueeze", winners, [1])
    behind = g("And", g("Equal", winners, np.arange(k)), g("Not", g("Equal", winners, best)))
    return g("Where", behind, g("Add", g("GatherElements", scores, best, axis=1), 1e-9), scores)


def _svm(g: Graph, X: str, estimator: BaseEstimator, raw_scores: bool) -> list[str]:
    model = exported_model(estimator)
    values = functions.decisions(g, X, model)
    if is_regressor(estimator):
        return [values]
    winners = functions.winners(g, values, model, getattr(estimator, "break_ties", False))
    if not is_classifier(estimator):
        return [g("Gather", [[-1], [1]], winners), values]
    if model.sigmoids is not None and not raw_scores:
        scores = functions.probabilities(g, values, model)
    else:
        scores = values if _scores_by_pair(estimator) else _class_scores(g, values, winners, model)
    return [g("Gather", _labels(estimator.classes_), winners), scores]


def _monomials(g: Graph, X: str, feature_map: PolynomialMap) -> str:
    """Each is a product of `degree` columns, of which some may be an added column of ones."""
    powers = feature_map._monomials.powers_
    powers = np.column_stack([powers, feature_map.degree - powers.sum(axis=1)])
    factors = np.array([np.repeat(np.arange(len(row)), row) for row in powers], np.int64)
    padded = g("Pad", X, [0, 0, 0, 1], 1.0)
    product = reduce(partial(g, "Mul"), (g("Gather", padded, each, axis=1) for each in factors.T))
    return g("Mul", product, feature_map.weights_)


def _convert(scope: Scope, operator: Operator, container: Container) -> None:
    g, estimator = Step(scope), chosen(operator.raw_operator)
    X = g.rows(operator)
    if isinstance(estimator, PolynomialMap):
        results = [_monomials(g, X, estimator)]
    else:
        options = container.get_options(operator.raw_operator, fail=False) or {}
        results = _svm(g, X, estimator, options.get("raw_scores", False))
    for value, (dtype, width) in zip(results, _outputs(operator), strict=True):
        g.result(value, dtype, width)
    embed(g, operator, container)


def embed(g: Graph, operator: Operator, container: Container) -> None:
    """Add a graph's nodes, which read the operator's inputs, and connect its outputs."""
    from onnx import checker

    proto = g.model("")
    (opset,) = proto.opset_import
    if (usual := opset.version) > container.target_opset:
        opset.version = container.target_opset
        try:
            checker.check_model(proto)
        except checker.ValidationError as error:
            raise ValueError(
                f"target_opset={opset.version} is too low for karush's "
                f"{type(operator.raw_operator).__name__}. Use target_opset={usual}."
            ) from error
    graph = proto.graph
    # `add_node` and `add_initializer` would refuse some of the attributes, and lose strings.
    container.node_domain_version_pair_sets.add(("", opset.version))
    container.initializers.extend(graph.initializer)
    container.nodes.extend(graph.node)
    for inner, outer in zip(graph.output, operator.outputs, strict=True):
        container.add_node("Identity", inner.name, outer.full_name)
