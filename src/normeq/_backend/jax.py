"""JAX: loops of fixed shape, and arithmetic that XLA can fuse."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .generic import Backend, Pick, Tiling, all_fits, block_rows, untiled
from .records import Array, DType, Shape, T, register_records

register_records()

# Each limit is where two methods cross over in `python -m benchmarks.sweep`.
_UNROLLED = 8  # Up to here, matrices are taken apart into entries, which fuse.
_FUSED_COLUMNS = 16  # Up to here, one reduction with many outputs beats a matrix product.
_PANEL = 64  # A wide Gram matrix is made from panels, which skips most of its lower half.


class Jax(Backend):
    batch_elements = math.inf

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

    def power_of_two(self, x: Array) -> Array:
        info = jnp.finfo(x.dtype)
        bits = lax.bitcast_convert_type(x, f"int{info.bits}")
        return lax.bitcast_convert_type(bits & -(1 << info.nmant), x.dtype)

    def loop(self, step: Callable[[Any, T], T], count: int, state: T) -> T:
        return lax.fori_loop(0, count, step, state) if count else state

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

    def redo(self, flags: Array, axis: int, compute: Callable[[Pick], T], old: T, size: int) -> T:
        chosen = jnp.any(flags, axis=[i for i in range(flags.ndim) if i != axis])

        def everywhere(old: T) -> T:
            return compute(all_fits)

        def where_chosen(old: T) -> T:
            # The list is filled up with its first entry, which is then merely computed again.
            (positions,) = jnp.nonzero(chosen, size=len(chosen), fill_value=jnp.argmax(chosen))

            def step(i: Array, results: T) -> T:
                some = self.window(positions, 0, i * size, size)
                index = (slice(None),) * axis + (some,)
                new = compute(lambda a: a[index] if a.shape[axis] > 1 else a)
                return jax.tree.map(
                    lambda a, b: a.at[index].set(b) if a.shape[axis] > 1 else b, results, new
                )

            return lax.fori_loop(0, (jnp.sum(chosen) + size - 1) // size, step, old)

        branch = everywhere if len(chosen) <= size else where_chosen
        return lax.cond(jnp.any(chosen), branch, lambda old: old, old)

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

    def sum(self, x: Array, *, axis: Any = None, **options: Any) -> Array:
        if not isinstance(axis, int) or options or not 0 < x.shape[axis] <= _UNROLLED:
            return jnp.sum(x, axis=axis, **options)
        return functools.reduce(lax.add, jnp.unstack(x, axis=axis))

    def tiling(self, columns: int, dtype: DType) -> Tiling:
        bits = jnp.finfo(dtype).bits
        if columns <= _FUSED_COLUMNS:
            return Tiling(block_rows(columns, bits), math.inf)
        return Tiling(2048 if bits == 64 else block_rows(columns, bits), 2**18)

    def matvec(self, matrix: Array, vector: Array) -> Array:
        if matrix.shape[-1] > _UNROLLED:
            return super().matvec(matrix, vector)
        return self.sum(matrix * vector[..., None, :], axis=-1)

    def gram(self, z: Array) -> Array:
        n, k = z.shape[-2:]
        if n <= _UNROLLED:
            return self.sum(z[..., None] * z[..., None, :], axis=-3)
        if k < 2 * _PANEL or n <= k:
            return z.mT @ z
        panels = jnp.array_split(z, min(k // _PANEL, 4), axis=-1)
        products = {
            (i, j): a.mT @ b for i, a in enumerate(panels) for j, b in enumerate(panels) if i <= j
        }
        span = range(len(panels))
        return jnp.block(
            [[products[i, j] if i <= j else products[j, i].mT for j in span] for i in span]
        )

    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        k = x.shape[-1]
        if not 0 < k <= _FUSED_COLUMNS:
            return super().cross_products(x, y, w, x_shift, y_shift)
        z = [x[..., j] - x_shift[..., j, None] for j in range(k)]
        v = y - y_shift[..., None]
        wz, wv = (z, v) if w is None else ([w * column for column in z], w * v)
        pairs = [(i, j) for i in range(k) for j in range(i, k)]
        ones = jnp.ones_like(z[0]) if w is None else w
        weight, *sums = _row_sums(
            [ones, *wz, *(wz[i] * z[j] for i, j in pairs), wv, *(wv * c for c in z), wv * v]
        )
        upper = dict(zip(pairs, sums[k:], strict=False))
        zz = _matrix([[upper[min(i, j), max(i, j)] for j in range(k)] for i in range(k)])
        v_sum, *zv, vv = sums[k + len(pairs) :]
        return weight, jnp.stack(sums[:k], axis=-1), zz, v_sum, jnp.stack(zv, axis=-1), vv

    def inverse_cholesky(self, gram: Array) -> Array:
        k = gram.shape[-1]
        if not 0 < k <= _UNROLLED:
            lower = lax.linalg.cholesky(gram, symmetrize_input=False)
            eye = jnp.broadcast_to(jnp.eye(k, dtype=gram.dtype), gram.shape)
            return lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True).mT
        t = [[jnp.zeros_like(gram[..., 0, 0])] * k for _ in range(k)]
        for j in range(k):
            explained = [sum(t[h][i] * gram[..., h, j] for h in range(i + 1)) for i in range(j)]
            t[j][j] = lax.rsqrt(gram[..., j, j] - sum(e * e for e in explained))
            for i in range(j):
                t[i][j] = sum(t[i][h] * explained[h] for h in range(i, j)) * -t[j][j]
        return _matrix(t)


@functools.cache
def _jitted(function: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(function)
    def in_full_precision(*args: Any) -> T:
        with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
            return function(*args)

    return jax.jit(in_full_precision, static_argnums=0)


def _row_sums(terms: list[Array]) -> list[Array]:
    """The sum of each term along its last axis. Terms of one shape share a pass over the data."""
    sums = {}
    for shape in dict.fromkeys(term.shape for term in terms):
        alike = {i: term for i, term in enumerate(terms) if term.shape == shape}
        sums |= JAX.reduce(functools.partial(jax.tree.map, lax.add), alike, -1)
    return [sums[i] for i in range(len(terms))]


def _matrix(entries: list[list[Array]]) -> Array:
    flat = jnp.stack([entry for row in entries for entry in row], axis=-1)
    return flat.reshape(*flat.shape[:-1], len(entries), -1)


JAX = Jax(jnp)
