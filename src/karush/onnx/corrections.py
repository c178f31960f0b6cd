"""Where skl2onnx's graph would not predict what scikit-learn's steps do.

Each such step is given options that mend it, or a graph of karush's, or else is refused.
"""

import numpy as np
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.base import BaseEstimator, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, MaxAbsScaler, Normalizer

from karush.estimators.from_sklearn import copy_columns
from karush.estimators.nested import final_step, is_karush, parts, replaced
from karush.onnx.converters import Container, Operator, Scope, Step, embed, float_type
from karush.runtime.arrays import Given

_SKIPPED = None, "passthrough"
_CALIBRATE = "Give its members probability=True."
#: scikit-learn's default for a word, as ONNX must be told it. skl2onnx's own takes single letters,
#: and ends a word at an accent.
_WORD = r"[\pL\pN_]{2,}"


def _text_remedy(step: BaseEstimator) -> str | None:
    if getattr(step, "sublinear_tf", False):
        return "Use sublinear_tf=False."
    if not isinstance(step, CountVectorizer):
        return None
    if step.analyzer != "word":
        return "Use analyzer='word'."
    if step.stop_words and step.ngram_range[1] > 1:  # it would leave them in the n-grams
        return "Use either stop_words or n-grams."
    return None


def _remedy(model: BaseEstimator) -> str | None:
    """What to do instead, if skl2onnx's graph of this fitted model is wrong."""
    if isinstance(model, CountVectorizer | TfidfTransformer):
        return _text_remedy(model)
    if isinstance(model, RFE):
        return "Make it a step of the outermost pipeline, before an SVM."
    if isinstance(model, MaxAbsScaler) and getattr(model, "clip", False):  # it would not clip
        return "Use clip=False, or MinMaxScaler."
    if isinstance(model, Normalizer) and model.norm == "max":  # it would not take absolute values
        return "Use norm='l1' or norm='l2'."
    if isinstance(model, TunedThresholdClassifierCV):  # it would ignore the threshold
        return "Export its estimator_, and compare that one's output with best_threshold_."
    if isinstance(model, TransformedTargetRegressor):
        return "Put it around the whole ensemble, and not around a member."
    if not isinstance(model, BaseEstimator) or "classes_" not in vars(model):
        return None
    if isinstance(model, OneVsOneClassifier):
        return "Use SVC alone, which is one against one already."
    if isinstance(model, MultiOutputClassifier):
        return "Export each of its estimators_, or use OneVsRestClassifier for many labels a row."
    if isinstance(model, CalibratedClassifierCV):  # it makes steps of an isotonic curve
        return None if model.method == "sigmoid" else "Use method='sigmoid'."
    if isinstance(model, AdaBoostClassifier):  # it needs a score for each class
        by_pair = getattr(model.estimator_, "decision_function_shape", None) == "ovo"
        return "Use decision_function_shape='ovr'." if by_pair else None
    if isinstance(model, BaggingClassifier):
        return None if hasattr(model.estimator_, "predict_proba") else _CALIBRATE
    if isinstance(model, StackingClassifier) and len(model.classes_) == 2:
        return None if set(model.stack_method_) == {"predict_proba"} else _CALIBRATE
    if isinstance(model, OneVsRestClassifier) and hasattr(model, "decision_function"):
        wrong = model.multilabel_ or hasattr(model, "predict_proba")
        return "Make it the last step, and its members plain SVMs." if wrong else None
    return None


def refuse_faulty(steps: list[BaseEstimator]) -> None:
    """Name such a step, however deep it is."""
    for step in parts(steps, lambda part: _remedy(part) is not None):
        name = type(step).__name__
        raise ValueError(f"skl2onnx cannot convert this {name} faithfully. {_remedy(step)}")


def as_transformer(step: BaseEstimator) -> BaseEstimator:
    """skl2onnx takes an `RFE` for a classifier, so a plain choice of its columns stands for it."""
    if not isinstance(step, RFE):
        return step
    selector = SelectKBest(k=step.n_features_)
    selector.scores_ = step.support_.astype(np.float64)
    copy_columns(step, selector)
    return selector


def _has_idle_parts(part: object) -> bool:
    skips = isinstance(part, Pipeline) and any(step in _SKIPPED for _, step in part.steps)
    return skips or isinstance(part, FrozenEstimator)


def _working_parts(part: FrozenEstimator | Pipeline) -> BaseEstimator:
    if isinstance(part, FrozenEstimator):
        return simplified(part.estimator)
    steps = [(name, simplified(step)) for name, step in part.steps if step not in _SKIPPED]
    return Pipeline(steps) if steps else FunctionTransformer()


def simplified(whole: Given) -> Given:
    """A copy that predicts the same, without the forms that skl2onnx stops at.

    Those are a `FrozenEstimator`, a "passthrough" step, and a `VotingClassifier` whose weights are
    a list or whose unused `transform` is flattened.
    """
    whole = replaced(whole, _has_idle_parts, _working_parts)
    for voting in parts(whole, lambda part: isinstance(part, VotingClassifier)):
        voting.flatten_transform = False
        voting.weights = None if voting.weights is None else np.asarray(voting.weights, float)
    return whole


def options_for(steps: list[BaseEstimator]) -> dict[int, dict[str, object]]:
    """skl2onnx's options, by the `id` of each step that needs some."""
    options: dict[int, dict[str, object]] = {}
    for step in parts(steps, lambda part: isinstance(part, CountVectorizer)):
        # The default locale for lower case is missing from many servers. Every machine has "C".
        is_ascii = all(word.isascii() for word in getattr(step, "vocabulary_", ()))
        options[id(step)] = {"locale": "C" if is_ascii else "C.UTF-8"}
        if step.token_pattern == CountVectorizer().token_pattern:
            options[id(step)]["tokenexp"] = _WORD
    # Unless told, it takes decision values for probabilities in the first, and the reverse next.
    for step in parts(steps, lambda part: isinstance(part, OneVsRestClassifier)):
        if not hasattr(step, "predict_proba"):
            options[id(step)] = {"raw_scores": True}
    for step in parts(steps, lambda part: isinstance(part, CalibratedClassifierCV)):
        for each in getattr(step, "calibrated_classifiers_", ()):
            if is_karush(svm := final_step(each.estimator)[0]):
                options[id(svm)] = {"raw_scores": True}
    # It takes a member's vote to be its highest score, which need not be its most probable class.
    for step in parts(steps, lambda part: isinstance(part, AdaBoostClassifier)):
        for svm in filter(is_karush, getattr(step, "estimators_", ())):
            options[id(svm)] = {"raw_scores": True}
    if is_classifier(steps[-1]):
        options.setdefault(id(steps[-1]), {})["zipmap"] = False
    return options


def _has_text(operator: Operator) -> bool:
    return isinstance(operator.inputs[0].type, StringTensorType)


def output_type(operator: Operator) -> None:
    """For a step that karush converts."""
    numbers = DoubleTensorType if float_type(operator) is np.float64 else FloatTensorType
    shape = [None, len(operator.raw_operator.get_feature_names_out())]
    operator.outputs[0].type = (StringTensorType if _has_text(operator) else numbers)(shape)


def convert_imputer(scope: Scope, operator: Operator, container: Container) -> None:
    """skl2onnx's `SimpleImputer` rounds to float32, drops the indicators, and takes no text NaN."""
    g, text = Step(scope), _has_text(operator)
    imputer: SimpleImputer = operator.raw_operator
    X, code, fills = g.rows(operator, not text), imputer.missing_values, imputer.statistics_
    if text and imputer.add_indicator:
        raise ValueError("ONNX cannot hold text beside indicators. Use add_indicator=False.")
    if text:  # onnxruntime gives any object as its `str`
        missing = g("Equal", X, np.array(str(code)))
    else:
        is_number = isinstance(code, int | float | np.number) and not np.isnan(code)
        missing = g("Equal", X, float(code)) if is_number else g("IsNaN", X)
    filled = g("Where", missing, fills.astype(str if text else np.float64), X)
    # A column that was always empty has NaN for its fill, and is dropped.
    result = g("Gather", filled, np.flatnonzero(fills == fills), axis=1)
    if imputer.add_indicator:
        marks = g("Gather", g.double(missing), imputer.indicator_.features_, axis=1)
        result = g("Concat", result, marks, axis=1)
    g.result(result, object if text else float_type(operator), operator.outputs[0].type.shape[1:])
    embed(g, operator, container)


def convert_bins(scope: Scope, operator: Operator, container: Container) -> None:
    """skl2onnx's `KBinsDiscretizer` rounds to float32, which moves rows into other bins."""
    g, inner = Step(scope), [edges[1:-1] for edges in operator.raw_operator.bin_edges_]
    columns = np.repeat(np.arange(len(inner)), [len(edges) + 1 for edges in inner])
    lower = np.concatenate([np.r_[-np.inf, edges] for edges in inner])
    upper = np.concatenate([np.r_[edges, np.inf] for edges in inner])
    X = g("Gather", g.rows(operator, True), columns, axis=1)
    result = g.double(g("And", g("GreaterOrEqual", X, lower), g("Less", X, upper)))
    if operator.raw_operator.encode == "ordinal":
        numbers = np.arange(len(columns)) - np.searchsorted(columns, columns)
        result = g("MatMul", result, numbers[:, None] * np.eye(len(inner))[columns])
    g.result(result, float_type(operator), operator.outputs[0].type.shape[1:])
    embed(g, operator, container)


#: The steps whose graphs are karush's.
CONVERTERS = {SimpleImputer: convert_imputer, KBinsDiscretizer: convert_bins}
