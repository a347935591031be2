"""NumPy's quicker forms of the operations, and SciPy's distributions."""

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import distributions
from ..backend import Backend
from ..records import Array, DType, Shape
from .threads import blas_libraries

# `python -m benchmarks.tuning` varies each of these.
SMALL_MATRIX = 32  # Up to here, a loop over columns beats LAPACK, given...
MANY_FITS = 64  # ...this many fits.
NARROW = 48  # Up to this many columns, general products beat symmetric ones...
_LITTLE = 2**12  # ...unless there are so few entries that calls are most of the cost.
_LONG_TABLE = 2**14  # From this many rows, a sparse matrix repays making it.

_SMALL_PRODUCT = 10**6  # OpenBLAS's own limit on the multiplications of a small product.
_TINY = 256  # With up to this many entries, a call costs more than its arithmetic.
_SHORT_ROW = 8  # Up to here, loops had better run along the columns, although those are strided.
_REPEATED = 256  # A shift is subtracted from a long table in blocks of this many rows.
_HEAD = 16  # The rows among which a first one that counts is sought before the rest.
_SUMMED_IN_SEQUENCE = 32  # More would cost accuracy.
_FAR_T = 1e150  # Beyond this, SciPy's tail of t overflows.

_INTEGER, _FLOAT = np.dtype(int), np.dtype(float)
_add: Any = np.add.reduce


class NumPy(Backend):
    # These skip NumPy's wrappers, which are much of the cost of a tiny fit.
    reshape = staticmethod(lambda a, shape: a.reshape(shape))
    astype = staticmethod(lambda a, dtype, copy=True: a.astype(dtype, copy=copy))
    all = staticmethod(lambda a, axis=None, **rest: np.logical_and.reduce(a, axis, **rest))
    any = staticmethod(lambda a, axis=None, **rest: np.logical_or.reduce(a, axis, **rest))
    max = staticmethod(lambda a, axis=None, **rest: np.maximum.reduce(a, axis, **rest))
    isdtype = staticmethod(functools.cache(np.isdtype))
    min = staticmethod(lambda a, axis=None, **rest: np.minimum.reduce(a, axis, **rest))
    finfo = staticmethod(functools.cache(np.finfo))

    def moveaxis(self, a: Array, source: Any, destination: Any) -> Array:
        return a.transpose(_moved_axes(a.ndim, source, destination))

    def broadcast_to(self, a: Array, shape: Shape) -> Array:
        if a.shape == shape:
            return a
        return (
            self.full(shape, a, dtype=a.dtype)
            if math.prod(shape) <= _TINY
            else np.broadcast_to(a, shape)
        )

    def full(self, shape: Shape, value: Any, *, dtype: DType, device: None = None) -> Array:
        array = np.empty(shape, dtype)
        array[...] = value
        return array

    def full_like(self, a: Array, value: Any, *, dtype: DType = None) -> Array:
        array = np.empty_like(a, dtype)
        array[...] = value
        return array

    ones = functools.partialmethod(full, value=1)
    ones_like, zeros_like = (
        functools.partialmethod(full_like, value=1),
        functools.partialmethod(full_like, value=0),
    )

    def clip(self, a: Array, min: Any = None, max: Any = None) -> Array:
        a = a if min is None else np.maximum(a, min)
        return a if max is None else np.minimum(a, max)

    def power_of_two(self, x: Array) -> Array:
        return np.ldexp(x.dtype.type(0.5), np.frexp(x)[1])

    def sum(self, a: Array, *, axis: int | None = None, keepdims: builtins.bool = False) -> Array:
        # Only along memory is a sum pairwise, so halve a long first axis by hand.
        while axis == 0 and len(a) > _SUMMED_IN_SEQUENCE:
            half, is_odd = divmod(len(a), 2)
            folded = a[:half] + a[half : 2 * half]
            folded[:is_odd] += a[2 * half :]
            a = folded
        return _add(a, axis, keepdims=keepdims)

    def take(self, a: Array, indices: Array, *, axis: int | None = None) -> Array:
        if axis is None or a.flags.c_contiguous or indices.size >= a.shape[axis]:
            return a.take(indices, axis)
        # `take` would first copy the whole of the source.
        return np.ascontiguousarray(a[(slice(None),) * (axis % a.ndim) + (indices,)])

    def count_nonzero(self, a: Array, *, axis: int, keepdims: builtins.bool = False) -> Array:
        flags = a.astype(bool, copy=False)
        if a.ndim == 1 or a.size <= _TINY:
            return _add(flags, axis, keepdims=keepdims)
        # Bytes add up fastest in the narrowest type that cannot overflow.
        narrow = np.min_scalar_type(a.shape[axis])
        return _add(flags.view(np.uint8), axis, narrow, keepdims=keepdims).astype(int)

    def may_be_any(self, flags: Array) -> builtins.bool:
        return bool(np.count_nonzero(flags))

    def device(self, array: Array) -> None:
        return None

    def default_dtype(self, kind: str, like: Array) -> DType:
        return _INTEGER if kind == "integral" else _FLOAT

    def has_float64(self, like: Array) -> builtins.bool:
        return True

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def first_true(self, flags: Array) -> Array:
        # `argmax` transposes all that it is given, and the answer is usually near the start.
        head = flags[..., :_HEAD]
        return np.argmax(head if head.any(axis=-1).all() else flags, axis=-1, keepdims=True)

    def sort_codes(self, codes: Array, count: int) -> tuple[Array, Array]:
        if count >= 2**16:  # Up to 16 bits get a radix sort.
            return super().sort_codes(codes, count)
        codes = np.where((codes >= 0) & (codes < count), codes, count)
        sizes = np.bincount(codes, minlength=count + 1)[:count]
        return np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable"), sizes

    def cross_table(
        self, codes: tuple[Array, ...], w: Array | None, counts: tuple[int, ...]
    ) -> tuple[Callable[[Array], Array], ...]:
        n = codes[0].shape[-1]
        if n < _LONG_TABLE or any(a.size > n for a in (*codes, w) if a is not None):
            return super().cross_table(codes, w, counts)
        from scipy.sparse import coo_array, get_index_dtype

        places = tuple(a.ravel().astype(get_index_dtype(maxval=max(counts))) for a in codes)
        table = coo_array((np.ones(n) if w is None else w.ravel(), places), counts)

        def product(table: Any, v: Array) -> Array:
            found = [np.reshape(table @ vector, -1) for vector in v.reshape(-1, v.shape[-1])]
            return np.reshape(found, (*v.shape[:-1], table.shape[0])).astype(v.dtype, copy=False)

        return functools.partial(product, table), functools.partial(product, table.T)

    def scatter(self, name: str, array: Array, places: Array, values: Array) -> Array:
        getattr(np, name).at(array, places, values)  # Unlike `bincount`, it frees the GIL.
        return array

    def matvec(self, matrix: Array, vector: Array) -> Array:
        if lies_along_fits(matrix):
            return np.einsum("...ij,...j->...i", matrix, vector)
        is_shared = matrix.ndim > 2 and vector.ndim > 1 and matrix.shape[-3] == 1
        if is_shared and vector.shape[-2] > matrix.shape[-2]:
            return (matrix[..., 0, :, :] @ vector.mT).mT  # The targets stay the vector axis.
        return super().matvec(matrix, vector)

    def inner(self, a: Array, b: Array) -> Array:
        # `vecdot` starts sooner and calls BLAS, but `einsum` can run along the fits.
        is_long = a.shape[-1] >= _TINY and a.strides[-1] == b.strides[-1] == a.itemsize
        if a.shape[-1] == b.shape[-1] and (is_long or max(a.size, b.size) <= _TINY):
            return np.vecdot(a, b)
        return np.einsum("...i,...i->...", a, b)

    def diagonal(self, matrix: Array) -> Array:
        return matrix.diagonal(0, -2, -1)

    def gram(self, z: Array) -> Array:
        if not is_narrow(z):
            return z.mT @ z
        # NumPy would give all of z'z to `syrk`, which has no kernels for small matrices.
        gram = np.empty((*z.shape[:-2], z.shape[-1], z.shape[-1]), z.dtype)
        np.matmul(z[..., :-1].mT, z, out=gram[..., :-1, :])
        gram[..., -1, :-1] = gram[..., :-1, -1]
        gram[..., -1, -1] = np.vecdot(z[..., -1], z[..., -1])
        return gram

    def present_rows(self, x: Array, is_present: Array) -> Array:
        if is_present.shape != x.shape[:-1] or not x.flags.c_contiguous or x.size <= _TINY:
            return super().present_rows(x, is_present)
        if (absent := np.flatnonzero(~is_present)).size:  # `where` would run a loop for each row.
            x = x.copy()
            x.reshape(-1, x.shape[-1])[absent] = 0
        return x

    def weighted_columns(self, z: Array, w: Array) -> Array:
        return np.multiply(z.mT, w[..., None, :], order="C" if z.shape[-1] <= _SHORT_ROW else "K")

    def transformed(self, rows: Array, matrix: Array) -> Array:
        return (matrix.mT @ rows.mT).mT if rows.strides[-1] > rows.strides[-2] else rows @ matrix

    def deviations(self, x: Array, shift: Array) -> Array:
        if shift.shape[:-1] != x.shape[-shift.ndim - 1 : -2] or x.strides[-1] > x.strides[-2]:
            return super().deviations(x, shift)
        # Broadcasting would run one short loop for each row.
        *fits, n, k = x.shape
        is_short = n <= 8 * _REPEATED
        rows = np.repeat(shift[..., None, :], n if is_short else _REPEATED, axis=-2)
        if is_short:
            return np.subtract(x, rows, out=rows if rows.shape == x.shape else None)
        z = np.empty(x.shape, np.result_type(x, rows))
        count, rest = divmod(n, _REPEATED)
        given, out = (a[..., rest:, :].reshape(*fits, count, _REPEATED, k) for a in (x, z))
        np.subtract(given, rows[..., None, :, :], out=out)
        np.subtract(x[..., :rest, :], rows[..., :rest, :], out=z[..., :rest, :])
        return z

    def row_deviations(self, y: Array, shift: Array) -> Array:
        # A few targets lie side by side in memory, and every loop over them would be short.
        order: Any = "C" if y.shape[-2] < y.shape[-1] else "K"
        if y.dtype.kind == "f":
            return np.subtract(y, shift[..., None], order=order)
        v = y.astype(shift.dtype, order)  # A ufunc would cast through its small buffer.
        is_whole = v.shape[-1 - shift.ndim : -1] == shift.shape
        return np.subtract(v, shift[..., None], out=v if is_whole else None)

    def t_tail(self, t: Array, df: Array) -> Array:
        from scipy.special import stdtr

        tail = 2 * stdtr(df, -t, dtype=float).astype(t.dtype)
        is_far = (t > _FAR_T) & (t < math.inf) if t.dtype == float else False
        if not np.any(is_far):
            return tail
        return np.where(is_far, distributions.f_tail(self, t, df**0, df, 1, 1), tail)

    def f_tail(self, root_f: Array, df_num: Array, df_den: Array, most: int) -> Array:
        from scipy.special import fdtrc

        tail = fdtrc(df_num, df_den, np.square(root_f, dtype=float), dtype=float)
        return tail.astype(root_f.dtype)


@functools.cache
def _moved_axes(ndim: int, source: Any, destination: Any) -> Shape:
    """The order of the axes after `moveaxis`, from an array whose extents are their numbers."""
    return np.moveaxis(np.empty(range(ndim)), source, destination).shape


def is_narrow(z: Array) -> bool:
    """Whether the products of these rows are best made by `gemm`."""
    *_, n, k = z.shape
    is_small = 1 < k <= NARROW and n * k * k <= _SMALL_PRODUCT
    return is_small and z.size > _LITTLE and has_small_products()


@functools.cache
def has_small_products() -> bool:
    """Whether BLAS has the `gemm` for small matrices that OpenBLAS has with AVX-512.

    With it, general products take half the time of symmetric ones. Without, a third longer.
    """
    names = {getattr(library, "architecture", None) for library in blas_libraries()}
    return bool(names) and names <= {"SkylakeX", "Cooperlake", "SapphireRapids"}


def lies_along_fits(matrices: Array) -> bool:
    """Whether the fits of a stack of small matrices lie next to each other in memory."""
    return (
        min(matrices.strides[-2:]) >= MANY_FITS * matrices.itemsize
        and math.prod(matrices.shape[:-2]) >= MANY_FITS
        and max(matrices.shape[-2:]) <= SMALL_MATRIX
    )
