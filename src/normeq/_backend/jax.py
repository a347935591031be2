"""JAX: loops of fixed shape, and arithmetic that XLA can fuse."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .entrywise import entrywise, fenced
from .generic import Backend, Pick, Tiling, all_fits, block_rows, untiled
from .records import Array, DType, Shape, T, register_records

register_records()

# Each limit is where two methods cross over in `python -m benchmarks.sweep`.
_UNROLLED = 16  # Up to here, a sum is written out term by term, which fuses.
_ENTRYWISE = 6  # Up to here, a fit is solved entry by entry...
_MANY_FITS = 1024  # ...if there are enough of them to repay the compiling.
_FUSED_COLUMNS = 16  # Up to here, one reduction with many outputs beats a matrix product.
_LOOPED_ENTRIES = 2**17  # Up to here, a loop beats LAPACK, whose threads then spin for a while.
_PANEL = 64  # A wide Gram matrix is made from panels, which skips most of its lower half.


class Jax(Backend):
    solved_elements = math.inf
    redone_elements = 2**16  # Shapes are fixed, so one bad fit costs this much.

    def run(self, function: Callable[..., T], *args: Any) -> T:
        return _jitted(function)(self, *args)

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def device(self, array: Array) -> None:
        return None  # An uncommitted array goes where its operands are.

    def window(self, array: Array, axis: int, start: Any, size: int) -> Array:
        if isinstance(start, int):
            return lax.slice_in_dim(array, start, start + size, axis=axis % array.ndim)
        return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)

    def blocks(self, array: Array, start: Any, count: int, length: int) -> Array:
        k = array.shape[-1]
        if not 1 < k <= _FUSED_COLUMNS or not isinstance(start, int):
            return super().blocks(array, start, count, length)
        # XLA would copy the rows once for all the columns that read them; this way they fuse.
        columns = jnp.split(array, k, axis=-1)
        return jnp.concat([self.blocks(c, start, count, length) for c in columns], axis=-1)

    def power_of_two(self, x: Array) -> Array:
        info = jnp.finfo(x.dtype)
        bits = lax.bitcast_convert_type(x, f"int{info.bits}")
        return lax.bitcast_convert_type(bits & -(1 << info.nmant), x.dtype)

    def loop(self, step: Callable[[Any, T], T], count: int, state: T) -> T:
        return lax.fori_loop(0, count, step, state) if count else state

    def for_each_fit(self, function: Callable[..., T], shape: Shape, k: int, *args: Any) -> T:
        if 0 < k <= _ENTRYWISE and math.prod(shape) >= _MANY_FITS:
            return entrywise(self, function, len(shape), *args)
        return function(self, *args)

    def map_fits(self, compute: Callable[[Pick], T], shape: Shape, tile: Shape) -> T:
        if tile == shape:
            return compute(all_fits)
        grid = [math.ceil(n / t) for n, t in zip(shape, tile, strict=True)]

        def corner(i: Array, array: Array) -> list[Array]:
            # Dynamic slices are clamped: a last tile overlaps, and a shared axis stays put.
            starts = map(operator.mul, jnp.unravel_index(i, grid), tile)
            return [*starts, *[i * 0] * (array.ndim - len(shape))]

        @jax.jit
        def part(i: Array) -> T:
            def pick(a: Array) -> Array:
                sizes = (*map(min, a.shape, tile), *a.shape[len(tile) :])
                return lax.dynamic_slice(a, corner(i, a), sizes)

            return compute(pick)

        def store(i: Array, results: T) -> T:
            return jax.tree.map(
                lambda whole, new: lax.dynamic_update_slice(whole, new, corner(i, new)),
                results,
                part(i),
            )

        empty = jax.tree.map(
            lambda a: jnp.zeros(untiled(a.shape, tile, shape), a.dtype), part.eval_shape(0)
        )
        return self.loop(store, math.prod(grid), empty)

    def redo(self, flags: Array, compute: Callable[[Pick], T], old: T, axis: int, size: int) -> T:
        chosen = jnp.any(flags, axis=[i for i in range(flags.ndim) if i != axis])

        if len(chosen) <= size:
            return lax.cond(jnp.any(chosen), lambda: compute(all_fits), lambda: old)

        def listed() -> Array:
            # The list is filled up with its first entry, which is then merely computed again.
            return jnp.nonzero(chosen, size=len(chosen), fill_value=jnp.argmax(chosen))[0]

        count = jnp.sum(chosen)
        positions = lax.cond(count > 0, listed, lambda: jnp.zeros(len(chosen), int))

        def step(i: Array, results: T) -> T:
            index = (slice(None),) * axis + (self.window(positions, 0, i * size, size),)
            new = compute(lambda a: a[index] if a.shape[axis] > 1 else a)
            return jax.tree.map(
                lambda a, b: a.at[index].set(b) if a.shape[axis] > 1 else b, results, new
            )

        return lax.fori_loop(0, (count + size - 1) // size, step, old)

    def fold_blocks(
        self, step: Callable[[Any, int, Any], T], add: Callable[[T, T], T], count: int, size: int
    ) -> T:
        if count <= size:
            return step(0, count, None)
        runs = math.ceil(count / size)
        size = math.ceil(count / runs)

        @jax.jit
        def run(i: Array) -> T:
            first = jnp.minimum(i * size, count - size)
            return step(first, size, i * size - first if count % size else None)

        zero = jax.tree.map(jnp.zeros_like, run.eval_shape(0))
        group = math.isqrt(runs)  # Two nested loops keep both running sums short.

        def add_group(i: Array, total: T) -> T:
            stop = jnp.minimum((i + 1) * group, runs)
            return add(total, lax.fori_loop(i * group, stop, lambda j, t: add(t, run(j)), zero))

        return self.loop(add_group, math.ceil(runs / group), zero)

    def reduce(self, add: Callable[[T, T], T], terms: T, axis: int) -> T:
        zero = jax.tree.map(lambda a: jnp.zeros((), a.dtype), terms)
        return lax.reduce(terms, zero, add, (axis % jax.tree.leaves(terms)[0].ndim,))

    def sum(self, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
        return jnp.sum(x, axis, keepdims=True) if keepdims else _reduced(jnp.sum, lax.add, x, axis)

    def max(self, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
        return jnp.max(x, axis, keepdims=True) if keepdims else _reduced(jnp.max, lax.max, x, axis)

    def all(self, x: Array, *, axis: Any = None) -> Array:
        return _reduced(jnp.all, jnp.logical_and, x, axis)

    def tiling(self, columns: int, dtype: DType) -> Tiling:
        bits = jnp.finfo(dtype).bits
        if columns <= _FUSED_COLUMNS:
            return Tiling(block_rows(columns, bits), math.inf)
        rows = 2000 if columns < 2 * _PANEL else 1000  # Powers of two collide in the cache.
        return Tiling(rows if bits == 64 else block_rows(columns, bits), 2**17)

    def matvec(self, matrix: Array, vector: Array) -> Array:
        if matrix.shape[-1] > _UNROLLED // 2:
            return super().matvec(matrix, vector)
        return self.inner(matrix, vector[..., None, :])

    def inner(self, a: Array, b: Array) -> Array:
        if not 0 < a.shape[-1] == b.shape[-1] <= _UNROLLED:
            return jnp.sum(a * b, axis=-1)
        return functools.reduce(jnp.add, (a[..., j] * b[..., j] for j in range(a.shape[-1])))

    def diagonal(self, matrix: Array) -> Array:
        *fits, k, _ = matrix.shape  # `jnp.diagonal` is a gather.
        return lax.slice_in_dim(matrix.reshape(*fits, k * k), 0, k * k, k + 1, len(fits))

    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        if 0 < x.shape[-1] <= _FUSED_COLUMNS:
            return _fused_products(x, y, w, x_shift, y_shift)
        if x.shape[-1] == 0 or y.shape[:-1] != x.shape[:-2]:
            return super().cross_products(x, y, w, x_shift, y_shift)
        return _panel_products(self.deviations(x, x_shift), y - y_shift[..., None], w)

    def inverse_cholesky(self, gram: Array) -> Array:
        k = gram.shape[-1]
        eye = jnp.broadcast_to(jnp.eye(k, dtype=gram.dtype), gram.shape)
        if gram.size > _LOOPED_ENTRIES:
            lower = lax.linalg.cholesky(gram, symmetrize_input=False)
            return lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True).mT

        def add_row(j: Array, lower: Array) -> Array:
            column, unit = (lax.dynamic_index_in_dim(a, j, -2, False) for a in (gram, eye))
            explained = jnp.matvec(lower, column)
            pivot = jnp.sum(column * unit - explained * explained, axis=-1, keepdims=True)
            row = (unit - jnp.vecmat(explained, lower)) * lax.rsqrt(pivot)
            return lax.dynamic_update_index_in_dim(lower, row, j, -2)

        return self.loop(add_row, k, jnp.zeros_like(gram)).mT


@functools.cache
def _jitted(function: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(function)
    def in_full_precision(*args: Any) -> T:
        with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
            return function(*args)

    return jax.jit(in_full_precision, static_argnums=0)


def _reduced(whole: Callable[..., Array], pair: Callable[..., Array], x: Array, axis: Any) -> Array:
    if isinstance(axis, int) and 0 < x.shape[axis] <= _UNROLLED:
        return functools.reduce(pair, jnp.unstack(x, axis=axis))
    return whole(x, axis)


def _fused_products(
    x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
) -> tuple[Array, ...]:
    """`cross_products` by reductions with many outputs, which read the data once."""
    k = x.shape[-1]
    z = [x[..., j] - x_shift[..., j, None] for j in range(k)]
    if y.size > x.size:  # Or else XLA computes these again for each entry of y.
        z, y_shift = fenced(lambda a: a, (z, y_shift))
    v = y - y_shift[..., None]
    wz, wv = (z, v) if w is None else ([w * column for column in z], w * v)
    pairs = [(i, j) for i in range(k) for j in range(i, k)]
    terms = [*wz, *(wz[i] * z[j] for i, j in pairs), wv, *(wv * c for c in z), wv * v]
    sums = _row_sums(terms if w is None else [*terms, w])
    weight = jnp.full(x.shape[:-2], x.shape[-2], x.dtype) if w is None else sums.pop()
    upper = dict(zip(pairs, sums[k:], strict=False))
    zz = _matrix([[upper[min(i, j), max(i, j)] for j in range(k)] for i in range(k)])
    v_sum, *zv, vv = sums[k + len(pairs) :]
    return weight, jnp.stack(sums[:k], axis=-1), zz, v_sum, jnp.stack(zv, axis=-1), vv


def _row_sums(terms: list[Array]) -> list[Array]:
    """The sum of each term along its last axis. Terms of one shape share a pass over the data."""
    sums = {}
    for shape in dict.fromkeys(term.shape for term in terms):
        alike = {i: term for i, term in enumerate(terms) if term.shape == shape}
        add = functools.partial(jax.tree.map, lax.add)
        if len(shape) > 1 and shape[-2] > shape[-1]:  # Many targets: they lie along y's rows.
            sums |= JAX.reduce(add, jax.tree.map(lambda a: a.mT, alike), -2)
        else:
            sums |= JAX.reduce(add, alike, -1)
    return [sums[i] for i in range(len(terms))]


def _panel_products(z: Array, v: Array, w: Array | None) -> tuple[Array, ...]:
    """`cross_products` by matrix products of panels of columns, above the diagonal."""
    fits = v.shape[:-1]
    weights = jnp.ones_like(v) if w is None else jnp.broadcast_to(w, v.shape)
    if math.prod(fits) == 1:  # XLA transposes the operands of a batched product.
        z, v, weights = z.reshape(z.shape[-2:]), v.ravel(), weights.ravel()
    panels = jnp.array_split(z, max(min(z.shape[-1] // _PANEL, 4), 1), axis=-1)
    left = panels if w is None else [panel * weights[..., None] for panel in panels]
    span = range(len(panels))
    upper = {(i, j): left[i].mT @ panels[j] for i in span for j in span[i:]}
    zz = jnp.block([[upper[i, j] if i <= j else upper[j, i].mT for j in span] for i in span])
    border = jnp.stack([weights, weights * v], axis=-2)
    z_sum, zv = jnp.unstack(jnp.concat([border @ panel for panel in panels], axis=-1), axis=-2)
    weight, v_sum, vv = _row_sums([weights, weights * v, weights * v * v])
    return tuple(
        a.reshape(fits + a.shape[v.ndim - 1 :]) for a in (weight, z_sum, zz, v_sum, zv, vv)
    )


def _matrix(entries: list[list[Array]]) -> Array:
    flat = jnp.stack([entry for row in entries for entry in row], axis=-1)
    return flat.reshape(*flat.shape[:-1], len(entries), len(entries))


JAX = Jax(jnp)
