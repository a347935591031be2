"""A map over threads, for work that releases the GIL."""

import contextvars
import functools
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
        from concurrent.futures import ThreadPoolExecutor

        threads = min((library.num_threads for library in _blas().lib_controllers), default=1)
        context = contextvars.copy_context()  # It holds NumPy's error state.
        with _blas().limit(limits=1), ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
            return list(pool.map(lambda item: context.copy().run(function, item), items))
    finally:
        _spreading.release()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
