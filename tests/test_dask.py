"""Training on Dask arrays, against local fits, on a cluster on loopback."""

import contextlib
import threading
import tracemalloc

import cloudpickle
import dask.array as da
import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from problems import ESTIMATORS, blobs, counts, data_for, sparse_data_for, values
from reference import assert_optimal
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score

import karush
from karush import SVC, SVCCV, SVR, SVRCV, LinearSVC, OneClassSVM
from karush.estimators.grid import Grid
from karush.gram import cluster
from karush.restricted.newton import Search
from karush.runtime import threads, workers

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def start(n_workers=2, **options):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        **options,
    )


@contextlib.contextmanager
def in_process(n_workers):
    with (
        start(n_workers, processes=False, protocol="tcp://", silence_logs=50) as local,
        Client(local) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with in_process(2) as client:
        yield client


@pytest.fixture(autouse=True)
def small_allowance(monkeypatch):
    """So that these small problems are too large to be fetched."""
    monkeypatch.setattr(cluster, "DRIVER_ROWS", 300)
    monkeypatch.setattr(cluster, "TRIP_CYCLES", 1e5)


def chunked(X):
    return da.from_array(X, chunks=(130, 3), asarray=False)


def test_fit_without_a_client_says_what_to_do():
    X, y = blobs(0)
    with pytest.raises(ValueError, match="Client"):
        SVC().fit(chunked(X), y)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_optimum_is_the_local_one(client, estimator):
    X, y = data_for(estimator, n=900, classes=3)
    X, weight = X + 100, counts(900)
    model = estimator().fit(chunked(X), da.from_array(y), sample_weight=da.from_array(weight))
    assert_optimal(model, X, y, weight)
    local = estimator().fit(X, y, sample_weight=weight)
    assert model.certificate_.dual == pytest.approx(local.certificate_.dual, rel=1e-3)
    assert_array_equal(model.support_vectors_, X[model.support_])


@pytest.mark.parametrize(
    "model", [SVC(kernel="linear"), SVR(kernel="linear"), SVC(kernel="poly", coef0=1)], ids=repr
)
def test_other_kernels(client, model):
    X, y = data_for(type(model), n=700)
    X = X + 50 * (model.kernel == "linear")
    assert_optimal(model.fit(chunked(X), y), X, y)
    assert_allclose(values(model, X), values(clone(model).fit(X, y), X), atol=2e-2)
    assert karush.certify(model, chunked(X), y).converged


def test_a_persisted_array(client, tmp_path):
    X, y = blobs(0, n=300)
    da.to_npy_stack(tmp_path, da.from_array(X, chunks=(100, -1)))
    assert_optimal(SVC().fit(client.persist(da.from_npy_stack(tmp_path)), y), X, y)


def test_sparse_chunks(client):
    X, y = sparse_data_for(SVC, 700, 300, per_row=8)
    lazy = da.from_array(sp.csr_matrix(X), chunks=(200, -1), asarray=False)
    assert_optimal(SVC().fit(lazy, y), X, y)


def test_driver_fetches_no_more_than_it_needs(client, monkeypatch):
    X, y = blobs(0, n=6000, gap=6)
    fetch, sizes = cluster.ClusterGram.rows_of, []
    monkeypatch.setattr(
        cluster.ClusterGram,
        "rows_of",
        lambda self, rows: sizes.append(len(rows)) or fetch(self, rows),
    )
    assert SVC().fit(chunked(X), y).certificate_.converged
    assert 0 < max(sizes) < 1200


def test_predictions_are_lazy_and_use_one_thread_each(client, monkeypatch):
    X, y = blobs(0, n=400, d=4, classes=3)
    labels = np.array(["a", "bb", "c"])[y]
    model = SVC(probability=True, random_state=0, n_jobs=4).fit(chunked(X), labels)
    for name in ("predict", "decision_function", "predict_proba"):
        expected, lazy, using, used = (
            getattr(model, name)(X),
            getattr(model, name)(chunked(X)),
            threads.using,
            [],
        )
        assert isinstance(lazy, da.Array)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        with monkeypatch.context() as patch:
            patch.setattr(threads, "using", lambda n, u=using, seen=used: seen.append(n) or u(n))
            assert_array_equal(lazy.compute(), expected)
        assert set(used) == {1}


def test_linear_model_predicts_lazily(client):
    X, y = blobs(0, n=400, d=4, classes=3)
    model = LinearSVC().fit(X, y)
    assert_array_equal(model.predict(chunked(X)).compute(), model.predict(X))


def test_bad_input(client):
    X, y = blobs(0, n=300, d=4)
    with pytest.raises(ValueError, match="features"):
        SVC().fit(X, y).predict(chunked(X[:, :3]))
    with pytest.raises(ValueError, match="built-in"):
        SVC(kernel="precomputed").fit(chunked(X @ X.T), y)
    with pytest.raises(ValueError, match="collect"):
        LinearSVC().fit(chunked(X), y)
    X[200, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        SVC().fit(chunked(X), y)


def test_search_spreads_over_the_cluster_with_the_data_sent_once(client, monkeypatch):
    X, y = blobs(0, n=200, classes=3)
    grid, scatter, sent = {"Cs": [0.5, 5], "cv": 3}, client.scatter, []
    monkeypatch.setattr(client, "scatter", lambda *a, **k: sent.append(a) or scatter(*a, **k))
    with joblib.parallel_config(backend="dask"):
        spread = SVCCV(**grid).fit(X, y)
    local = SVCCV(**grid).fit(X, y)
    assert len(sent) == 1
    assert spread.cv_results_["params"] == local.cv_results_["params"]
    assert_allclose(spread.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])


def small_search():
    return SVCCV(Cs=[1, 4], gammas=[0.5], cv=2).fit(*blobs(0))


def test_search_has_the_local_starts_and_so_the_same_scores_to_the_bit(client):
    X, y = data_for(SVR, n=400, d=40)
    search = SVRCV(gammas=[0.01], cv=2, tol=0.05)  # a loose tol lets the start show
    local = clone(search).fit(X, y).cv_results_
    with joblib.parallel_config(backend="dask"):
        spread = search.fit(X, y).cv_results_
    assert spread["params"] == local["params"]
    assert_array_equal(spread["mean_test_score"], local["mean_test_score"])


def test_search_on_one_worker_even_from_inside_it():
    search, (X, y) = SVCCV(Cs=[1, 4], gammas=[0.5], cv=2), blobs(0)
    expected = small_search().best_score_, cross_val_score(search, X, y, cv=2).tolist()

    def nested():
        with joblib.parallel_config(backend="dask"):
            return cross_val_score(search, X, y, cv=2, n_jobs=1).tolist()

    with in_process(1) as client, joblib.parallel_config(backend="dask"):
        assert (small_search().best_score_, client.submit(nested).result(60)) == expected
        client.cluster.workers[0].client.close()  # or it would outlive its cluster


@pytest.mark.filterwarnings("ignore:Waiting for a worker")
def test_adaptive_cluster_at_zero_is_woken():
    expected = small_search().best_score_
    with in_process(0) as client, joblib.parallel_config(backend="dask"):
        client.cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        assert small_search().best_score_ == expected


@pytest.mark.filterwarnings("ignore:Waiting for a worker")
def test_search_outlives_the_replacement_of_every_worker(monkeypatch):
    expected, results, add = small_search().best_score_, [], Grid._score_together

    def die_on_the_second_task(self, *arguments):
        results.append(add(self, *arguments))
        if len(results) == 2:
            client.sync(client.cluster.scheduler.remove_worker, first, stimulus_id="test")
            client.cluster.scale(2)
        return results[-1]

    monkeypatch.setattr(Grid, "_score_together", die_on_the_second_task)
    with in_process(1) as client, joblib.parallel_config(backend="dask"):
        (first,) = client.nthreads()
        assert small_search().best_score_ == expected
        assert first not in client.nthreads()


def test_waiting_for_workers_is_told_and_ends_at_max_time(monkeypatch):
    monkeypatch.setattr(workers, "_QUIET_WAIT", 0.0)
    X, y = blobs(0)
    with in_process(0), joblib.parallel_config(backend="dask"):
        for model, rows in [(SVCCV(max_time=0.45), X), (SVC(max_time=0.45), chunked(X))]:
            with (
                pytest.warns(UserWarning, match="Waiting for a worker"),
                pytest.raises(TimeoutError, match="max_time"),
            ):
                model.fit(rows, y)


def test_chunks_of_unknown_size(client):
    X, y = blobs(0, n=400, d=4)
    columns = X, y, counts(400), np.arange(400) % 5
    kept = da.from_array(X[:, 0] > -1, chunks=130)
    lazy = [da.from_array(column, chunks=130)[kept] for column in columns]
    plain = [column[X[:, 0] > -1] for column in columns]
    search = SVCCV(Cs=[1], gammas=[0.5], cv=GroupKFold(2)).fit(*lazy)
    for model in [search, SVR().fit(*lazy[:3]), LinearSVC().fit(*plain[:3])]:
        assert model.score(*lazy[:3]) == model.score(*plain[:3])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_memory_for_wide_sparse_rows_follows_their_entries(client, kernel):
    narrow, y = sparse_data_for(SVC, 400, 300, per_row=8)
    narrow = sp.csr_array(narrow)
    X = sp.csr_matrix((narrow.data, narrow.indices * 2**17, narrow.indptr), (400, 2**26))
    lazy, model = da.from_array(X, chunks=(150, -1), asarray=False), SVC(kernel=kernel, gamma=0.1)
    expected = clone(model).fit(narrow, y)
    tracemalloc.start()
    try:
        decisions = model.fit(lazy, y).decision_function(lazy).compute()
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
    assert_allclose(decisions, expected.decision_function(narrow), atol=1e-2)


def test_search_on_a_dask_array(client):
    X, y = blobs(0, n=400)
    ours, local = (SVCCV(Cs=[1, 4], gammas=[0.5], cv=2).fit(rows, y) for rows in (chunked(X), X))
    assert_allclose(ours.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])


def test_fit_outlives_a_killed_worker(monkeypatch):
    X, y = blobs(0, n=2500, d=4)
    send, rounds, killed = cluster.ClusterGram._send, iter(range(10**6)), threading.Event()
    with start(silence_logs=50) as local, Client(local) as client:

        def send_after_a_death(self, *arguments):
            if next(rounds) == 2:
                local.workers[0].process.process._process.kill()
                killed.set()
            return send(self, *arguments)

        monkeypatch.setattr(cluster.ClusterGram, "_send", send_after_a_death)
        model = SVC().fit(chunked(X), y)
        events = [event for _, event in client.get_events("all")]
    assert killed.is_set()
    assert any(event["action"] == "remove-worker" for event in events)
    assert_optimal(model, X, y)


def test_hard_margin_on_overlapping_classes_gives_a_witness(client):
    X, y = blobs(0, n=500, d=4)
    with pytest.raises(karush.NotSeparableError) as caught:
        SVC(C=np.inf, kernel="linear").fit(chunked(X), y)
    first, second = (
        w @ X[rows] for w, rows in zip(caught.value.weights, caught.value.rows, strict=True)
    )
    assert_allclose(first, second, atol=1e-12)


def test_max_vectors_gives_the_local_model(client):
    X, y = data_for(SVR, n=1200)
    model, local = (SVR(max_vectors=20).fit(rows, y) for rows in (chunked(X), X))
    assert model.certificate_.restricted
    assert_array_equal(model.support_, local.support_)
    assert model.certificate_.primal == pytest.approx(local.certificate_.primal, rel=2e-3)
    assert karush.certify(model, chunked(X), y).converged


@pytest.mark.parametrize(
    "model",
    [SVC(), OneClassSVM(kernel="linear", nu=0.2)],
    ids=repr,
)
def test_a_worker_may_have_no_row_of_a_restricted_problem(client, model):
    (X, y), model = blobs(0, n=1200, d=3), clone(model).set_params(max_vectors=15, tol=0.05)
    X, weight = X + 3, counts(1200) * (np.arange(1200) >= 600)
    spread, local = (clone(model).fit(rows, y, weight) for rows in (chunked(X), X))
    assert karush.certify(spread, X, y, weight).converged
    assert spread.certificate_.primal == pytest.approx(local.certificate_.primal, rel=0.05)


def test_a_restricted_pass_sends_nothing_for_each_row(client, monkeypatch):
    n, sizes, passes = 150_000, [], []
    X, y = blobs(0, n, 4, gap=1.0)
    monkeypatch.setattr(cluster, "DRIVER_ROWS", 30_000)
    submit, gather, begin = client.map, workers.Workers.gather, Search.__init__

    def counted(message):
        sizes.append(len(cloudpickle.dumps(message)))
        return message

    def last_search(self, problem, *arguments):
        if problem.n_rows == n:  # its labels and weights have been sent
            passes.append(len(sizes))
        begin(self, problem, *arguments)

    monkeypatch.setattr(client, "map", lambda *task, **how: submit(*counted(task), **how))
    monkeypatch.setattr(workers.Workers, "gather", lambda *tasks: counted(gather(*tasks)))
    monkeypatch.setattr(Search, "__init__", last_search)
    model = SVC(max_vectors=20).fit(da.from_array(X, chunks=(50_000, -1)), y)
    assert len(sizes[passes[0] :]) > 40
    assert max(sizes[passes[0] :]) < n / 5  # in bytes, and up to the end of the certificate
    again = karush.certify(model, X, y)
    assert again.converged
    assert_allclose(again.dual, model.certificate_.dual)


def test_restricted_fit_outlives_a_lost_worker(monkeypatch):
    X, y = blobs(0, n=20_000, d=4, gap=1.0)
    monkeypatch.setattr(cluster, "DRIVER_ROWS", 10_000)
    step, model = Search._step, SVC(max_vectors=20)

    def step_after_a_loss(self, *arguments):
        if self.problem.n_rows == len(X) and self._any_aside and lost in client.nthreads():
            client.sync(client.cluster.scheduler.remove_worker, lost, stimulus_id="test")
        return step(self, *arguments)

    with in_process(2) as client:
        undisturbed, lost = clone(model).fit(chunked(X), y), min(client.nthreads())
        monkeypatch.setattr(Search, "_step", step_after_a_loss)
        model.fit(chunked(X), y)
        assert lost not in client.nthreads()
    assert model.certificate_.converged
    assert_array_equal(model.dual_coef_, undisturbed.dual_coef_)
