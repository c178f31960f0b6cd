"""The plots draw the model's own numbers."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from problems import ESTIMATORS, blobs, data_for

import karush


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax):
    """The points of each role."""
    return {c.get_gid(): np.asarray(c.get_offsets()) for c in ax.collections if c.get_gid()}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_row_is_drawn_in_its_role(estimator):
    X, y = data_for(estimator, d=2)
    model = estimator().fit(X, y)
    rows, (left, right) = karush.explain(model, X, y).rows, Figure().subplots(2)
    plane = drawn(karush.plot.boundary(model, X, y, ax=left))
    step = drawn(karush.plot.slackness(model, X, y, ax=right))
    for role in set(rows["role"]):
        assert_array_equal(plane[role], X[rows["role"] == role])
        assert_array_equal(step[role], np.c_[rows["margin"], rows["alpha"]][rows["role"] == role])
        assert any(role in text.get_text() for text in left.get_legend().get_texts())


def test_slacks_end_on_their_margin(ax):
    X, y = blobs(0)
    X = pd.DataFrame(X, columns=["u", "v"])
    model = karush.SVC(kernel="linear").fit(X, y)
    karush.plot.boundary(model, X, y, ax=ax)
    (slacks,) = (line.get_xydata() for line in ax.lines if line.get_label() == "slack ξ")
    assert_allclose(abs(slacks[1::3] @ model.coef_[0] + model.intercept_), 1)
    assert ax.get_xlabel() == "u"


def test_pairs(ax):
    X, y = blobs(1, n=60, classes=3)
    model = karush.SVC().fit(X, y)
    with pytest.raises(ValueError, match=r"pair=\(0, 1\)"):
        karush.plot.boundary(model, X, y, ax=ax)
    dual = karush.plot.convergence(model, pair=(2, 1), ax=ax).lines[0].get_ydata()
    assert dual[-1] == model.certificate_.pairs[1, 2].dual > dual[0]
    assert (
        sum(map(len, drawn(karush.plot.boundary(model, X, y, pair=(2, 1), ax=ax)).values())) == 40
    )


def test_too_many_features(ax):
    X, y = blobs(2, d=3)
    with pytest.raises(ValueError, match="X has 3"):
        karush.plot.boundary(karush.SVC().fit(X, y), X, y, ax=ax)


def test_the_boundary_of_a_kernel_that_takes_no_negative_values(ax):
    X, y = blobs(0)
    X -= X.min(axis=0)
    karush.plot.boundary(karush.SVC(kernel="chi2").fit(X, y), X, y, ax=ax)
    assert ax.get_xlim()[0] < 0
    assert sum(map(len, drawn(ax).values())) == len(X)
