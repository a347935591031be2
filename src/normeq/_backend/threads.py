"""A map over threads, for work that releases the GIL."""

import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .records import T

_in_worker = contextvars.ContextVar("in_worker", default=False)


def thread_map(function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """The function of each item, in order, on as many threads as BLAS is allowed."""
    threads = 1 if len(items) < 4 or _in_worker.get() else _allowed_threads()
    if threads == 1:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    context = contextvars.copy_context()  # It holds NumPy's error state.
    context.run(_in_worker.set, True)
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(lambda item: context.copy().run(function, item), items)


def _allowed_threads() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
