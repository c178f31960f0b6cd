"""Pipelines and ensembles as ONNX. skl2onnx converts all that is scikit-learn's."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import ModelProto, checker, helper, shape_inference
from skl2onnx import convert_sklearn
from skl2onnx._parse import _parse_sklearn
from skl2onnx.common import data_types
from skl2onnx.sklapi import CastTransformer
from sklearn.base import BaseEstimator, is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import AdaBoostClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import PolynomialFeatures, PowerTransformer
from sklearn.utils.validation import check_is_fitted

from karush.estimators.nested import final_step, is_karush, parts
from karush.onnx import corrections
from karush.onnx.converters import Scope, Variable
from karush.onnx.ensembles import one_against_rest
from karush.onnx.estimators import estimator_outputs
from karush.onnx.graph import Graph
from karush.onnx.targets import decoded

#: skl2onnx's graphs for these do not run in float64.
_FLOAT32_ONLY = AdaBoostClassifier, PolynomialFeatures, PowerTransformer
#: A model's second output in skl2onnx is the first of these for which it has the method.
_SCORES = {"probabilities": "predict_proba", "decisions": "decision_function"}
#: What a column may hold. If two steps read it differently, the later kind counts.
_KINDS = "numbers", "codes", "strings"


def pipeline_model(whole: BaseEstimator, dtype: DTypeLike) -> ModelProto:
    """If the last step is karush's, the outputs are just those that it has alone."""
    check_is_fitted(whole := corrections.simplified(whole))
    (last, transforms), of_target = final_step(whole), []
    while isinstance(last, TransformedTargetRegressor):
        of_target.append(last.transformer_)
        last, inner = final_step(last.regressor_)
        transforms += inner
    steps = [corrections.as_transformer(step) for part in transforms for _, step in part.steps]
    g = Graph()
    decode = partial(decoded, g, of_target)
    if outputs := _own_outputs(last, decode):
        if not steps:
            return g.model(outputs(g, g.input("X", dtype, last.n_features_in_), last))
        front = _converted(steps, dtype)
        for given in front.graph.input:  # so that no output takes its name
            g.input(given.name, dtype)
        proto = _joined(front, g.model(outputs(g, front.graph.output[0].name, last)))
    else:
        front = _converted([*steps, last], dtype)
        _rename_outputs(g, front, last, decode)
        proto = _joined(front, g.model("A model that holds support vector machines."))
    try:
        checker.check_model(proto, full_check=True)
    except shape_inference.InferenceError as error:
        raise ValueError(
            "skl2onnx made an invalid graph for one of this model's steps. Some steps work only "
            f"with dtype=numpy.float32. ONNX said: {error}"
        ) from error
    return proto


def _own_outputs(
    last: BaseEstimator, decode: Callable[[str], str]
) -> Callable[[Graph, str, BaseEstimator], str] | None:
    """What builds the last step's graph, unless that is left to skl2onnx."""
    if isinstance(last, OneVsRestClassifier):
        own = all(is_karush(each) and is_classifier(each) for each in last.estimators_)
        return one_against_rest if own else None
    own = is_karush(last) and hasattr(last, "predict")
    return partial(estimator_outputs, decode=decode) if own else None


def _converted(steps: list[BaseEstimator], dtype: DTypeLike) -> ModelProto:
    corrections.refuse_faulty(steps)
    pipeline = Pipeline([(f"step{number}", step) for number, step in enumerate(steps)])
    proto = convert_sklearn(
        pipeline,
        "karush",
        _inputs(steps[0], dtype),
        target_opset=Graph().model("").opset_import[0].version,
        custom_parsers=dict.fromkeys(_FLOAT32_ONLY, _parse_in_float32),
        custom_conversion_functions=corrections.CONVERTERS,
        custom_shape_calculators=dict.fromkeys(corrections.CONVERTERS, corrections.output_type),
        options=corrections.options_for(steps),
    )
    _free_output_names(proto)
    return proto


def _free_output_names(proto: ModelProto) -> None:
    """Rename skl2onnx's values that have the names of karush's outputs."""
    taken = {"prediction", "probabilities", "decisions"} - {each.name for each in proto.graph.input}
    for names in (names for node in proto.graph.node for names in (node.input, node.output)):
        names[:] = [f"skl2onnx/{name}" if name in taken else name for name in names]
    for output in proto.graph.output:
        output.name = f"skl2onnx/{output.name}" if output.name in taken else output.name


def _parse_in_float32(
    scope: Scope, step: BaseEstimator, inputs: list[Variable], custom_parsers: object = None
) -> list[Variable]:
    def narrowed(given: Variable) -> Variable:
        is_double = isinstance(given.type, data_types.DoubleTensorType)
        return _parse_sklearn(scope, CastTransformer(), [given])[0] if is_double else given

    return _parse_sklearn(scope, step, [narrowed(given) for given in inputs])


def _rename_outputs(
    g: Graph, front: ModelProto, last: BaseEstimator, decode: Callable[[str], str]
) -> None:
    """Give the outputs of a model of scikit-learn the names and shapes of karush's."""
    for given in front.graph.input:
        g.input(given.name, np.float64)
    scores = [name for name, method in _SCORES.items() if hasattr(last, method)]
    names = ["prediction", *scores[:1]] if hasattr(last, "predict") else ["features"]
    for name, output in zip(names, front.graph.output, strict=False):
        tensor = output.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        value = g("Identity", output.name)
        width: list[Any] = [each.dim_value or None for each in tensor.shape.dim[1:]]
        if name == "prediction" and width == [1]:
            value, width = g("Squeeze", value, [1]), []
        if dtype.kind == "f":
            value, dtype = decode(g.double(value)), np.dtype(np.float64)
        g.output(name, value, dtype, *width)


def _joined(front: ModelProto, back: ModelProto) -> ModelProto:
    """One graph, from those inputs of `front` that are used to the outputs of `back`."""
    first, second = front.graph, back.graph
    nodes, constants = [*first.node, *second.node], [*first.initializer, *second.initializer]
    read = {name for node in nodes for name in node.input}
    inputs = [given for given in first.input if given.name in read]
    back.graph.CopyFrom(helper.make_graph(nodes, second.name, inputs, second.output, constants))
    back.opset_import.extend(opset for opset in front.opset_import if opset.domain)
    back.functions.extend(front.functions)
    return back


def _inputs(first: BaseEstimator, dtype: DTypeLike) -> list[tuple[str, object]]:
    """An input for each column if they have names and may differ in type, and otherwise one."""
    double = np.dtype(dtype) == np.float64
    numbers = data_types.DoubleTensorType if double else data_types.FloatTensorType
    kinds = {"strings": data_types.StringTensorType, "codes": data_types.Int64TensorType}
    columns = range(1 if any(map(_reads_text, _first_steps(first))) else first.n_features_in_)
    types = {column: kinds.get(_kind(first, column), numbers) for column in columns}
    names = getattr(first, "feature_names_in_", None)
    if names is not None and (parts(first, _selects) or set(types.values()) != {numbers}):
        return [(names[k], kind([None, 1])) for k, kind in types.items()]
    if len(found := set(types.values())) > 1:
        raise ValueError(
            "The columns differ in type, so each needs an ONNX input of its own, and a name. Fit "
            "the model on a data frame."
        )
    return [("X", found.pop()([None, len(columns)]))]


def _selects(part: object) -> bool:
    return isinstance(part, ColumnTransformer) and hasattr(part, "transformers_")


def _reads_text(step: object) -> bool:
    return isinstance(step, CountVectorizer)


def _first_steps(whole: BaseEstimator) -> list[BaseEstimator]:
    """The fitted steps that are given the rows as they come."""
    if isinstance(whole, Pipeline):
        return _first_steps(whole[0])
    if isinstance(whole, FeatureUnion):
        return [step for _, branch in whole.transformer_list for step in _first_steps(branch)]
    if not hasattr(whole, "predict"):
        return [whole]
    # An ensemble's members are its fitted attributes, and its parameters only their templates.
    fitted = [value for name, value in vars(whole).items() if name[-1] == "_"]
    members = parts(fitted, lambda part: isinstance(part, Pipeline))
    return [step for member in members for step in _first_steps(member)] or [whole]


def _kind(whole: BaseEstimator, column: int) -> str:
    """Whether the column held strings, whole numbers that are categories, or else numbers."""
    kinds = {_kind_for(step, column) for step in _first_steps(whole)}
    return max(kinds, key=_KINDS.index)


def _kind_for(step: BaseEstimator, column: int) -> str:
    if _selects(step):
        kinds = [
            _kind(step.named_transformers_[name], list(columns).index(column))
            for name, columns in step._transformer_to_input_indices.items()
            if column in columns
        ]
        return max(kinds, key=_KINDS.index, default="numbers")
    if hasattr(step, "categories_"):
        seen = step.categories_[column][0]
        if isinstance(seen, str):
            return "strings"
        return "codes" if isinstance(seen, Integral) else "numbers"
    filled = isinstance(step, SimpleImputer) and isinstance(step.statistics_[column], str)
    return "strings" if filled or _reads_text(step) else "numbers"
