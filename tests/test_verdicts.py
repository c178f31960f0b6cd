"""On messy data, `converged` is true, `certify` agrees, and labels follow the decision function.

Set KARUSH_STRESS to a number of seeds for a longer run.
"""

import os

import numpy as np
import pytest
import scipy.sparse as sp
from extended import LONG, Truth, vote
from linear_reference import Problem, certificates
from messy import messy
from numpy.testing import assert_array_equal
from sklearn.base import is_classifier, is_regressor

from karush import OneClassSVM, certify

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.skipif(np.finfo(LONG).eps > 1e-18, reason="no extended precision here"),
]
#: The refusals that such data may deserve.
REFUSALS = "margin is zero", "nu is infeasible", "number of classes", "too large", "be separated"


def fitted(seed):
    """The model of a seed and its last data, or None if a fit was refused."""
    model, fits = messy(seed)
    for settings, data in fits:
        try:
            model.set_params(max_time=1, **settings).fit(*data)
        except ValueError as error:
            if not any(refusal in str(error) for refusal in REFUSALS):
                raise
            return None
    return model, *data


def new_rows(X):
    """Rows between the training rows. Wide ones gain a column that no training row has."""
    Z = 0.9 * X[:20] + 0.1 * X[-20:] if X.shape[0] >= 20 else X
    if X.shape[1] < 1000:
        return Z
    unseen = np.setdiff1d(np.arange(2000), X.indices)[0]
    places = np.arange(Z.shape[0]), np.full(Z.shape[0], unseen)
    return X[: Z.shape[0]] + sp.csr_array((np.ones(Z.shape[0]), places), shape=Z.shape)


def check_certify_agrees(model, X, y, weight):
    again = certify(model, X, y, weight)
    claims, checks = (list(c.pairs.values()) or [c] for c in (model.certificate_, again))
    assert [c.converged for c in claims] == [c.converged for c in checks], "certify disagrees"
    assert not again.converged or again.status == model.certificate_.status


def check_linear(model, X, y, weight):
    if not any(claim.converged for claim in certificates(model)):
        return
    problem = Problem(model, X, y, weight)
    figures = zip(certificates(model), problem.primal(), problem.dual(), strict=True)
    for claim, primal, dual in figures:
        assert not claim.converged or primal - dual <= 2 * model.tol * primal, "false certificate"


def check_kernel(model, X, y, weight):
    Z = new_rows(X)
    truth, rows = (
        Truth(model, X, y, weight, Z),
        (sp.vstack if sp.issparse(X) else np.vstack)([X, Z]),
    )
    if is_classifier(model):
        model.set_params(decision_function_shape="ovo")
    values = (model.predict if is_regressor(model) else model.decision_function)(rows)
    values = values.reshape(truth.values.shape)
    assert (abs(values - truth.values) <= 1e-9 * truth.sizes + 1e-300).all(), "wrong values"
    if not is_regressor(model):
        labels = np.array([-1, 1]) if isinstance(model, OneClassSVM) else model.classes_
        assert_array_equal(model.predict(rows), labels[vote(values, len(labels))], "wrong labels")
    for gap, violation in truth.figures(certificates(model)):
        assert max(abs(gap), violation) <= 3 * model.tol, "false certificate"


def test_verdicts_and_labels_on_messy_data():
    seeds, converged = range(int(os.environ.get("KARUSH_STRESS", 64))), 0
    for seed in seeds:
        print(seed)  # the last one shown is the one that failed
        if found := fitted(seed):
            (check_kernel if hasattr(found[0], "kernel") else check_linear)(*found)
            check_certify_agrees(*found)
            converged += found[0].certificate_.converged
    assert converged > 0.6 * len(seeds)
