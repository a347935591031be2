"""Running on NumPy: tiles on threads, with results laid out along the fits."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..in_place import InPlaceExecution
from ..records import Array, Shape, T
from . import operations
from .threads import thread_map

_BUFFER = 64  # Ufuncs copy rows shorter than this into a buffer, which costs more than it saves.

# NumPy keeps its settings in context variables. A ready context is the quickest way to set them.
_SETTINGS = contextvars.Context()
_SETTINGS.run(np.seterr, all="ignore")  # Bad values are reported through each fit's status.
_SETTINGS.run(np.setbufsize, _BUFFER)

# glibc returns idle memory to the system once it exceeds twice the largest block freed so far, and
# every tile would then fault in new pages. Freeing one block of nearly the largest size that glibc
# counts raises that threshold. None of its pages is touched.
np.empty(30 * 2**20, np.uint8)


class NumPyExecution(InPlaceExecution):
    def run(self, function: Callable[..., T], *args: Any) -> T:
        result: Any = _SETTINGS.copy().run(function, self.xp, *args)
        if hasattr(result, "_make"):  # A named tuple of results.
            return result._make(a[()] for a in result)
        if type(result) is tuple:
            return tuple(a[()] if hasattr(a, "ndim") else a for a in result)  # type: ignore[return-value]
        return result[()] if hasattr(result, "ndim") else result

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return thread_map(function, items)

    def allocate(self, shape: Shape, fit_axes: int, like: Array) -> Array:
        # Ufuncs and einsum keep their operands' order, so all later loops run along the fits.
        own = range(fit_axes, len(shape))
        if not own and like.ndim > 1 and 0 < like.strides[-2] < like.strides[-1]:
            return np.empty_like(like, shape=shape)  # Storing a tile then needs no transposing.
        if any(shape[axis] > operations.SMALL_MATRIX for axis in own):
            return np.empty(shape, like.dtype)
        return np.moveaxis(
            np.empty(shape[fit_axes:] + shape[:fit_axes], like.dtype), range(len(own)), own
        )

    def put(self, array: Array, chosen: Array, values: Array, axis: int) -> Array:
        array = array if array.flags.writeable else array.copy("K")
        array[(slice(None),) * axis + (chosen,)] = values
        return array

    def columns_apart(self, array: Array) -> Array:
        last = array.ndim - 1
        return array.transpose(last, *range(last)).copy().transpose(*range(1, last + 1), 0)
