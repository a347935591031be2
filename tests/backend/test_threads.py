"""A fit leaves its process as it found it."""

import contextlib
import gc
import itertools
import os
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import normeq
from normeq._backend.numpy import threads
from normeq._backend.numpy.threads import thread_map

from ..helpers import assert_close, assert_same_fit, problem

PATIENCE = 60  # Seconds after which a wait counts as a deadlock.
BLAS = ThreadpoolController().select(user_api="blas")

needs_blas = pytest.mark.skipif(not BLAS.lib_controllers, reason="threadpoolctl sees no BLAS")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")

PRELUDE = """
import atexit, os, signal, sys, threading
import numpy as np
import normeq

X = np.random.default_rng(0).normal(size=(400_000, 5))
y, allclose = X @ [1, 2, 3, 4, 5], np.allclose

def fits():
    return allclose(normeq.fit(X, y).coef, [1, 2, 3, 4, 5])
"""


def output_of(code, threads=2):
    """The words that a new process prints."""
    names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=os.environ | dict.fromkeys(names, str(threads)),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout.split()


def blas_threads():
    return {library.num_threads for library in BLAS.lib_controllers}


def workers_of_a_map(count):
    """The threads that run a map which cannot end until this many run it together."""
    barrier = threading.Barrier(count, timeout=PATIENCE)

    def meet(_):
        barrier.wait()
        return threading.current_thread()

    return set(thread_map(meet, range(4 * count)))


@contextlib.contextmanager
def a_map_in_another_thread():
    started, may_end = threading.Event(), threading.Event()

    def wait(_):
        started.set()
        assert may_end.wait(PATIENCE)

    with ThreadPoolExecutor(1) as other:
        running = other.submit(thread_map, wait, range(4))
        assert started.wait(PATIENCE)
        try:
            yield
        finally:
            may_end.set()
        running.result()


@pytest.fixture
def two_threads():
    with threadpool_limits(2, "blas"):  # Also for those that other tests have loaded since.
        if blas_threads() != {2}:
            pytest.skip("BLAS cannot be given two threads")
        yield
        assert blas_threads() == {2}


@pytest.fixture
def no_blas(monkeypatch):
    """A process with four cores and a BLAS that threadpoolctl cannot see, as on a Mac."""
    monkeypatch.setattr(threads, "_libraries", list)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    X, y = problem(n=60_000, k=70)
    with threadpool_limits(1):  # BLAS's own threads may round differently.
        alone = normeq.fit(X, y)
        monkeypatch.setattr(threads, "_allowed_threads", lambda: 3)
        assert_same_fit(normeq.fit(X, y), alone, 0)


def test_threads_of_blas_change_only_the_rounding(two_threads):
    X, y = problem(n=60_000, k=70)
    with threadpool_limits(1):
        alone = normeq.fit(X, y)
    assert_close(normeq.fit(X, y).coef, alone.coef, 1e-13)


def test_workers_take_the_place_of_the_threads_of_blas(two_threads):
    assert len(workers_of_a_map(2)) == 2
    assert thread_map(lambda _: blas_threads(), range(6)) == [{1}] * 6


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, 4),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "3", "VECLIB_MAXIMUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "64"}, 4),
        ({"OMP_NUM_THREADS": "many", "VECLIB_MAXIMUM_THREADS": "0"}, 4),
    ],
)
def test_an_unseen_blas_gets_a_worker_for_each_allowed_core(no_blas, monkeypatch, variables, count):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert len(workers_of_a_map(count)) == count


def test_an_unseen_blas_keeps_to_the_affinity(no_blas, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3}, raising=False)
    assert workers_of_a_map(1) == {threading.current_thread()}


def test_a_limit_for_each_thread_is_set_in_the_workers_alone(monkeypatch):
    local = threading.local()
    blas = threads._Blas(lambda: getattr(local, "n", 3), lambda n: setattr(local, "n", n), True)
    monkeypatch.setattr(threads, "_libraries", lambda: [blas])
    assert thread_map(lambda _: blas.get(), range(9)) == [1] * 9
    assert not vars(local)


def test_small_fits_load_no_threadpoolctl_and_one_thread_starts_no_pool():
    code = """
        normeq.fit(X[:1000], y[:1000])
        print("threadpoolctl" in sys.modules, fits(), threading.active_count())
    """
    assert output_of(code, threads=1) == ["False", "True", "1"]


def test_nested_maps_keep_their_order_and_the_error_state(two_threads):
    def row(i):
        return thread_map(lambda j: (i, j, np.geterr()["over"]), range(3))

    with np.errstate(over="raise"):
        assert thread_map(row, range(9)) == [[(i, j, "raise") for j in range(3)] for i in range(9)]


def test_an_error_reaches_the_caller_and_cancels_the_other_items(two_threads):
    begun = []

    def fail_first(i):
        begun.append(i)
        if i == 0:
            raise MemoryError
        time.sleep(0.01)

    with pytest.raises(MemoryError):
        thread_map(fail_first, range(1000))
    assert len(begun) < 1000


def test_idle_workers_keep_no_arrays(two_threads):
    array = np.ones(3)
    freed = threading.Event()
    weakref.finalize(array, freed.set)
    thread_map(array.item, range(3))
    del array
    gc.collect()
    assert freed.wait(PATIENCE)


def test_concurrent_fits_are_right(two_threads):
    problems = [problem(n=400_000, k=5, seed=seed) for seed in range(3)]
    expected = [np.linalg.lstsq(X - X.mean(0), y - y.mean())[0] for X, y in problems]
    with ThreadPoolExecutor(4) as users:
        fits = list(users.map(lambda data: normeq.fit(*data), problems * 4))
    for fit, coef in zip(fits, expected * 4, strict=True):
        assert_close(fit.coef, coef, 1e-12)


@pytest.mark.parametrize("limit", [1, 3])
def test_a_limit_that_ends_during_a_map_stays_ended(two_threads, limit):
    with contextlib.ExitStack() as limits:
        limits.enter_context(BLAS.limit(limits=limit))
        with a_map_in_another_thread():
            limits.close()
    assert blas_threads() == {2}


@pytest.mark.parametrize("limit", [1, 3])
def test_a_limit_within_a_map_leaves_no_trace(two_threads, limit):
    with a_map_in_another_thread(), BLAS.limit(limits=limit):
        pass
    assert blas_threads() == {2}


def test_a_fit_works_after_openblas_is_given_a_limit_of_its_own():
    code = """
        from threadpoolctl import ThreadpoolController

        X = np.random.default_rng(0).normal(size=(30_000, 100))
        first = normeq.fit(X, X[:, 0]).coef
        for library in ThreadpoolController().select(internal_api="openblas").lib_controllers:
            getattr(library.dynlib, "openblas_set_num_threads", abs)(2)
        print(allclose(normeq.fit(X, X[:, 0]).coef, first))
    """
    assert output_of(code) == ["True"]


@needs_blas
def test_any_thread_can_limit_blas_after_a_map():
    def limited():
        with BLAS.limit(limits=1):
            return blas_threads()

    thread_map(abs, range(9))
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {1}


def test_an_interrupt_at_any_point_leaves_no_trace(two_threads):
    """Python handles a signal as a function starts or returns, so one is raised at each in turn."""
    workers_of_a_map(2)
    for point in itertools.count():
        events = itertools.count()

        def interrupt(frame, event, _, point=point, events=events):
            is_ours = frame.f_code.co_filename == threads.__file__
            if is_ours and event in ("call", "c_return") and next(events) == point:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            thread_map(time.sleep, [0.001] * 4)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert len(workers_of_a_map(2)) == 2
        assert blas_threads() == {2}
    assert point > 10


@pytest.mark.skipif(sys.platform == "win32", reason="a signal does not end a wait")
def test_an_interrupt_cancels_the_other_items():
    code = """
        import time
        from normeq._backend.numpy.threads import thread_map
        from threadpoolctl import threadpool_info

        signal.signal(signal.SIGINT, signal.default_int_handler)
        before, begun, ended = threadpool_info(), [], []

        def slow(i):
            begun.append(i)
            if i == 5:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            try:
                time.sleep(0.01)
            finally:
                ended.append(i)

        try:
            thread_map(slow, range(1000))
        except KeyboardInterrupt:
            is_idle, is_restored = len(begun) == len(ended), threadpool_info() == before
        print(is_idle, is_restored, fits(), len(begun) < 1000)
    """
    assert output_of(code) == ["True"] * 4


@pytest.mark.parametrize("earlier", ["", "fits()"])
def test_a_large_fit_works_after_the_main_thread_ends(earlier):
    code = f"""
        {earlier}
        atexit.register(lambda: print(fits()))
        threading.Thread(target=lambda: (threading.main_thread().join(), print(fits()))).start()
    """
    assert output_of(code) == ["True"] * 2


def test_a_map_works_while_the_interpreter_is_torn_down():
    code = """
        from normeq._backend.numpy.threads import thread_map

        class Last:
            def __del__(self, thread_map=thread_map, write=os.write):
                write(1, bytes(thread_map(ord, "done")))

        fits()
        last = Last()
    """
    assert output_of(code) == ["done"]


@needs_fork
def test_a_child_forked_during_or_after_a_map_has_the_original_blas_and_can_fit():
    code = """
        from normeq._backend.numpy.threads import thread_map
        from threadpoolctl import threadpool_info

        before, started, may_end = threadpool_info(), threading.Event(), threading.Event()
        small = np.ones((2000, 8, 8))

        def multiply(_):
            started.set()
            if not may_end.is_set():
                small.mT @ small  # OpenBLAS takes a lock for each of these products.

        def child_is_sound():
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(0 if threadpool_info() == before and fits() else 1)
            return os.waitpid(child, 0)[1] == 0

        other = threading.Thread(target=thread_map, args=(multiply, range(20_000)))
        other.start()
        started.wait()
        print(all(child_is_sound() for _ in range(8)))
        may_end.set()
        other.join()
        print(child_is_sound(), threadpool_info() == before, fits())
    """
    assert output_of(code) == ["True"] * 4
