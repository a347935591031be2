"""The primitives for XLA, tuned for a CPU unless `JaxOnAccelerator` says otherwise."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..generic import Backend, Pick, all_fits, untiled
from ..records import Array, DType, Shape, T
from . import products, transforms
from .entrywise import entrywise

# Each limit is where two methods cross over in `python -m benchmarks.sweep`.
_UNROLLED = 16  # Up to here, a sum is written out term by term, which fuses.
_ENTRYWISE = 6  # Up to here, a fit is solved entry by entry...
_MANY_FITS = 1024  # ...if there are enough of them to repay the compiling.
_LOOPED_ENTRIES = 2**17  # Up to here, a loop beats LAPACK, whose threads then spin for a while.

_DISTINCT: Any = {"unique_indices": True, "wrap_negative_indices": False}


def _reduced(whole: Any, pair: Any, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    if isinstance(axis, int) and not keepdims and 0 < x.shape[axis] <= _UNROLLED:
        return functools.reduce(pair, jnp.unstack(x, axis=axis))
    return whole(x, axis, keepdims=keepdims)


class Jax(Backend):
    differentiates = True
    working_elements = 2**17
    whole_elements = 2**21  # A loop over less would cost more to compile than it saves.
    solved_elements = math.inf
    redone_elements = 2**16  # Shapes are fixed, so one bad fit costs this much.
    least_redone = 1 / 256
    fused_columns = 12  # Up to here, one reduction with many outputs reads the rows in place.
    varying: frozenset[str]  # The axes of an enclosing `shard_map` along which the data varies.

    def run(self, function: Callable[..., T], *args: Any) -> T:
        return transforms.jitted(function)(self, *args)

    def on_platform(self, function: Callable[[Backend], T], elements: float) -> T:
        if elements <= self.working_elements:
            return function(self)
        accelerator = _backend(JaxOnAccelerator, self.devices, self.varying)
        return lax.platform_dependent(
            cpu=lambda: function(self), default=lambda: function(accelerator)
        )

    def differentiable(
        self, value: Callable[..., T], local: Callable[..., T], *args: Any, batches: bool
    ) -> T:
        if not any(map(self.is_traced, jax.tree.leaves(args))):
            return value(self, *args)  # Known values let it skip compiling the slow tier.
        return self.run(transforms.with_derivatives(value, local, batches), *args)

    def constant(self, tree: T) -> T:
        return lax.stop_gradient(tree)

    def with_value(self, expression: Array, value: Array | float) -> Array:
        return transforms.with_value(expression, value)

    def solve_identity(self, matrix: Array, vector: Array) -> Array:
        def times(vector: Array) -> Array:
            return self.run(Jax.matvec, matrix, vector)

        return lax.custom_linear_solve(times, vector, lambda _, b: b, symmetric=True)

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def may_be_any(self, flags: Array) -> bool:
        return self.is_traced(flags) or bool(jax.device_get(jnp.any(flags)))

    def device(self, array: Array) -> None:
        return None  # An uncommitted array goes where its operands are.

    def to_numpy(self, array: Array) -> Array:
        if self.is_traced(array):
            raise TypeError("This needs values, and the fit is being traced. Return it first.")
        return jax.device_get(array)

    def window(self, array: Array, axis: int, start: Any, size: int) -> Array:
        if isinstance(start, int):
            return lax.slice_in_dim(array, start, start + size, axis=axis % array.ndim)
        return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)

    def blocks(self, array: Array, start: Any, count: int, length: int) -> Array:
        k = array.shape[-1]
        if not 1 < k <= self.fused_columns or not isinstance(start, int):
            return super().blocks(array, start, count, length)
        # XLA would copy the rows once for all the columns that read them; this way they fuse.
        columns = jnp.split(array, k, axis=-1)
        return jnp.concat([self.blocks(c, start, count, length) for c in columns], axis=-1)

    def once(self, tree: T) -> T:
        return transforms.once(tree)

    def power_of_two(self, x: Array) -> Array:
        info = self.finfo(x.dtype)
        bits = lax.bitcast_convert_type(x, f"int{info.bits}")
        return lax.bitcast_convert_type(bits & -(1 << info.nmant), x.dtype)

    def loop(self, step: Callable[[Any, T], T], count: Any, state: T) -> T:
        if isinstance(count, int) and count == 0:
            return state
        return lax.fori_loop(0, count, lambda i, s: self._typed(step(i, s)), self._typed(state))

    def _cond(self, condition: Array, change: Callable[[T], T], state: T) -> T:
        def changed(state: T) -> T:
            return self._typed(change(state))

        return lax.cond(condition, changed, lambda state: state, self._typed(state))

    def _while(self, goes_on: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        # XLA copies an array into a loop merely to reorder its axes of size 1, so it gets none.
        def packed(tree: T) -> T:
            return jax.tree.map(jnp.squeeze, self._typed(tree))

        def unpacked(tree: T) -> T:
            return jax.tree.map(lambda a, like: a.reshape(like.shape), tree, state)

        return unpacked(
            lax.while_loop(
                lambda s: goes_on(unpacked(s)), lambda s: packed(step(unpacked(s))), packed(state)
            )
        )

    def _typed(self, tree: T) -> T:
        return transforms.varying(tree, self.varying)

    def for_each_fit(self, function: Callable[..., T], shape: Shape, k: int, *args: Any) -> T:
        if 0 < k <= _ENTRYWISE and math.prod(shape) >= _MANY_FITS:
            return entrywise(self, function, len(shape), *args)
        return function(self, *args)

    def map_fits(self, compute: Callable[[Pick], T], shape: Shape, tile: Shape) -> T:
        if tile == shape or self.devices > 1:  # A tile would have to be gathered.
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
            lambda a: jnp.zeros_like(a, shape=untiled(a.shape, tile, shape)),
            jax.eval_shape(part, 0),
        )
        return self.loop(store, math.prod(grid), empty)

    def redo(
        self, flags: Array, compute: Callable[[Pick, T], T], old: T, axis: int, size: int
    ) -> T:
        chosen = jnp.any(flags, axis=[i for i in range(flags.ndim) if i != axis])
        if len(chosen) <= size or self.devices > 1:
            return self._cond(jnp.any(chosen), functools.partial(compute, all_fits), old)

        def step(state: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
            left, positions, results = state
            # Positions with no flag left fill up the last step. Their results go out of bounds.
            stored = jnp.where(left[positions] > 0, positions, positions + len(left))
            before = (slice(None),) * axis

            def pick(a: Array) -> Array:
                if a.shape[axis] == 1:
                    return a
                return a.at[*before, positions].get(mode="promise_in_bounds", **_DISTINCT)

            def put(a: Array, new: Array) -> Array:
                if a.shape[axis] == 1:
                    return new
                return a.at[*before, stored].set(new, mode="drop", **_DISTINCT)

            new = compute(pick, jax.tree.map(pick, results))  # Reading `old` would copy it.
            return upcoming(left.at[positions].set(0), jax.tree.map(put, results, new))

        def upcoming(left: Array, results: T) -> tuple[Array, Array, T]:
            return left, lax.top_k(left, size)[1], results

        start = upcoming(chosen.astype(jnp.float32), old)
        return self._while(lambda state: state[0][state[1][0]] > 0, step, start)[2]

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

        zero = transforms.zeros(jax.eval_shape(run, 0))
        group = math.isqrt(runs)  # Two nested loops keep both running sums short.

        def add_group(i: Array, total: T) -> T:
            length = jnp.minimum(group, runs - i * group)
            return add(total, self.loop(lambda j, t: add(t, run(i * group + j)), length, zero))

        return self.loop(add_group, math.ceil(runs / group), zero)

    def reduce(self, add: Callable[[T, T], T], terms: T, axis: int) -> T:
        return products.reduce(add, terms, axis)

    sum = staticmethod(functools.partial(_reduced, jnp.sum, lax.add))
    max = staticmethod(functools.partial(_reduced, jnp.max, lax.max))
    all = staticmethod(functools.partial(_reduced, jnp.all, jnp.logical_and))

    def block_rows(self, columns: int, dtype: DType) -> int:
        if self.fuses(columns) or dtype != jnp.float64:
            return super().block_rows(columns, dtype)
        return 2000 if columns <= products.PANEL else 500  # Powers of two collide in the cache.

    def fuses(self, columns: int) -> bool:
        return 0 < columns <= self.fused_columns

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
        if self.fuses(x.shape[-1]):
            return products.fused_products(x, y, w, x_shift, y_shift)
        if x.shape[-1] == 0 or y.shape[:-1] != x.shape[:-2]:
            return super().cross_products(x, y, w, x_shift, y_shift)
        return products.panel_products(self.deviations(x, x_shift), y - y_shift[..., None], w)

    def residual_products(self, z: Array, v: Array, w: Array, coef: Array) -> tuple[Array, ...]:
        if not 0 < z.shape[-1] <= _ENTRYWISE or v.size < _MANY_FITS or v.size > w.size:
            return super().residual_products(z, v, w, coef)
        return products.residual_products(z, v, w, coef)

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


class JaxOnAccelerator(Jax):
    """Passes over the rows in a few large steps, as each one costs a launch."""

    working_elements = 2**28
    blocks_at_once = math.inf
    fused_columns = 4  # A reduction keeps each of its outputs in shared memory.


def backend_for(*arrays: Array) -> Jax:
    """The back end for arrays that are spread over devices as these are."""
    meshes = [jax.typeof(a).sharding.mesh for a in arrays]
    devices = max(m.size // math.prod(m.shape[axis] for axis in m.manual_axes) for m in meshes)
    return _backend(Jax, max(devices, 1), transforms.varying_axes(*arrays))


@functools.cache
def _backend(kind: type[Jax], devices: int, varying: frozenset[str]) -> Jax:
    backend = kind(jnp)
    backend.devices, backend.varying = devices, varying
    return backend
