"""Small matrices taken apart into entries, each an array over all the fits.

XLA stores every intermediate matrix of a batch, and loops over its few columns innermost. The same
formulas on separate entries fuse into a handful of loops that run along the fits.
"""

import builtins
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..backend import Backend
from ..in_place import factor_by_columns
from ..kernels import Kernels
from ..records import Array, DType, Shape, T
from .transforms import fenced


class Entries:
    """Looks like one fit's array. Each entry is a JAX array over the fits, or a known 0."""

    def __init__(self, items: Any, dtype: DType) -> None:
        self.items, self.dtype = items, dtype
        self.shape, self.ndim = items.shape, items.ndim

    def __getitem__(self, index: Any) -> "Entries":
        return Entries(self.items[index], self.dtype)

    def __setitem__(self, index: Any, value: "Entries") -> None:
        self.items[index] = value.items

    def __invert__(self) -> "Entries":
        return _each(operator.invert, self)

    def __neg__(self) -> "Entries":
        return _each(operator.neg, self)

    @property
    def mT(self) -> "Entries":
        return Entries(self.items.mT, self.dtype)


class Entrywise(Backend):
    """The namespace of `Entries`. A function not defined here applies to each entry."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(jnp, name)
        return found if isinstance(found, type) else functools.partial(_each, found)

    def may_be_any(self, flags: Array) -> builtins.bool:
        return True

    def device(self, array: Array) -> None:
        return None

    def default_dtype(self, kind: str, like: Array) -> DType:
        return jnp.result_type(int if kind == "integral" else float)

    def zeros(self, shape: Shape, *, dtype: DType, device: None) -> Entries:
        return Entries(np.full(shape, np.zeros((), dtype).item(), object), dtype)

    def asarray(self, numbers: list[float], *, dtype: DType, device: None) -> Entries:
        return Entries(np.array(numbers, object), dtype)

    def identity(self, like: Array) -> Entries:
        return Entries(np.eye(like.shape[-1]).astype(object), like.dtype)

    def ones_like(self, a: Entries) -> Entries:
        return Entries(np.full(a.shape, 1.0, object), a.dtype)

    def zeros_like(self, a: Entries, *, dtype: DType = None) -> Entries:
        return self.zeros(a.shape, dtype=dtype or a.dtype, device=None)

    def broadcast_to(self, a: Entries, shape: Shape) -> Entries:
        return Entries(np.broadcast_to(a.items, shape), a.dtype)

    def diagonal(self, matrix: Entries) -> Entries:
        return Entries(np.diagonal(matrix.items), matrix.dtype)

    def matvec(self, matrix: Array, vector: Array) -> Array:
        return self.inner(matrix, vector[..., None, :])

    def sum(self, a: Entries, *, axis: int) -> Entries:
        return _along(_add, a, axis, Entries(np.array(0, object), a.dtype))

    def count_nonzero(self, a: Entries, *, axis: int) -> Entries:
        return self.sum(self.astype(a, self.default_dtype("integral", a)), axis=axis)

    def max(self, a: Entries, *, axis: int) -> Entries:
        return _along(jnp.maximum, a, axis)

    def all(self, a: Entries, *, axis: int) -> Entries:
        return _along(operator.and_, a, axis)


class EntrywiseKernels(Kernels):
    def inverse_cholesky(self, gram: Array) -> Array:
        return factor_by_columns(self.xp, gram)


def entrywise(xp: Backend, function: Callable[..., T], fit_axes: int, *args: Any) -> T:
    """`function(xp, *args)`, where the arrays' first axes index fits."""
    arrays, tree = jax.tree.flatten(args)

    @jax.jit
    def on_entries(entries: list[list[Array]]) -> list[list[Array]]:
        given = zip(entries, arrays, strict=True)
        apart = (Entries(_boxed(items, a.shape[fit_axes:]), a.dtype) for items, a in given)
        results = function(Entrywise(jnp, EntrywiseKernels), *jax.tree.unflatten(tree, apart))
        return [list(a.items.flat) for a in jax.tree.leaves(results)]

    def together(entries: list[Array], like: Array) -> Array:
        full = [jnp.full(like.shape[:fit_axes], entry, like.dtype) for entry in entries]
        return jnp.stack(full, axis=-1).reshape(like.shape)

    entries = [jnp.unstack(a.reshape(*a.shape[:fit_axes], -1), axis=-1) for a in arrays]
    shapes, result = jax.tree.flatten(jax.eval_shape(functools.partial(function, xp), *args))
    return jax.tree.unflatten(result, map(together, fenced(on_entries, entries), shapes))


def _boxed(entries: Any, shape: Shape) -> Any:
    return np.fromiter(entries, object).reshape(shape)


def _each(function: Callable[..., Any], *args: Any) -> Entries:
    grid = np.broadcast(*(a.items if isinstance(a, Entries) else _boxed([a], ()) for a in args))
    results = [function(*entries) for entries in grid]
    like = next(a for a in args if isinstance(a, Entries))
    dtype = next((r.dtype for r in results if hasattr(r, "dtype")), like.dtype)
    return Entries(_boxed(results, grid.shape), dtype)


def _along(function: Callable[..., Any], a: Entries, axis: int, empty: Any = None) -> Entries:
    parts = np.moveaxis(a.items, axis, -1)
    if not parts.shape[-1]:
        return Entries(np.broadcast_to(empty.items, parts.shape[:-1]), a.dtype)
    columns = (Entries(parts[..., j], a.dtype) for j in range(parts.shape[-1]))
    return functools.reduce(functools.partial(_each, function), columns)


def _is_zero(entry: Any) -> bool:
    return isinstance(entry, int | float) and entry == 0


def _add(a: Any, b: Any) -> Any:
    return b if _is_zero(a) else a if _is_zero(b) else a + b


def _multiply(a: Any, b: Any) -> Any:
    return a if _is_zero(a) else b if _is_zero(b) else a * b


def _define(name: str, function: Callable[[Any, Any], Any]) -> None:
    setattr(Entries, f"__{name}__", lambda a, b: _each(function, a, b))
    setattr(Entries, f"__r{name}__", lambda a, b: _each(function, b, a))


_define("add", _add)
_define("mul", _multiply)
for _name in ("sub", "truediv", "pow", "and", "or", "lt", "le", "gt", "ge", "eq"):
    _define(_name, getattr(operator, f"__{_name}__"))
