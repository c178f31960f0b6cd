"""A single row takes shorter ways than many rows do, and must get the same answers."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from commands import run
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import decision_values, kernel_matrix

import karush
from karush import SVC, SVR
from karush.multiclass import class_pairs, elect


@given(st.integers(3, 14), st.integers(0, 10**6), st.booleans())
def test_the_elected_class_is_the_first_with_most_votes(n_classes, seed, dense):
    rng, pairs = np.random.default_rng(seed), class_pairs(n_classes)
    terms = rng.normal(size=(len(pairs), 3)) * (rng.random((len(pairs), 3)) < 0.5)
    intercepts, values = rng.integers(-1, 2, len(pairs)) / 2, rng.normal(size=3)
    winners = np.where(terms @ values + intercepts > 0, *pairs.T)  # some are exactly 0
    found = elect(terms if dense else sp.csr_array(terms), intercepts, values, n_classes)
    assert found == np.bincount(winners).argmax()


def test_an_election_that_rounding_could_decide_is_left_open():
    terms = sp.csr_array(np.tile([0.1, 0.2, -0.3], (3, 1)))
    assert elect(terms, np.zeros(3), np.ones(3), 3) == -1


@pytest.mark.filterwarnings("ignore::karush.DegenerateWarning")
@pytest.mark.parametrize("kernel", ["rbf", "linear", "cosine", "precomputed", "sparse"])
def test_a_few_rows_of_many_classes_get_the_votes_of_all_the_pairs(kernel):
    rng, y = np.random.default_rng(0), np.arange(150) % 30
    X, Z = rng.normal(size=(30, 12))[y] + rng.normal(size=(150, 12)), rng.normal(size=(40, 12))
    if kernel == "precomputed":
        X, Z = kernel_matrix(X, X), kernel_matrix(Z, X)
    if kernel == "sparse":
        X, Z, kernel = sp.csr_array(X * (X > 1)), sp.csr_array(Z * (Z > 1)), "rbf"
    model = SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    winners = np.where(model.decision_function(Z) > 0, *np.triu_indices(30, 1))
    expected = [np.bincount(row).argmax() for row in winners]
    assert [model.predict(Z[row : row + 1])[0] for row in range(40)] == expected
    assert model.predict(Z[:2]).tolist() == expected[:2]
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.full((1, X.shape[1]), np.nan))


@pytest.mark.parametrize(("kernel", "shift"), [("rbf", 0), ("rbf", 1e6), ("poly", 0)])
def test_one_wide_row_has_the_naive_value(kernel, shift):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(303, 501)), rng.normal(size=303)
    X[::2, 0] += shift  # two clusters, so that centring cannot bring both to the origin
    model, Z = SVR(kernel=kernel, gamma=0.002, epsilon=0).fit(X, y), X[:4] + 0.3
    found = [model.predict(row[None])[0] for row in Z]
    assert_allclose(found, decision_values(model, Z, X, y).ravel(), atol=1e-10)


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("one_row")
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=120),
            "skewed": np.exp(2 * rng.normal(size=120)),
            "word": rng.choice(["a", "b", "NA"], 120),
            "code": rng.choice(["1", "2", "0.1", "other", "true"], 120),
        }
    )
    frame.assign(y=frame.x + (frame.word == "a") > 0.5).to_csv(folder / "t.csv", index=False)
    flags = "--target y --categorical code --missing=-1.1 -C 1 --gamma 0.3"
    run(f"fit {folder}/t.csv {flags} -o {folder}/m.karush")
    return karush.load(folder / "m.karush")


def outcome(model, X):
    """The first encoded row and whether there was a warning, or that there was an error."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return model.transform(X)[0].tolist(), bool(caught)
        except ValueError:
            return "error"


NUMBERS = st.sampled_from([0, 1, 2.0, 0.1, -1.1, True, 1e9, np.inf, np.nan, None, "0.5", "a"])
WORDS = NUMBERS | st.sampled_from([" b", "B", "NA", "", "new", "other"])


@given(NUMBERS, NUMBERS, WORDS, WORDS, st.booleans())
def test_one_row_of_a_table_is_encoded_as_among_others(table_model, x, skewed, word, code, narrow):
    row = {"x": x, "skewed": skewed, "word": word, "code": code}
    frame = pd.DataFrame([row, row])
    if narrow:
        frame = frame.astype({name: "f" for name in row if type(row[name]) is float})
    else:
        assert outcome(table_model, [row]) == outcome(table_model, frame)
    assert outcome(table_model, frame[:1]) == outcome(table_model, frame)


def test_one_row_of_a_table_is_predicted_as_among_others(table_model):
    frame = pd.DataFrame({"x": [-1.0, 1.0], "skewed": 2, "word": ["b", "a"], "code": "1"})
    assert_array_equal(table_model.predict(frame), [False, True])
    assert [table_model.predict([row])[0] for row in frame.to_dict("records")] == [False, True]
