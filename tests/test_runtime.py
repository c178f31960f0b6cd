"""Threads, processes, interrupts and read-only installs."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from problems import ESTIMATORS, blobs, data_for, sparse_data_for, values

import karush
from karush import SVC, SVR

JOBS = {
    "dense": lambda: (SVC(), *blobs(0, n=4000, d=10, gap=3)),
    "sparse": lambda: (SVC(gamma=1.0), *sparse_data_for(SVC, 3000, 50_000, per_row=10)),
    "pairs": lambda: (SVC(), *blobs(0, n=1500, d=5, classes=6)),
    "folds": lambda: (SVC(probability=True, random_state=0), *blobs(0, n=600, classes=3)),
    "regression": lambda: (SVR(), *data_for(SVR, n=3000)),
}


def run(job, n_jobs=2):
    """Fit, and return the bytes of everything that must not depend on scheduling."""
    model, X, y = JOBS[job]()
    model.set_params(n_jobs=n_jobs).fit(X, y)
    arrays = [model.support_, model.intercept_, values(model, X), model.predict(X)]
    if job == "folds":
        arrays.append(model.predict_proba(X))
    return model.certificate_, [array.tobytes() for array in arrays]


@pytest.mark.parametrize("job", JOBS)
def test_results_are_identical_at_any_thread_count(job):
    assert run(job, 1) == run(job, 3) == run(job, None)


def test_concurrent_fits():
    jobs = ["dense", "pairs", "regression"]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run, jobs * 2)) == [run(job) for job in jobs] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="fork is only dependable on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fit_in_a_child_forked_after_a_threaded_fit():
    expected = run("dense")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(run, ["dense"]).get(timeout=120) == expected


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_pickle_after_predicting(estimator):
    X, y = data_for(estimator, classes=3)
    model = estimator().fit(X, y)
    expected = values(model, X)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(values(copy, X), expected)
    assert copy.certificate_ == model.certificate_


def test_interrupt_ends_a_long_fit_and_leaves_the_library_usable():
    expected = run("dense")
    X, y = blobs(0, n=100_000, d=10, gap=0)
    # Left alone this fit runs into its time limit, and the warning fails the test.
    model = SVC(C=1e4, max_time=60)
    # A shell starts background commands with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert not hasattr(model, "certificate_")
    assert run("dense") == expected


def test_fit_without_a_writable_cache_folder(tmp_path):
    # Permissions do not stop root, but nobody can make a folder where a file is in the way.
    package = tmp_path / "karush"
    shutil.copytree(
        Path(karush.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in {source.parent for source in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__" / "folder")
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    script = (
        "import karush; model = karush.SVC().fit([[0], [1]], [3, 4]);"
        "print(karush.__file__, model.certificate_.status, model.predict([[1]]))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | homes,
        capture_output=True,
        text=True,
    )
    assert result.stdout == f"{package / '__init__.py'} optimal [4]\n", result.stderr
