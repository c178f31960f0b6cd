"""How many threads are used, BLAS's limit, and the locks that a fork could inherit."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from forking import in_forked_child
from threadpoolctl import threadpool_info, threadpool_limits

from karush import SVC
from karush.runtime import cores, extras, threads
from karush.runtime.caching import cached_property
from karush.runtime.cores import thread_count


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(cores.numba.config, "NUMBA_NUM_THREADS", 8)
    cores._cores.cache_clear()
    original = threadpool_info()
    set_limits(8)
    yield
    set_limits(original)
    cores._cores.cache_clear()


def set_limits(limits):
    """For good, and leaving any thread free to change them."""
    threadpool_limits(limits)
    with threadpool_limits(None):
        pass


def blas_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@contextlib.contextmanager
def another_thread_inside(enter):
    """`enter` is given a function that stops its thread until the block ends."""
    inside, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=enter, args=[lambda: (inside.set(), done.wait())])
    thread.start()
    inside.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def hold_blas(stay):
    with threads.serial_blas():
        stay()


@pytest.mark.parametrize(
    ("stated", "count"), [("1", 1), (" 3,2", 3), ("99", 8), ("", 8), ("0", 8), ("many", 8)]
)
def test_default_obeys_omp_num_threads(monkeypatch, stated, count):
    monkeypatch.setenv("OMP_NUM_THREADS", stated)
    assert [thread_count(n_jobs) for n_jobs in (None, -1, 5)] == [count, count, 5]


@pytest.mark.parametrize("api", [None, "openmp"])
def test_default_obeys_threadpoolctl(api):
    with threadpool_limits(3, api):
        assert (thread_count(None), thread_count(-2)) == (3, 2)
    assert thread_count(None) == 8


def test_limit_that_reached_only_openblas_counts_unless_it_was_meant_for_blas(monkeypatch):
    if not any(pool.get("threading_layer") == "pthreads" for pool in threadpool_info()):
        pytest.skip("this BLAS has no pool of its own")
    with threadpool_limits(1, "blas"):
        assert thread_count(None) == 1
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
        assert thread_count(None) == 8


def test_default_obeys_the_quota_that_joblib_finds(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    assert thread_count(None) == 2


def test_joblibs_threads_use_one_thread_each():
    jobs = [joblib.delayed(thread_count)(None)] * 2
    assert joblib.Parallel(2, backend="threading")(jobs) == [1, 1]
    assert joblib.Parallel(1)(jobs) == [8, 8]


def test_threads_are_not_counted_for_one_row(monkeypatch):
    model = SVC().fit([[0], [1]], [0, 1])
    monkeypatch.setattr(cores, "_share", lambda: pytest.fail("that takes microseconds"))
    assert model.predict([[0]]) == 0


def test_each_item_is_run_once():
    done = []
    with threads.using(8):
        threads.side_by_side(done.append, range(20_000))
    assert sorted(done) == list(range(20_000))


def test_blas_limit_is_lifted_by_whichever_thread_is_last():
    before = blas_counts()
    with ThreadPoolExecutor(1) as other:
        first, second = threads.serial_blas(), threads.serial_blas()
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert blas_counts() <= {1}
        assert thread_count(None) == 8
        other.submit(second.__exit__, None, None, None).result()
        assert blas_counts() == before
        with threadpool_limits(2):  # and the other thread has kept no hold on it
            assert blas_counts() <= {2}


def test_child_does_not_inherit_another_threads_blas_limit():
    before = blas_counts()
    with another_thread_inside(hold_blas):
        assert in_forked_child(lambda: blas_counts() == before)


def test_child_computes_what_another_thread_was_computing():
    waits = []

    def value(_=None):
        while waits:
            waits.pop()()
        return 7

    class Lazy:
        attribute = cached_property(value)

    once, lazy = threads.Once(value), Lazy()
    for read in (once.get, lambda: lazy.attribute):
        with another_thread_inside(lambda stay, read=read: (waits.append(stay), read())):
            assert in_forked_child(lambda read=read: read() == 7)
    assert vars(lazy) == {"attribute": 7}


def test_fork_waits_for_an_import(tmp_path, monkeypatch):
    source = "import time\nopen(__file__ + '.begun', 'w').close()\ntime.sleep(0.2)\nwhole = True"
    (tmp_path / "slow_to_import.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with ThreadPoolExecutor(1) as other:
        other.submit(extras.require, "slow_to_import", "none")
        while not list(tmp_path.glob("*.begun")):
            time.sleep(0.005)
        assert in_forked_child(lambda: extras.require("slow_to_import", "none").whole)


def test_the_last_task_takes_over_the_threads_of_those_that_ended(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda n_jobs: n_jobs)
    both, shares = threading.Barrier(2, timeout=30), {}

    def task(name):
        shares[name] = threads.available()
        both.wait()
        deadline = time.monotonic() + 30
        while name == "long" and threads.available() < 8 and time.monotonic() < deadline:
            time.sleep(0.001)
        return threads.available()

    with threads.using(8):
        assert threads.scheduled(task, ["short", "long"], [1e9, 2e9]) == [4, 8]
    assert shares == {"short": 4, "long": 4}
