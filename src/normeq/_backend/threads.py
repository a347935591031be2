"""A map over threads, for work that releases the GIL."""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .records import T

_MOST_THREADS = 8  # Each holds a few MB, and all of them queue for the GIL between array calls.
_spreading = threading.Lock()


def thread_map(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """The function of each item, on as many threads as BLAS is allowed.

    BLAS lends its share meanwhile: nested threads would fight, and would make rounding depend on
    their number. One map spreads at a time; those within or beside it run in their own thread.
    """
    if len(items) < 3 or not _spreading.acquire(blocking=False):
        return list(map(function, items))
    try:
        threads = min((library.num_threads for library in _blas().lib_controllers), default=1)
        pool = _pool(min(threads, _MOST_THREADS), os.getpid())
        context = contextvars.copy_context()  # It holds NumPy's error state.
        with _blas().limit(limits=1):
            return list(pool.map(lambda item: context.copy().run(function, item), items))
    finally:
        _spreading.release()


@functools.lru_cache(maxsize=1)
def _pool(threads: int, process: int) -> Any:
    """Kept, as a new thread has to fault in fresh memory. A forked process needs its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, "normeq")


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
