"""The operations in forms that XLA can fuse and differentiate."""

import builtins
import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..backend import Backend
from ..records import Array, T, nominal
from . import transforms

_UNROLLED = 16  # Up to here a sum is written out, which fuses. `benchmarks.tuning` varies it.


def _reduced(whole: Any, pair: Any, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    if isinstance(axis, int) and not keepdims and 0 < nominal(x.shape[axis]) <= _UNROLLED:
        return functools.reduce(pair, jnp.unstack(x, axis=axis))
    return whole(x, axis, keepdims=keepdims)


def _extreme(whole: Any, x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The largest or the least. JAX 0.10 on a CPU overlooks NaN in a long reduction."""
    found = whole(x, axis, keepdims=keepdims)
    if jax.__version_info__ >= (0, 12) or not jnp.issubdtype(x.dtype, jnp.floating):
        return found
    return jnp.where(jnp.any(x != x, axis, keepdims=keepdims), jnp.nan, found)


def _position(find: Any, x: Array, *, axis: int, keepdims: bool = False) -> Array:
    # Lowering knows nothing of `allowing_float64`, and could make no int64 or float64 for this.
    if x.dtype == jnp.float64:
        extreme = (jnp.max if find is lax.argmax else jnp.min)(x, axis, keepdims=True)
        find, x = lax.argmax, (x == extreme) | (x != x)
    found = find(x, axis % x.ndim, jnp.int32).astype(int)
    return jnp.expand_dims(found, axis) if keepdims else found


class Jax(Backend):
    differentiates = True
    varying: frozenset[str]  # The axes of an enclosing `shard_map` along which the data varies.

    sum = staticmethod(functools.partial(_reduced, jnp.sum, lax.add))
    max = staticmethod(functools.partial(_reduced, functools.partial(_extreme, jnp.max), lax.max))
    min = staticmethod(functools.partial(_extreme, jnp.min))
    all = staticmethod(functools.partial(_reduced, jnp.all, jnp.logical_and))
    argmax = staticmethod(functools.partial(_position, lax.argmax))
    argmin = staticmethod(functools.partial(_position, lax.argmin))

    def is_traced(self, array: Array) -> builtins.bool:
        return isinstance(array, jax.core.Tracer)

    def may_be_any(self, flags: Array) -> builtins.bool:
        # A traced function may have closed over known flags, and would trace arithmetic on them.
        if self.is_traced(flags):
            return True
        is_local = getattr(flags, "is_fully_addressable", True)
        return bool(jax.device_get(flags if is_local else jnp.any(flags)).any())

    def constant(self, tree: T) -> T:
        return lax.stop_gradient(tree)

    def with_value(self, expression: Array, value: Array | float) -> Array:
        return transforms.with_value(expression, value)

    def solve_identity(
        self, matrix: Array, vector: Array, times: Callable[[Array], Array] | None = None
    ) -> Array:
        def product(vector: Array) -> Array:
            with transforms.own_rules():
                return times(vector) if times else self.matvec(matrix, vector)

        return lax.custom_linear_solve(product, vector, lambda _, b: b, symmetric=True)

    def solve_symmetric(
        self, times: Callable[[T, Array], Array], solve: Callable[[T, Array], Array], a: T, b: Array
    ) -> Array:
        def product(x: Array) -> Array:
            with transforms.own_rules():
                return times(a, x)

        fixed = self.constant(a)
        return lax.custom_linear_solve(product, b, lambda _, b: solve(fixed, b), symmetric=True)

    def device(self, array: Array) -> None:
        return None  # An uncommitted array goes where its operands are.

    def has_float64(self, like: Array) -> builtins.bool:
        return jax.default_backend() in ("cpu", "gpu")

    def allowing_float64(self) -> contextlib.AbstractContextManager[Any]:
        return jax.enable_x64(True)

    def to_numpy(self, array: Array) -> Array:
        if self.is_traced(array):
            raise TypeError("This needs values, and the fit is being traced. Return it first.")
        return jax.device_get(array)

    def slice_along(self, array: Array, axis: int, start: Any, size: int) -> Array:
        if isinstance(start, int):
            return lax.slice_in_dim(array, start, start + size, axis=axis % array.ndim)
        return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)

    def scatter(self, name: str, array: Array, places: Array, values: Array) -> Array:
        at = array.at[places]
        combine = at.add if name == "add" else at.min
        return combine(values, mode="promise_in_bounds", wrap_negative_indices=False)

    def power_of_two(self, x: Array) -> Array:
        info = self.finfo(x.dtype)
        bits = lax.bitcast_convert_type(x, f"int{info.bits}")
        return lax.bitcast_convert_type(bits & -(1 << info.nmant), x.dtype)

    def loop(self, step: Callable[[Any, T], T], count: Any, state: T) -> T:
        if isinstance(count, int) and count == 0:
            return state
        return lax.fori_loop(0, count, lambda i, s: self.typed(step(i, s)), self.typed(state))

    def typed(self, tree: T) -> T:
        """The arrays, with the type that every branch and loop gives its state."""
        return transforms.varying(tree, self.varying)

    def reduce(self, add: Callable[[T, T], T], terms: T, axis: int) -> T:
        zero = jax.tree.map(lambda a: jnp.zeros((), a.dtype), terms)
        return lax.reduce(terms, zero, add, (axis % jax.tree.leaves(terms)[0].ndim,))
