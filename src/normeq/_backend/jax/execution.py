"""Running on JAX: jit, loops of fixed shape, and branches that are taken only when needed."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .. import tuning
from ..execution import Execution, Pick, all_fits, untiled
from ..records import Array, Shape, T, is_symbolic, size_of
from . import kernels, transforms
from .entrywise import entrywise
from .operations import Jax
from .solver_call import Solver

PLATFORMS: dict[Any, Any] = {"cpu": kernels.CpuKernels, "accelerator": kernels.JaxKernels}
_DISTINCT: Any = {"unique_indices": True, "wrap_negative_indices": False}


class JaxExecution(Execution):
    xp: Jax
    platform: str | None
    compiles = True

    def run(self, function: Callable[..., T], *args: Any) -> T:
        return transforms.jitted(function)(self.xp, *args)

    def differentiable(
        self, value: Callable[..., T], smooth: Callable[..., T], *args: Any, batches: bool
    ) -> T:
        if not any(map(self.xp.is_traced, jax.tree.leaves(args))):
            return value(self.xp, *args)  # Known values let it skip compiling the slower methods.
        return self.run(Solver(value, smooth, batches), *args)

    def on_platform(self, function: Callable[[Any], T]) -> T:
        if self.platform is not None:
            return function(self.xp)
        cpu, accelerator = map(self.backend_for, PLATFORMS)
        return lax.platform_dependent(
            cpu=lambda: function(cpu), default=lambda: function(accelerator)
        )

    def backend_for(self, platform: str) -> Jax:
        """The same back end, for one of the `PLATFORMS`."""
        return backend_on(platform, self.devices, self.xp.varying)

    def on_small_matrices(self, function: Callable[..., T], shape: Shape, k: int, *args: Any) -> T:
        if 0 < k <= kernels.ENTRYWISE_COLUMNS and size_of(shape) >= kernels.MANY_FITS:
            return entrywise(self.xp, function, len(shape), *args)
        return function(self.xp, *args)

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
        return self.xp.loop(store, math.prod(grid), empty)

    def recompute(
        self, flags: Array, compute: Callable[[Pick, T], T], old: T, axis: int, size: int
    ) -> T:
        chosen = jnp.any(flags, axis=[i for i in range(flags.ndim) if i != axis])
        if is_symbolic(chosen.shape) or len(chosen) <= size or self.devices > 1:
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

    def iterate(
        self, step: Callable[[T], T], is_done: Callable[[T], Array], state: T, most: int
    ) -> T:
        def goes_on(counted: tuple[Array, T]) -> Array:
            return (counted[0] < most) & ~jnp.all(is_done(counted[1]))

        return self._while(goes_on, lambda c: (c[0] + 1, step(c[1])), (jnp.int32(0), state))[1]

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
            return add(total, self.xp.loop(lambda j, t: add(t, run(i * group + j)), length, zero))

        return self.xp.loop(add_group, math.ceil(runs / group), zero)

    def blocks(self, array: Array, start: Any, count: int, length: int) -> Array:
        k = array.shape[-1]
        if k == 1 or not self.xp.kernels.fuses(k, 1) or not isinstance(start, int):
            return super().blocks(array, start, count, length)
        # XLA would copy the rows once for all the columns that read them; this way they fuse.
        columns = jnp.split(array, k, axis=-1)
        return jnp.concat([self.blocks(c, start, count, length) for c in columns], axis=-1)

    def once(self, tree: T) -> T:
        return transforms.once(tree)

    def _cond(self, condition: Array, change: Callable[[T], T], state: T) -> T:
        def changed(state: T) -> T:
            return self.xp.typed(change(state))

        return lax.cond(condition, changed, lambda state: state, self.xp.typed(state))

    def _while(self, goes_on: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        # XLA copies an array into a loop merely to reorder its axes of size 1, so it gets none.
        def packed(tree: T) -> T:
            return jax.tree.map(jnp.squeeze, self.xp.typed(tree))

        def unpacked(tree: T) -> T:
            return jax.tree.map(lambda a, like: a.reshape(like.shape), tree, state)

        return unpacked(
            lax.while_loop(
                lambda s: goes_on(unpacked(s)), lambda s: packed(step(unpacked(s))), packed(state)
            )
        )


@functools.cache
def backend_on(platform: str | None, devices: int, varying: frozenset[str]) -> Jax:
    """One back end for each setting, as `jit` compiles anew for each.

    A traced program may yet be lowered for any platform. Its sizes are those of a CPU until
    `on_platform` decides.
    """
    sizes = tuning.JAX_ON_GPU if platform == "accelerator" else tuning.JAX
    xp = Jax(jnp, PLATFORMS.get(platform, kernels.EitherKernels), JaxExecution, sizes)
    vars(xp.execution).update(platform=platform, devices=devices)
    xp.varying = varying
    return xp
