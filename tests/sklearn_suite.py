"""A pytest plugin that runs `sklearn.svm.tests` on karush's classes: see `make test-sklearn`."""

import ast
import inspect

import pytest
import sklearn.svm
import sklearn.svm._bounds

import karush

REPLACED = {name for name in sklearn.svm.__all__ if hasattr(karush, name)}

PRIVATE = {
    "test_gamma_scale",
    "test_libsvm_iris",
    "test_svc_raises_error_internal_representation",
    "test_tweak_params",
}

EXPECTED_FAILURES = {
    "test_bad_input": "demands that a model fitted on dense rows refuse sparse ones",
    "test_linear_svm_convergence_warnings": "demands that two iterations not reach the optimum",
    "test_probability_raises_futurewarning": "demands that `probability` be deprecated",
    "test_svc_nusvc_probA_probB_deprecated": "demands that `probA_` and `probB_` be deprecated",
    "test_svc_ovr_tie_breaking": "demands that `predict` contradict `decision_function` on ties",
    "test_svr_errors": "demands that `fit` accept a 1 × 1 kernel matrix for two rows",
}

# These pass or fail by luck, or by the version of scikit-learn.
_OLD_WORDING = "in scikit-learn 1.7, demands that weights of zero be called an infeasible nu"
MAY_FAIL = {
    "test_custom_kernel_not_array_input[SVR]": "demands that two kernels agree to the last bit",
    "test_linearsvm_liblinear_sample_weight[LinearSVC-params0]": "its L1 optimum is not unique",
    "test_negative_sample_weights_mask_all_samples[weights-are-zero-NuSVC]": _OLD_WORDING,
    "test_negative_sample_weights_mask_all_samples[weights-are-negative-NuSVC]": _OLD_WORDING,
}

# The test modules bind these names on import, so they are replaced before collection.
for name in REPLACED:
    setattr(sklearn.svm, name, getattr(karush, name))
if "l1_min_c" in REPLACED:
    sklearn.svm._bounds.l1_min_c = karush.l1_min_c


def exercises_karush(item):
    """Whether a test's code or decorators name anything that was replaced."""
    nodes = ast.walk(ast.parse(inspect.getsource(item.function)))
    names = {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}
    return any(name.removeprefix("check_") in REPLACED for name in names)


def pytest_collection_modifyitems(config, items):
    kept, dropped = [], []
    for item in items:
        public = item.originalname not in PRIVATE
        (kept if public and exercises_karush(item) else dropped).append(item)
        if reason := EXPECTED_FAILURES.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
        if reason := MAY_FAIL.get(item.name):
            item.add_marker(pytest.mark.xfail(reason=reason))
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)
