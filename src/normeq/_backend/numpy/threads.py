"""A map over threads, for work that releases the GIL.

Python raises KeyboardInterrupt only in the main thread. So the workers, never the caller, limit
BLAS and restore it, and an interrupt cannot come between the two.
"""

import collections
import contextlib
import contextvars
import ctypes
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..records import T

_MOST_THREADS = 8  # Each holds a few MB, and all of them queue for the GIL between array calls.


def thread_map(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """The function of each item, on as many threads as BLAS is allowed.

    BLAS runs on one thread in the workers, as nested threads would fight for the cores. A short
    map, or one that starts within or beside another, runs in its caller and leaves BLAS alone.
    """
    # Once the interpreter is finalizing, daemon threads no longer run.
    if len(items) < 3 or _pool.busy or sys.is_finalizing():
        return list(map(function, items))
    threads = _pool.start(min(len(items), _MOST_THREADS))
    if threads < 2:
        return list(map(function, items))

    job = _Job(function, items, threads)
    try:
        for claim in job.claims:
            _pool.tasks.put((job, claim))
        job.drained.get()
        job.join()
    except BaseException:
        job.pending.clear()
        job.join()
        raise
    if job.errors:
        raise job.errors.pop(0)
    return job.results


class _Job:
    """The items of one map, and what became of them."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> None:
        self.function = function
        self.context = contextvars.copy_context()  # It holds NumPy's error state.
        self.pending = collections.deque(enumerate(items))
        self.results: list[Any] = [None] * len(items)
        self.errors: list[BaseException] = []
        self.drained: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.claims = [threading.RLock() for _ in range(threads)]  # One for each worker.

    def join(self) -> None:
        """Wait for the workers that have begun, and keep the others out. This may be repeated."""
        for claim in self.claims:
            claim.acquire()

    def run_next(self) -> None:
        """Compute one item, if any is left. An error cancels the rest."""
        try:
            position, item = self.pending.popleft()
        except IndexError:
            return
        try:
            self.results[position] = self.context.copy().run(self.function, item)
        except BaseException as error:
            self.errors.append(error)
            self.pending.clear()


class _Pool:
    """Daemon threads that are kept between maps, as a new thread has to fault in fresh memory.

    A `ThreadPoolExecutor` would refuse work once the main thread has ended.
    """

    def __init__(self) -> None:
        self.tasks: queue.SimpleQueue[tuple[_Job, threading.RLock]] = queue.SimpleQueue()
        self.lock = threading.RLock()  # It guards what follows, and a fork holds it.
        self.item_locks: list[threading.RLock] = []  # A worker holds its own during each item.
        self.busy = 0
        self.shared_limits: list[tuple[_Blas, int]] = []

    def start(self, most: int) -> int:
        """Start the workers that are allowed and missing, and return how many a map may use."""
        with self.lock:
            threads = min(most, _allowed_threads())
            # The system may have no threads to give, and Python 3.12 gives none at shutdown.
            with contextlib.suppress(RuntimeError):
                while threads > 1 and len(self.item_locks) < threads:
                    lock = threading.RLock()
                    threading.Thread(None, self.serve, "normeq", (lock,), daemon=True).start()
                    self.item_locks.append(lock)
            return min(threads, len(self.item_locks))

    def serve(self, item_lock: "threading.RLock") -> None:
        """Run tasks for ever. No variable here names one, as that would keep its arrays alive."""
        while True:
            self.work(*self.tasks.get(), item_lock)

    def work(self, job: _Job, claim: "threading.RLock", item_lock: "threading.RLock") -> None:
        """Compute items of a job until none is left, unless its caller has taken the claim."""
        if not claim.acquire(blocking=False):
            return
        try:
            with self.blas_limited():
                while job.pending:
                    with self.lock:
                        item_lock.acquire()
                    job.run_next()
                    item_lock.release()
        except Exception as error:
            job.errors.append(error)
        finally:
            claim.release()
            job.drained.put(None)

    @contextlib.contextmanager
    def blas_limited(self) -> Iterator[None]:
        """Hold BLAS to one thread. A limit on the whole process lasts while any worker is busy."""
        with self.lock:
            libraries = _libraries()
            own_limits = _limit([blas for blas in libraries if blas.is_per_thread])
            if not self.busy:
                self.shared_limits = _limit([blas for blas in libraries if not blas.is_per_thread])
            self.busy += 1
        try:
            yield
        finally:
            with self.lock:
                _restore(own_limits)
                self.busy -= 1
                if not self.busy:
                    _restore(self.shared_limits)

    def pause(self) -> None:
        """Stop the workers between items, so that a forked child inherits no lock of BLAS's."""
        self.lock.acquire()
        for item_lock in self.item_locks:
            with item_lock:
                pass


class _Blas(NamedTuple):
    """The thread limit of one BLAS library."""

    get: Callable[[], int]
    set: Callable[[int], object]
    is_per_thread: bool


def _limit(libraries: list[_Blas]) -> list[tuple[_Blas, int]]:
    """Limit each library to one thread, and return the limits that they had."""
    original = [(blas, blas.get()) for blas in libraries]
    for blas in libraries:
        blas.set(1)
    return original


def _restore(original: list[tuple[_Blas, int]]) -> None:
    """Put the limits back, once, except where another thread has since set its own."""
    while original:
        blas, threads = original.pop()
        if blas.get() == 1:
            blas.set(threads)


def _allowed_threads() -> int:
    """The limit on BLAS, or on the process where threadpoolctl sees no BLAS, as with Accelerate."""
    if libraries := _libraries():
        return min(blas.get() for blas in libraries)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    names = "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"
    limits = [os.environ.get(name, "").split(",")[0].strip() for name in names]
    return min([cores or 1, *(int(n) for n in limits if n.isdecimal() and int(n))])


def _libraries() -> list[_Blas]:
    """The limit of each library. This is not cached, as `_follows_openmp` can change."""
    return [_thread_limit(library) for library in blas_libraries()]


@functools.cache
def blas_libraries() -> list[Any]:
    """The BLAS libraries that are loaded. FlexiBLAS is left out, as it forwards to one of them."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api=["openblas", "mkl", "blis"]).lib_controllers


def _thread_limit(library: Any) -> _Blas:
    """The library's own functions for its limit, for the calling thread alone if it has such.

    threadpoolctl's setters will not do. Before 3.7 they limit MKL for the whole process, and from
    3.8 they ignore all but one thread for OpenBLAS. Despite its name,
    `openblas_set_num_threads_local` limits the whole process.
    """
    symbols = library.dynlib
    if library.internal_api == "blis":
        return _Blas(library.get_num_threads, library.set_num_threads, False)
    if library.internal_api == "mkl":
        return _Blas(symbols.MKL_Get_Max_Threads, symbols.MKL_Set_Num_Threads_Local, True)
    if library.threading_layer == "openmp" and _follows_openmp(symbols):
        return _Blas(symbols.omp_get_max_threads, symbols.omp_set_num_threads, True)
    # Builds add their own prefix and suffix to `openblas_get_num_threads`.
    getter, *_ = [name for name in library.check_symbols if hasattr(symbols, name)]
    setter = getter.replace("_get_", "_set_")
    return _Blas(getattr(symbols, getter), getattr(symbols, setter), False)


def _follows_openmp(openblas: ctypes.CDLL) -> bool:
    """Whether OpenMP's limit governs this OpenMP build of OpenBLAS.

    Once version 0.3.34 has been given a limit of its own, a lower one in OpenMP makes it hang.
    """
    flag = "blas_is_num_threads_set_explicitly"
    has_own_limit = hasattr(openblas, flag) and ctypes.c_int.in_dll(openblas, flag).value
    return not has_own_limit and hasattr(openblas, "omp_set_num_threads")


def _reset_in_child() -> None:
    """A forked child has none of the workers, so it restores BLAS for them."""
    global _pool
    inherited, _pool = _pool, _Pool()
    _restore(inherited.shared_limits)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _pool.pause(),
        after_in_parent=lambda: _pool.lock.release(),
        after_in_child=_reset_in_child,
    )
