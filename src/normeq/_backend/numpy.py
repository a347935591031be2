"""NumPy: blocks that fit in cache, on threads, with the batch as the vector axis."""

import contextvars
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import special
from .generic import Backend
from .records import Array, DType, Shape, T, leaves, tree_map
from .threads import thread_map

# Each limit is where two methods cross over in `python -m benchmarks.sweep`.
_STACKED_COLUMNS = 12  # Up to here, one product of [1, x, y] beats one for each part.
_SMALL_MATRIX = 32  # Up to here, a loop over columns beats LAPACK, given...
_MANY_FITS = 64  # ...this many fits.
_HEAD = 16
_WIDE = 64  # From here on, syrk beats gemm.
_BUFFER = 64  # Ufuncs copy rows shorter than this into a buffer, which costs more than it saves.

# Beyond these, SciPy's functions for t overflow.
_FAR_T, _FAR_TAIL = 1e150, 1e-100

_add: Any = np.add.reduce

# NumPy keeps its settings in context variables. A ready context is the quickest way to set them.
_SETTINGS = contextvars.Context()
_SETTINGS.run(np.seterr, all="ignore")  # Bad values are reported through each fit's status.
_SETTINGS.run(np.setbufsize, _BUFFER)


class NumPy(Backend):
    working_elements = 2**19
    blocks_at_once = math.inf
    solved_elements = 2**19
    redone_elements = 2**20

    # These skip NumPy's wrappers, which are much of the cost of a tiny fit.
    reshape = staticmethod(lambda a, shape: a.reshape(shape))
    astype = staticmethod(lambda a, dtype, copy=True: a.astype(dtype, copy=copy))
    all = staticmethod(lambda a, axis=None, **rest: np.logical_and.reduce(a, axis, **rest))
    any = staticmethod(lambda a, axis=None, **rest: np.logical_or.reduce(a, axis, **rest))
    max = staticmethod(lambda a, axis=None, **rest: np.maximum.reduce(a, axis, **rest))
    isdtype = staticmethod(functools.cache(np.isdtype))
    broadcast_to = staticmethod(
        lambda a, shape: a if a.shape == shape else np.broadcast_to(a, shape)
    )

    def sum(self, a: Array, *, axis: int | None = None, keepdims: bool = False) -> Array:
        # Only along memory is a sum pairwise, so halve a long first axis by hand.
        while axis == 0 and len(a) > Backend.blocks_at_once:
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

    def diagonal(self, matrix: Array) -> Array:
        return matrix.diagonal(0, -2, -1)

    def count_nonzero(self, a: Array, *, axis: int, keepdims: bool = False) -> Array:
        flags = a.astype(bool, copy=False)
        if a.ndim == 1:
            return _add(flags, keepdims=keepdims)
        # Bytes add up fastest in the narrowest type that cannot overflow.
        narrow = np.min_scalar_type(a.shape[axis])
        return _add(flags.view(np.uint8), axis, narrow, keepdims=keepdims).astype(int)

    def run(self, function: Callable[..., T], *args: Any) -> T:
        result: Any = _SETTINGS.copy().run(function, self, *args)
        if hasattr(result, "_make"):  # A named tuple of results.
            return result._make(a[()] for a in result)
        return result[()] if hasattr(result, "ndim") else result

    def may_be_any(self, flags: Array) -> bool:
        return bool(np.count_nonzero(flags))

    def device(self, array: Array) -> None:
        return None

    def default_dtype(self, kind: str, like: Array) -> DType:
        return np.dtype(int if kind == "integral" else float)

    def columns_apart(self, array: Array) -> Array:
        return np.moveaxis(np.moveaxis(array, -1, 0).copy(), 0, -1)

    def zeroed(self, values: Array, keep: Array) -> Array:
        # Masking the bits has no branch to mispredict.
        bits = np.dtype(f"i{values.itemsize}")
        return (values.view(bits) * keep.astype(bits)).view(values.dtype)

    def power_of_two(self, x: Array) -> Array:
        return np.ldexp(x.dtype.type(0.5), np.frexp(x)[1])

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return thread_map(function, items)

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def allocate(self, shape: Shape, fit_axes: int, like: Array) -> Array:
        # Ufuncs and einsum keep their operands' order, so all later loops run along the fits.
        own = range(fit_axes, len(shape))
        if not own and like.ndim > 1 and 0 < like.strides[-2] < like.strides[-1]:
            return np.empty_like(like, shape=shape)  # Storing a tile then needs no transposing.
        if any(shape[axis] > _SMALL_MATRIX for axis in own):
            return np.empty(shape, like.dtype)
        return np.moveaxis(
            np.empty(shape[fit_axes:] + shape[:fit_axes], like.dtype), range(len(own)), own
        )

    def put(self, array: Array, chosen: Array, values: Array, axis: int) -> Array:
        array = array if array.flags.writeable else array.copy("K")
        array[(slice(None),) * axis + (chosen,)] = values
        return array

    def side_by_side(self, function: Callable[[T], T], tree: T, axis: int) -> T:
        # Each step of a running sum waits for the last, so two go as one: a complex one.
        if any(a.strides[axis] != a.itemsize for a in leaves(tree)):
            return function(tree)

        def viewed(a: Array, dtype: str) -> Array:
            return a.swapaxes(axis, -1).view(dtype).swapaxes(axis, -1)

        found = function(tree_map(lambda a: viewed(a, f"c{2 * a.itemsize}"), tree))
        return tree_map(lambda a: viewed(a, f"f{a.itemsize // 2}"), found)

    def first_true(self, flags: Array) -> Array:
        # `argmax` transposes all that it is given, and the answer is usually near the start.
        head = flags[..., :_HEAD]
        return np.argmax(head if head.any(axis=-1).all() else flags, axis=-1, keepdims=True)

    def sort_codes(self, codes: Array, count: int) -> tuple[Array, Array]:
        codes = np.where((codes >= 0) & (codes < count), codes, count)
        sizes, row_bits = np.bincount(codes, minlength=count + 1)[:count], len(codes).bit_length()
        if count < 2**16 or count.bit_length() + row_bits > 63:  # Up to 16 bits get a radix sort.
            return np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable"), sizes
        # Sorting values is far quicker than sorting indices, so let each code carry its row.
        return np.sort(codes << row_bits | np.arange(len(codes))) & (2**row_bits - 1), sizes

    def t_tail(self, t: Array, df: Array) -> Array:
        from scipy.special import stdtr

        tail = 2 * stdtr(df, -t, dtype=float).astype(t.dtype)
        is_far = (t > _FAR_T) & (t < math.inf) if t.dtype == float else False
        if not np.any(is_far):
            return tail
        return np.where(is_far, special.f_tail(self, t, df**0, df, 1), tail)

    def f_tail(self, root_f: Array, df_num: Array, df_den: Array, most: int) -> Array:
        from scipy.special import fdtrc

        tail = fdtrc(df_num, df_den, np.square(root_f, dtype=float), dtype=float)
        return tail.astype(root_f.dtype)

    def t_quantile(self, tail: float, df: Array) -> Array:
        from scipy.special import stdtrit

        if tail < _FAR_TAIL:
            return super().t_quantile(tail, df)
        distinct, where = np.unique(df, return_inverse=True)
        return -stdtrit(distinct.astype(float), tail / 2).astype(df.dtype)[where]

    def matvec(self, matrix: Array, vector: Array) -> Array:
        if _along_fits(matrix):
            return np.einsum("...ij,...j->...i", matrix, vector)
        if matrix.ndim > 2 and vector.ndim > 1 and matrix.shape[-3] == 1:
            return (matrix[..., 0, :, :] @ vector.mT).mT  # The targets stay the vector axis.
        return super().matvec(matrix, vector)

    def inner(self, a: Array, b: Array) -> Array:
        if a.size == b.size == a.shape[-1] == b.shape[-1] <= _SMALL_MATRIX:  # It starts sooner.
            return np.vecdot(a, b)
        return np.einsum("...i,...i->...", a, b)

    def gram(self, z: Array) -> Array:
        if _along_fits(z):
            return np.einsum("...ni,...nj->...ij", z, z)
        k = z.shape[-1]
        if not 1 < k < _WIDE or z.size == z.shape[-2] * k:
            return z.mT @ z
        # NumPy hands `z.mT @ z` to syrk, which has no kernel for small matrices as gemm has.
        gram = np.empty((*z.shape[:-2], k, k), z.dtype)
        np.matmul(z[..., 1:].mT, z, out=gram[..., 1:, :])
        gram[..., 0, 1:] = gram[..., 1:, 0]
        gram[..., 0, 0] = self.inner(z[..., 0], z[..., 0])
        return gram

    def deviations(self, x: Array, shift: Array) -> Array:
        if shift.shape[:-1] != x.shape[-shift.ndim - 1 : -2] or x.strides[-1] > x.strides[-2]:
            return super().deviations(x, shift)
        # Broadcasting would run one short loop for each row.
        rows = np.repeat(shift[..., None, :], x.shape[-2], axis=-2)
        return np.subtract(x, rows, out=rows if rows.shape == x.shape else None)

    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        *fits, n, k = x.shape
        if k > _STACKED_COLUMNS or y.shape[:-1] != x.shape[:-2]:
            return super().cross_products(x, y, w, x_shift, y_shift)
        columns = np.empty((*fits, k + 2, n), x.dtype)
        columns[..., 0, :] = 1
        np.subtract(x.mT, x_shift[..., None], out=columns[..., 1:-1, :])
        np.subtract(y, y_shift[..., None], out=columns[..., -1, :])
        weighted = columns[..., 1:, :] if w is None else columns[..., 1:, :] * w[..., None, :]
        sums = weighted @ columns.mT
        weight = np.full(fits, n, x.dtype) if w is None else w.sum(axis=-1)
        of_x, of_y = sums[..., :k, :], sums[..., k, :]
        return weight, of_x[..., 0], of_x[..., 1:-1], of_y[..., 0], of_y[..., 1:-1], of_y[..., -1]

    def target_products(self, z: Array, v: Array, w: Array | None) -> tuple[Array, ...]:
        if v.size <= z.size:
            return super().target_products(z, v, w)
        wv = v if w is None else w * v
        sums = self.matvec(self.with_ones(z).mT, wv)
        return sums[..., 0], sums[..., 1:], self.inner(wv, v)

    def inverse_cholesky(self, gram: Array) -> Array:
        fits = gram.shape[:-2]
        if gram.shape[-1] <= _SMALL_MATRIX and math.prod(fits) >= _MANY_FITS:
            if not _along_fits(gram):
                gram = np.moveaxis(np.moveaxis(gram, (-2, -1), (0, 1)).copy(), (0, 1), (-2, -1))
            return super().inverse_cholesky(gram)
        try:
            return np.linalg.inv(np.linalg.cholesky(gram).mT)
        except np.linalg.LinAlgError:  # One member's failure is raised for all.
            if math.prod(fits) == 1:
                return np.full_like(gram, np.nan)
            members = [self.inverse_cholesky(gram[i]) for i in np.ndindex(fits)]
            return np.reshape(members, gram.shape)


def _along_fits(matrices: Array) -> bool:
    """Whether the fits of a stack of small matrices lie next to each other in memory."""
    return (
        math.prod(matrices.shape[:-2]) >= _MANY_FITS
        and max(matrices.shape[-2:]) <= _SMALL_MATRIX
        and min(matrices.strides[-2:]) >= _MANY_FITS * matrices.itemsize
    )


NUMPY = NumPy(np)
