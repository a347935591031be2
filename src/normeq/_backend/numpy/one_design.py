"""NumPy for one small design, whose arrays have no axis of fits.

Here a call costs far more than its arithmetic, and one on a scalar a tenth of one on an array.
"""

import builtins
import functools
from typing import Any

import numpy as np

from ..records import Array, DType, Shape
from .operations import NumPy

_ARRAY = np.ndarray
_scalar_type = functools.cache(lambda dtype: np.dtype(dtype).type)
_unit = functools.cache(lambda dtype: _scalar_type(dtype)(1))
_identity = functools.lru_cache(maxsize=4)(np.identity)


class OneDesign(NumPy):
    abs = staticmethod(builtins.abs)

    def astype(self, a: Array, dtype: DType, copy: builtins.bool = True) -> Array:
        if type(a) is _ARRAY:
            return a.astype(dtype, copy=copy)
        return _unit(dtype) * a if type(a) is np.bool else _scalar_type(dtype)(a)

    def identity(self, like: Array) -> Array:
        return _identity(like.shape[-1])

    def where(self, flags: Array, a: Any, b: Any) -> Array:
        if type(flags) is _ARRAY or type(a) is _ARRAY or type(b) is _ARRAY:
            return np.where(flags, a, b)
        return np.float64(a if flags else b)

    def maximum(self, a: Array, b: Array) -> Array:
        if type(a) is not type(b) or type(a) is _ARRAY:
            return np.maximum(a, b)
        return b if b > a or b != b else a

    def full_like(self, a: Array, value: Any, *, dtype: DType = None) -> Array:
        if type(a) is _ARRAY:
            return super().full_like(a, value, dtype=dtype)
        return type(a)(value)

    def ones_like(self, a: Array) -> Array:
        return self.full_like(a, 1)

    def zeros_like(self, a: Array, *, dtype: DType = None) -> Array:
        return np.zeros(a.shape, dtype or a.dtype)

    def broadcast_to(self, a: Array, shape: Shape) -> Array:
        return a if a.shape == shape else np.full(shape, a)

    def all(self, a: Array, *, axis: int) -> Array:  # type: ignore[override]
        return np.bool(all(a.tolist())) if a.ndim == 1 else a.all(axis)

    def count_nonzero(self, a: Array, *, axis: int, keepdims: builtins.bool = False) -> Array:
        return a.tolist().count(True) if a.ndim == 1 else np.add.reduce(a, axis)

    def max(self, a: Array, *, axis: int) -> Array:  # type: ignore[override]
        return a[a.argmax()] if a.ndim == 1 else a.max(axis)

    def may_be_any(self, flags: Array) -> builtins.bool:
        return any(flags.tolist()) if flags.ndim else bool(flags)

    def gram(self, z: Array) -> Array:
        return z.mT @ z

    def matvec(self, matrix: Array, vector: Array) -> Array:
        return matrix.dot(vector) if vector.ndim == 1 else vector.dot(matrix.T)

    def inner(self, a: Array, b: Array) -> Array:
        return a.dot(b) if b.ndim == 1 else np.vecdot(a, b)
