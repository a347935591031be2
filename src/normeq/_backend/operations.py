"""The operations that the array API standard lacks, defined on the standard alone."""

import builtins
import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np

from .namespace import Namespace
from .records import Array, DType, T, is_symbolic, leaves, tree_map


class Operations(Namespace):
    """An array namespace with these functions added. A library may have quicker forms of them."""

    differentiates = False
    """Whether the library takes derivatives."""

    # Tracing and derivatives

    def is_traced(self, array: Array) -> builtins.bool:
        """Whether the array stands for values that are not known yet."""
        return False

    def may_be_any(self, flags: Array) -> builtins.bool:
        """False only if it is known that no flag is set."""
        return self.is_traced(flags) or bool(self.any(flags))

    def constant(self, tree: T) -> T:
        """The same arrays, with no derivatives."""
        return tree

    def with_value(self, expression: Array, value: Array | float) -> Array:
        """An array with the derivatives of the one and the value of the other."""
        return self.zeros_like(expression) + value

    def solve_identity(
        self, matrix: Array, vector: Array, times: Callable[[Array], Array] | None = None
    ) -> Array:
        """Solve a system whose matrix is the identity in value, but not in its derivatives.

        `times` is a cheaper way to multiply by the matrix, for a library that can use one.
        """
        return self.linalg.solve(matrix, vector[..., None])[..., 0]

    def solve_symmetric(
        self, times: Callable[[T, Array], Array], solve: Callable[[T, Array], Array], a: T, b: Array
    ) -> Array:
        """`solve(a, b)`, differentiated as the x for which `times(a, x)` is b."""
        return solve(a, b)

    # Making and moving arrays

    def device(self, array: Array) -> Any:
        """Where to put new arrays that will meet this one."""
        return array_api_compat.device(array)

    def default_dtype(self, kind: str, like: Array) -> DType:
        """The default "real floating" or "integral" type on the device of `like`."""
        return self.__array_namespace_info__().default_dtypes(device=self.device(like))[kind]

    def has_float64(self, like: Array) -> builtins.bool:
        """Whether the device of `like` can work in float64, within `allowing_float64`."""
        return "float64" in self.__array_namespace_info__().dtypes(device=self.device(like))

    def allowing_float64(self) -> contextlib.AbstractContextManager[Any]:
        """A context for work in float64, where the caller has turned that type off."""
        return contextlib.nullcontext()

    def to_numpy(self, array: Array) -> Array:
        """The values, in NumPy."""
        return np.from_dlpack(array, device="cpu")

    def indices(self, count: int, like: Array) -> Array:
        """0 to `count - 1`, on the device of `like`."""
        return self.arange(count, device=self.device(like))

    def identity(self, like: Array) -> Array:
        """The identity matrix with the type, the device and the last extent of an array."""
        return self.eye(like.shape[-1], dtype=like.dtype, device=self.device(like))

    def upper_entries(self, size: int, like: Array) -> list[Array]:
        """The row and the column of each entry of an upper triangle, row by row."""
        return [self.asarray(a.copy(), device=self.device(like)) for a in _upper_entries(size)]

    def joined(self, parts: tuple[T, ...], axis: int) -> T:
        """Arrays, or records of them, end to end along a negative axis. Earlier axes broadcast."""

        def join(*arrays: Array) -> Array:
            extents = zip(*(a.shape[:axis] for a in arrays), strict=True)
            lead = [next((n for n in of_axis if n != 1), 1) for of_axis in extents]
            whole = [self.broadcast_to(a, (*lead, *a.shape[axis:])) for a in arrays]
            return self.concat(whole, axis=axis)

        return tree_map(join, *parts)

    def probes(self, count: int, like: Array) -> Array:
        """Standard normal numbers of shape `(like.shape[-1], count)`, the same at every call."""
        numbers = _normal_numbers(like.shape[-1], count).copy()
        return self.asarray(numbers, dtype=like.dtype, device=self.device(like))

    def slice_along(self, array: Array, axis: int, start: Any, size: int) -> Array:
        """`size` entries along an axis. `start` may be the counter of a loop primitive."""
        return array[(slice(None),) * (axis % array.ndim) + (slice(start, start + size), ...)]

    def first_true(self, flags: Array) -> Array:
        """Where the first flag along the last axis is set, or 0; that axis is kept."""
        return self.argmax(self.astype(flags, self.int8), axis=-1, keepdims=True)

    def flagged_columns(self, flags: Array) -> Array:
        """The positions along the last axis where any flag is set; all of them if it is traced."""
        if self.is_traced(flags):
            return self.indices(flags.shape[-1], flags)
        return self.nonzero(self.any(flags, axis=tuple(range(flags.ndim - 1))))[0]

    def sort_codes(self, codes: Array, count: int) -> tuple[Array, Array]:
        """The stable order of codes, and how often each occurs. Those out of range come last."""
        codes = self.where((codes >= 0) & (codes < count), codes, count)
        row_bits = math.inf if is_symbolic(codes.shape) else codes.shape[0].bit_length()
        if count.bit_length() + row_bits < self.iinfo(codes.dtype).bits:
            # Sorting values is far quicker than sorting indices, so let each code carry its row.
            rows = self.astype(self.indices(codes.shape[0], codes), codes.dtype)
            both = self.sort(codes << row_bits | rows, stable=False)
            codes, order = both >> row_bits, both & (2**row_bits - 1)
        else:
            codes = self.take(codes, order := self.argsort(codes, stable=True))
        bounds = self.searchsorted(codes, self.indices(count + 1, codes))
        return order, self.astype(bounds[1:] - bounds[:-1], codes.dtype)

    def gather(self, values: Array, codes: Array) -> Array:
        """The entries along the last axis that the codes name. The other axes broadcast."""
        values = self.reshape(values, (*[1] * (codes.ndim - values.ndim), *values.shape))
        if math.prod(codes.shape[:-1]) == 1:  # Where either is shared, `take` is much quicker.
            return self.take(values, self.reshape(codes, (-1,)), axis=values.ndim - 1)
        if math.prod(values.shape[:-1]) == 1:
            flat = (self.reshape(a, (-1,)) for a in (values, codes))
            return self.reshape(self.take(*flat), codes.shape)
        return self.take_along_axis(values, codes, axis=-1)

    # Reductions by segment. The codes run from 0 to `count - 1`, and broadcast with the values.

    def segment_sum(self, values: Array, codes: Array, count: int) -> Array:
        """For each code, the sum along the last axis of the values that have it."""
        return self._by_segment("add", 0, values, codes, count)

    def segment_min(self, values: Array, codes: Array, count: int) -> Array:
        """For each code, the least of the integers that have it, or else the largest there is."""
        return self._by_segment("minimum", self.iinfo(values.dtype).max, values, codes, count)

    def cross_table(
        self, codes: tuple[Array, ...], w: Array | None, counts: tuple[int, ...]
    ) -> tuple[Callable[[Array], Array], ...]:
        """Products with C and with C', where C[a, b] is the weight of the rows with both codes."""

        def product(to: int, v: Array) -> Array:
            terms = self.gather(v, codes[1 - to])
            return self.segment_sum(terms if w is None else terms * w, codes[to], counts[to])

        return functools.partial(product, 0), functools.partial(product, 1)

    def _by_segment(self, name: str, empty: int, values: Array, codes: Array, count: int) -> Array:
        lead = np.broadcast_shapes(values.shape[:-1], codes.shape[:-1])
        if (size := math.prod(lead)) != 1:
            codes = codes + self.reshape(self.indices(size, codes) * count, (*lead, 1))
        values = self.reshape(self.broadcast_to(values, (*lead, codes.shape[-1])), (-1,))
        start = self.full((size * count,), empty, dtype=values.dtype, device=self.device(values))
        found = self.scatter(name, start, self.reshape(codes, (-1,)), values)
        return self.reshape(found, (*lead, count))

    def scatter(self, name: str, array: Array, places: Array, values: Array) -> Array:
        """A 1-D array, which may be reused, with values put in by "add" or "minimum"."""
        if not (n := places.shape[0]):
            return array
        combine, order = getattr(self, name), self.argsort(places, stable=True)
        places, values = self.take(places, order), self.take(values, order)
        for gap in (2**i for i in range((n - 1).bit_length())):
            paired = combine(values[gap:], values[: n - gap])
            paired = self.where(places[gap:] == places[: n - gap], paired, values[gap:])
            values = self.concat([values[:gap], paired])
        every = self.astype(self.indices(array.shape[0], places), places.dtype)
        last = self.clip(self.searchsorted(places, every, side="right") - 1, min=0)
        is_used = self.take(places, last) == every
        return self.where(is_used, combine(array, self.take(values, last)), array)

    # Arithmetic

    def power_of_two(self, x: Array) -> Array:
        """The largest power of two up to `x`, exactly; `x` is positive and normal."""
        eps = float(self.finfo(x.dtype).eps)
        lift = self.where(x < 1, self.full_like(x, 1 / eps), self.full_like(x, 0.5))
        lifted = x * lift  # Its spacing is neither subnormal nor infinite.
        return (self.nextafter(lifted, self.full_like(x, math.inf)) - lifted) / eps / lift

    def loop(self, step: Callable[[Any, T], T], count: int, state: T) -> T:
        """Run `state = step(i, state)` for i from 0 to `count - 1`."""
        for i in range(count):
            state = step(i, state)
        return state

    def reduce(self, add: Callable[[T, T], T], terms: T, axis: int) -> T:
        """Add up the entries along an axis of a record whose arrays have one shape."""
        count, rest = leaves(terms)[0].shape[axis], []
        if count == 0:
            return tree_map(lambda a: self.sum(a, axis=axis), terms)

        def part(start: int, size: int) -> T:
            return tree_map(lambda a: self.slice_along(a, axis, start, size), terms)

        while count > 1:
            if count % 2:
                rest.append(part(count - 1, 1))
            count //= 2
            terms = add(part(0, count), part(count, count))
        return tree_map(lambda a: self.squeeze(a, axis=axis), functools.reduce(add, rest, terms))

    def matvec(self, matrix: Array, vector: Array) -> Array:
        """`(..., r, c)` times `(..., c)`; one matrix product where the matrix is shared."""
        if matrix.ndim > 2 and vector.ndim > 1 and matrix.shape[-3] == 1:
            return vector @ matrix[..., 0, :, :].mT
        return (matrix @ vector[..., None])[..., 0]

    def inner(self, a: Array, b: Array) -> Array:
        """The sum of `a * b` along the last axis."""
        return self.sum(a * b, axis=-1)

    def diagonal(self, matrix: Array) -> Array:
        """The diagonal of each matrix."""
        return self.linalg.diagonal(matrix)

    def gram(self, z: Array) -> Array:
        """`z' z`."""
        return z.mT @ z

    def present_rows(self, x: Array, is_present: Array) -> Array:
        """The rows of `(..., n, k)`, with zeros for those that are not present."""
        return self.where(is_present[..., None], x, 0.0)

    def weighted_columns(self, z: Array, w: Array) -> Array:
        """z'W."""
        return (z * w[..., None]).mT

    def transformed(self, rows: Array, matrix: Array) -> Array:
        """`rows @ matrix`, laid out as the rows are."""
        return rows @ matrix

    def deviations(self, x: Array, shift: Array) -> Array:
        """The rows of `(..., n, k)`, less `(..., k)`."""
        return x - shift[..., None, :]

    def row_deviations(self, y: Array, shift: Array) -> Array:
        """Each row of `(..., m, n)`, less its entry of `(..., m)`. Integers take its type."""
        y = y if self.isdtype(y.dtype, "real floating") else self.astype(y, shift.dtype)
        return y - shift[..., None]


_upper_entries = functools.lru_cache(maxsize=8)(np.triu_indices)


@functools.lru_cache(maxsize=16)
def _normal_numbers(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)
