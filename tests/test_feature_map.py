"""The explicit map has the kernel's inner products."""

import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import blobs
from reference import dense, kernel_matrix
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from karush import SVC, PolynomialMap


@given(st.integers(1, 5), st.floats(0.1, 2), st.sampled_from([0.0, 0.5, 3.0]), st.booleans())
def test_inner_products(degree, gamma, coef0, sparse):
    X = blobs(0, n=8, d=3)[0]
    mapping = PolynomialMap(degree=degree, gamma=gamma, coef0=coef0)
    phi = dense(mapping.fit_transform(sp.csr_array(X) if sparse else X))
    K = kernel_matrix(X, X, "poly", gamma, degree, coef0)
    assert_allclose(phi @ phi.T, K, atol=1e-12 * K.max())
    assert phi.shape[1] == mapping.n_output_features_ == len(mapping.get_feature_names_out())


def test_linear_svm_on_the_map_is_the_kernel_svm():
    (X, y), Z = blobs(1, n=80, d=3), blobs(2, d=3)[0]
    mapped = make_pipeline(PolynomialMap(coef0=1.0), SVC(kernel="linear")).fit(X, y)
    kernel = SVC(kernel="poly", coef0=1.0).fit(X, y)
    assert_allclose(mapped.decision_function(Z), kernel.decision_function(Z), atol=1e-6)


def test_oversized_map_is_refused_with_its_size():
    with pytest.raises(ValueError, match="96,560,646 columns"):
        PolynomialMap(degree=5, coef0=1.0).fit(blobs(3, d=100)[0])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_is_a_scikit_learn_transformer():
    check_estimator(PolynomialMap(degree=2))
