"""Model files: exact round trips, old versions, and damage."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import ESTIMATORS, blobs, data_for
from sklearn.pipeline import make_pipeline

import karush
from karush.formats import schema, table_schema
from karush.runtime.ragged import Ragged

METHODS = ["predict", "decision_function", "predict_proba", "score_samples"]


def assert_same(a, b):
    assert type(a) is type(b) or isinstance(a, np.generic)
    if hasattr(a, "get_params"):
        assert_same(a.get_params(), b.get_params())
        assert_same(*({k: v for k, v in vars(each).items() if k.endswith("_")} for each in (a, b)))
    elif isinstance(a, dict):
        assert a.keys() == b.keys()
        for key in a:
            assert_same(a[key], b[key])
    elif isinstance(a, list | Ragged):
        assert_same(dict(enumerate(a)), dict(enumerate(b)))
    elif sp.issparse(a):
        assert_same(a.toarray(), b.toarray())
    elif isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b, strict=True)
    else:
        assert a == b


def assert_round_trip(model, X, path):
    karush.save(model, path)
    loaded = karush.load(path)
    assert_same(model, loaded)
    for method in METHODS:
        if hasattr(model, method):
            assert_same(getattr(model, method)(X), getattr(loaded, method)(X))
    return loaded


@pytest.mark.parametrize("container", [np.asfortranarray, sp.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_round_trip(estimator, kernel, container, tmp_path):
    X, y = data_for(estimator, classes=3)
    model = (
        estimator(kernel=kernel, nu=0.3)
        if "nu" in estimator().get_params()
        else estimator(kernel=kernel)
    )
    loaded = assert_round_trip(model.fit(container(X), y), container(X + 0.1), tmp_path / "model")
    assert karush.certify(loaded, container(X), y).converged


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LinearSVC", {}),
        ("LinearSVC", {"multi_class": "crammer_singer", "fit_intercept": False}),
        ("LinearSVC", {"penalty": "l1"}),
        ("LinearSVR", {}),
        ("SVCCV", {"Cs": [1, 4], "probability": True, "cv": 3}),
        ("SVRCV", {"Cs": np.array([1.0, 4.0]), "gammas": (0.1, 1), "cv": 3}),
    ],
)
def test_round_trip_of_linear_estimators_and_searches(name, options, container, tmp_path):
    X, y = blobs(0, 45, classes=3)
    model = getattr(karush, name)(**options).fit(container(X), y)
    assert_round_trip(model, container(X + 0.1), tmp_path / "model")


def test_round_trip_of_labels_names_and_odd_parameters(tmp_path):
    X, y = blobs(0, 60, classes=3, gap=12)
    frame, labels = pd.DataFrame(X, columns=["α", "b"]), pd.Series(["a", "é", "NA"]).take(y)
    weights = {"a": 2, "NA": 0.0}
    calibrated = karush.SVC(probability=True, class_weight=weights, gamma=np.float32(0.3))
    assert_round_trip(calibrated.fit(frame, labels), frame, tmp_path / "model")
    hard = karush.SVC(C=np.inf, class_weight={0: 2}).fit(X, y)
    assert_round_trip(hard, X, tmp_path / "model")
    table = karush.SVC(kernel="precomputed").fit(X @ X.T, y > 0)
    assert_round_trip(table, X[:5] @ X.T, tmp_path / "model")


def test_what_cannot_be_saved_leaves_the_old_file(tmp_path):
    (X, y), path = blobs(0), tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(TypeError, match="kernel function cannot be saved"):
        karush.save(karush.SVC(kernel=lambda A, B: A @ B.T).fit(X, y), path)
    with pytest.raises(TypeError, match=r"this is a sklearn\.svm.*from_sklearn"):
        karush.save(sklearn.svm.SVC().fit(X, y), path)
    with pytest.raises(TypeError, match=r"Pipeline\. Use joblib\.dump"):
        karush.save(make_pipeline(karush.SVC()).fit(X, y), path)
    with pytest.raises(ValueError, match="not fitted"):
        karush.save(karush.SVC(), path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
    with pytest.warns(UserWarning, match="random_state is a RandomState"):
        karush.save(karush.SVC(random_state=np.random.RandomState(0)).fit(X, y), path)
    assert karush.load(path).random_state is None


FIXTURES = Path(__file__).with_name("files")


def test_version_1_files_still_load():
    """Each is of a problem that can be solved by hand. Never write these files again."""
    svc = karush.load(FIXTURES / "version1-svc.karush")  # RBF with gamma=1, on 0 and 1
    expected = (np.exp(-(0.75**2)) - np.exp(-(0.25**2))) / (1 - np.exp(-1))
    assert svc.decision_function([[0.25]]) == pytest.approx([expected])
    assert svc.predict([[0.25], [2]]).tolist() == ["no", "yes"]
    assert svc.certificate_.converged
    linear = karush.load(FIXTURES / "version1-linear.karush")  # hinge, on -1 and 1
    assert linear.decision_function([[3]]) == pytest.approx([3], abs=1e-3)
    table = karush.load(FIXTURES / "version1-table.karush")  # price = 2·size + 10 if red
    rows = {"colour": ["red", "blue"], "size": [2.5, 7]}
    assert table.predict(rows) == pytest.approx([15, 14], abs=0.01)


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_several_classes_load_whole(version):
    """A linear kernel on a = 0, b = 2 and c = 6, with a class d that has no weight."""
    model = karush.load(FIXTURES / f"version{version}-classes.karush")
    assert model.predict([[0.9], [1.1], [4.1], [9]]).tolist() == list("abcc")
    primals = {pair: part.primal for pair, part in model.certificate_.pairs.items()}
    assert primals == pytest.approx({("a", "b"): 2 / 4, ("a", "c"): 2 / 36, ("b", "c"): 2 / 16})
    duals = [course[-1, 1] for course in model.history_ if len(course)]
    assert len(model.history_) == 6
    assert duals == pytest.approx(list(primals.values()))


def test_dates_as_labels_are_saved(tmp_path):
    X, y = blobs(0, 45, classes=3)
    assert_round_trip(karush.SVC().fit(X, np.datetime64("2020-01-01") + y), X, tmp_path / "model")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A place to write, and sound files with rows that they predict."""
    (X, y), path = blobs(0, 30, classes=3), tmp_path_factory.mktemp("storage") / "model"
    sound = [((FIXTURES / "version1-table.karush").read_bytes(), {"colour": ["red"], "size": [1]})]
    for model, rows in [
        (karush.SVC(probability=True, random_state=0), sp.csr_array(X)),
        (karush.SVC(kernel="precomputed"), X @ X.T),
        (karush.SVR(kernel="linear"), X),
        (karush.LinearSVC(), X),
    ]:
        karush.save(model.fit(rows, y), path)
        sound.append((path.read_bytes(), rows))
    return path, sound


def rewrite(path, original, edit):
    with zipfile.ZipFile(io.BytesIO(original)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    edit(document, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in (members | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, contents)


def test_newer_foreign_and_pickled_files_are_named(files):
    path, ((original, _), *_) = files
    rewrite(path, original, lambda document, _: document.update(version=4))
    with pytest.raises(ValueError, match=r"version 4 .* Upgrade karush"):
        karush.load(path)
    np.save(buffer := io.BytesIO(), np.array([{}], object))
    rewrite(
        path, original, lambda _, members: members.update(dict.fromkeys(members, buffer.getvalue()))
    )
    with pytest.raises(ValueError, match="allow_pickle=False"):
        karush.load(path)
    path.write_text("svm_type c_svc\n")
    with pytest.raises(ValueError, match="karush-svm-predict"):
        karush.load(path)


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.booleans())
def test_damaged_bytes_are_refused_or_harmless(files, place, cut):
    path, (_, (original, rows), *_) = files
    path.write_bytes(original)
    expected, at = karush.load(path).predict_proba(rows), place * 7919 % len(original)
    path.write_bytes(
        original[:at] + (b"" if cut else bytes([original[at] ^ 16]) + original[at + 1 :])
    )
    try:
        assert_same(karush.load(path).predict_proba(rows), expected)
    except ValueError as error:
        # A damaged size looks like a file that would inflate too far.
        assert "is not a sound karush model" in str(error) or "would inflate" in str(error)  # noqa: PT017
    else:
        assert not cut


def places_in(node):
    for key, part in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(part, dict | list):
            yield from places_in(part)


ARRAY_EDITS = [
    lambda a: a[:-1],
    lambda a: a[::-1],
    lambda a: a[..., None],
    lambda a: np.concatenate([a, a], axis=-1),
    lambda a: a + 1000 if a.dtype.kind in "if" else a,
    lambda a: a - 1000 if a.dtype.kind in "if" else a,
    lambda a: np.full(a.shape, np.nan),
    lambda a: a.view(f"S{a.itemsize}"),
]


@pytest.mark.parametrize("which", range(5))
def test_inconsistent_files_are_refused_or_predict_soundly(files, which):
    path, (original, rows), rng = files[0], files[1][which], np.random.default_rng(which)

    def edit(document, members):
        if rng.random() < 0.5:
            name, buffer = rng.choice(sorted(members.keys() - {"model.json"})), io.BytesIO()
            np.save(buffer, rng.choice(ARRAY_EDITS)(np.load(io.BytesIO(members[name]))))
            members[name] = buffer.getvalue()
            return
        places = list(places_in(document))
        (node, key), (other, place) = (places[at] for at in rng.integers(len(places), size=2))
        choices = [None, -1, 0, 7, 2**40, 0.5, "rbf", [], json.loads(json.dumps(other[place]))]
        node[key] = choices[rng.integers(len(choices))]
        if rng.random() < 0.2:
            del node[key]

    refused = 0
    for _ in range(150):
        rewrite(path, original, edit)
        try:
            model = karush.load(path)
        except ValueError:
            refused += 1
            continue
        try:
            predicted = model.predict(rows)
        except ValueError:  # it is now a model of other columns
            continue
        assert (
            np.isin(predicted, model.classes_).all()
            if hasattr(model, "classes_")
            else np.isfinite(predicted).all()
        )
    assert 50 < refused < 150


def test_version_3_files_load_whole():
    """A search with one cell, and a table model, of problems that can be solved by hand."""
    search = karush.load(FIXTURES / "version3-search.karush")  # linear, on a = 0, b = 2 and c = 6
    assert search.predict([[0.9], [1.1], [4.1], [9]]).tolist() == list("abcc")
    primals = {pair: part.primal for pair, part in search.certificate_.pairs.items()}
    assert primals == pytest.approx({("a", "b"): 2 / 4, ("a", "c"): 2 / 36, ("b", "c"): 2 / 16})
    assert (search.best_params_, search.n_splits_, search.best_score_) == ({"C": 100.0}, 2, 1.0)
    linear = karush.load(FIXTURES / "version3-linear.karush")  # hinge, on -1 and 1
    assert linear.decision_function([[3]]) == pytest.approx([3], abs=1e-3)
    assert karush.certify(linear, [[-1], [1]], [0, 1]).converged
    table = karush.load(FIXTURES / "version3-table.karush")  # price = 2·size + 10 if red
    rows = {"colour": ["red", "blue"], "size": [2.5, 7]}
    assert table.predict(rows) == pytest.approx([15, 14], abs=0.01)


def test_a_table_model_with_every_kind_of_column_still_loads():
    """It was fitted to a rule: late if the size is over 10, or the note has the word urgent."""
    model = karush.load(FIXTURES / "version3-analyst.karush")
    rows = {"size": [2, 50, 2], "day": ["30/01/2021"] * 3, "note": ["ok", "ok", "so URGENT!"]}
    assert model.predict(rows).tolist() == ["on time", "late", "late"]
    assert (model.threshold, model.positive, model.estimator.name) == (0.4, 0, "LinearSVC")
    assert model.predict_proba(rows)[:, 0] == pytest.approx([0.0071, 0.8774, 0.976], abs=1e-4)
    prices = karush.load(FIXTURES / "version3-logarithms.karush")  # price = size²
    assert prices.predict({"size": [3, 20]}) == pytest.approx([9, 400], rel=0.02)


def test_a_restricted_model_still_loads_and_certifies():
    """It has four vectors, for the rows x = −3, −2.99, … 3 and the classes |x| > 1.5."""
    model, X = karush.load(FIXTURES / "version3-restricted.karush"), np.arange(-300, 301) / 100
    assert model.predict([[-2], [-1], [1], [2]]).tolist() == [True, False, False, True]
    certificate = karush.certify(model, X[:, None], np.abs(X) > 1.5)
    assert (len(model.support_), certificate.restricted, certificate.converged) == (4, True, True)
    assert certificate.primal == pytest.approx(model.certificate_.primal)


def test_the_docs_name_every_key_of_the_format():
    page = (FIXTURES.parents[1] / "docs" / "formats.md").read_text("utf-8")
    sections = {**schema.KEYS, **{kind: keys for kind, (_, keys) in table_schema.COLUMNS.items()}}
    for name, keys in sections.items():
        (line,) = (line for line in page.splitlines() if line.startswith(f"| `{name}` |"))
        assert all(f"`{key}`" in line for key in keys), name


def test_dates_as_labels_of_a_linear_model_are_saved(tmp_path):
    X, y = blobs(0, 45, classes=3)
    model = karush.LinearSVC().fit(X, np.datetime64("2020-01-01") + y)
    assert_round_trip(model, X, tmp_path / "model")
