"""The primitives, defined on the array API standard alone."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import array_api_compat

from .records import Array, DType, Shape, T, tree_map

Pick: TypeAlias = Callable[[Array], Array]
"""Takes some fits from an array whose leading axes index fits. An axis of size 1 is shared."""


class Tiling(NamedTuple):
    """How a pass over the data is cut up."""

    block_rows: int
    """Rows summed in one run. Rounding error grows with it, and overhead shrinks."""
    elements: float
    """Data worked on at once."""


class Backend:
    """An array namespace, extended with the primitives."""

    batch_elements: float = 2**24
    """Data in the fits that are solved together. It bounds the memory for their moments."""

    def __init__(self, namespace: Any) -> None:
        self.namespace = namespace

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.namespace, name)
        setattr(self, name, found)
        return found

    # Running

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(self, *args)` in full precision, compiled if the library compiles."""
        return function(self, *args)

    def is_traced(self, array: Array) -> bool:
        """Whether the array stands for values that are not known yet."""
        return False

    def may_be_any(self, flags: Array) -> bool:
        """False only if it is known that no flag is set."""
        return self.is_traced(flags) or bool(self.any(flags))

    # Making arrays

    def device(self, array: Array) -> Any:
        """Where to put new arrays that will meet this one."""
        return array_api_compat.device(array)

    def default_dtype(self, kind: str, like: Array) -> DType:
        """The default "real floating" or "integral" type on the device of `like`."""
        return self.__array_namespace_info__().default_dtypes(device=self.device(like))[kind]

    def indices(self, count: int, like: Array) -> Array:
        """0 to `count - 1`, on the device of `like`."""
        return self.arange(count, device=self.device(like))

    def window(self, array: Array, axis: int, start: Any, size: int) -> Array:
        """`size` entries along an axis. `start` may be the counter of a loop primitive."""
        return array[(slice(None),) * (axis % array.ndim) + (slice(start, start + size), ...)]

    def power_of_two(self, x: Array) -> Array:
        """The largest power of two up to `x`, exactly; `x` is positive and normal."""
        eps = float(self.finfo(x.dtype).eps)
        lift = self.where(x < 1, self.full_like(x, 1 / eps), self.full_like(x, 0.5))
        lifted = x * lift  # Its spacing is neither subnormal nor infinite.
        return (self.nextafter(lifted, self.full_like(x, math.inf)) - lifted) / eps / lift

    # Loops

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """The function of each item, in order."""
        return map(function, items)

    def loop(self, step: Callable[[Any, T], T], count: int, state: T) -> T:
        """Run `state = step(i, state)` for i from 0 to `count - 1`."""
        for i in range(count):
            state = step(i, state)
        return state

    def map_fits(self, compute: Callable[[Pick], T], shape: Shape, tile: Shape) -> T:
        """Compute results for fits of this shape, a tile of them at a time."""
        if tile == shape:
            return compute(all_fits)
        corners = list(itertools.product(*map(range, [0] * len(shape), shape, tile)))

        def region(corner: Shape, array: Array) -> tuple[Any, ...]:
            spans = zip(corner, tile, array.shape, strict=False)
            return (*(slice(c, min(c + t, n)) if n > 1 else slice(None) for c, t, n in spans), ...)

        def store(corner: Shape, whole: Array, part: Array) -> None:
            whole[region(corner, whole)] = part

        parts = self.each(lambda corner: compute(lambda a: a[region(corner, a)]), corners)
        first = next(parts)
        results = tree_map(lambda a: self.allocate(untiled(a.shape, tile, shape), a), first)
        for corner, part in zip(corners, itertools.chain([first], parts), strict=True):
            tree_map(functools.partial(store, corner), results, part)
        return results

    def allocate(self, shape: Shape, like: Array) -> Array:
        """Room for the results of `map_fits`."""
        return self.empty(shape, dtype=like.dtype, device=self.device(like))

    def redo(self, flags: Array, axis: int, compute: Callable[[Pick], T], old: T, size: int) -> T:
        """Replace `old` by new results, at the positions along an axis where any flag is set.

        A library that needs fixed shapes works on `size` positions at a time.
        """
        chosen = self.any(flags, axis=tuple(i for i in range(flags.ndim) if i != axis))
        if self.all(chosen):
            return compute(all_fits)
        if not self.any(chosen):
            return old
        (positions,) = self.nonzero(chosen)
        new = compute(lambda a: self.take(a, positions, axis=axis) if a.shape[axis] > 1 else a)
        source = self.cumulative_sum(self.astype(chosen, positions.dtype)) - 1

        def merged(old: Array, new: Array) -> Array:
            if old.shape[axis] == 1:
                return self.window(new, axis, 0, 1)
            new = self.take(new, self.clip(source, 0, new.shape[axis] - 1), axis=axis)
            return self.where(self.reshape(chosen, (-1,) + (1,) * (old.ndim - axis - 1)), new, old)

        return tree_map(merged, old, new)

    def fold_blocks(
        self, step: Callable[[Any, int, Any], T], add: Callable[[T, T], T], count: int, size: int
    ) -> T:
        """Add up `step(first, size, repeated)` over runs of `size` out of `count` blocks.

        A library that needs fixed shapes lets its last run overlap the one before; `repeated` is
        then the number of leading blocks to ignore, and otherwise None.
        """
        runs = range(0, count, size)
        return pairwise(add, self.each(lambda i: step(i, min(size, count - i), None), runs))

    def reduce(self, add: Callable[[T, T], T], terms: T, axis: int) -> T:
        """Add up the entries along an axis of a record whose arrays have one shape."""
        shapes: list[Shape] = []
        tree_map(lambda a: shapes.append(a.shape), terms)
        count, rest = shapes[0][axis], []
        if count == 0:
            return tree_map(lambda a: self.sum(a, axis=axis), terms)

        def part(start: int, size: int) -> T:
            return tree_map(lambda a: self.window(a, axis, start, size), terms)

        while count > 1:
            if count % 2:
                rest.append(part(count - 1, 1))
            count //= 2
            terms = add(part(0, count), part(count, count))
        return tree_map(lambda a: self.squeeze(a, axis=axis), functools.reduce(add, rest, terms))

    # Products

    def tiling(self, columns: int, dtype: DType) -> Tiling:
        """How to cut up a pass that makes cross products of this many columns."""
        return Tiling(block_rows(columns, self.finfo(dtype).bits), 2**20)

    def matvec(self, matrix: Array, vector: Array) -> Array:
        """`(..., r, c)` times `(..., c)`; one matrix product where the matrix is shared."""
        if matrix.ndim > 2 and vector.ndim > 1 and matrix.shape[-3] == 1:
            return vector @ matrix[..., 0, :, :].mT
        return (matrix @ vector[..., None])[..., 0]

    def inner(self, a: Array, b: Array) -> Array:
        """The sum of `a * b` along the last axis."""
        return self.sum(a * b, axis=-1)

    def gram(self, z: Array) -> Array:
        """`z' z`."""
        return z.mT @ z

    def deviations(self, x: Array, shift: Array) -> Array:
        """The rows of `(..., n, k)`, less `(..., k)`."""
        return x - shift[..., None, :]

    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        """The weighted sums of 1, z, z z', v, z v and v², for z = x - x_shift, v = y - y_shift."""
        z = self.deviations(x, x_shift)
        if w is None:
            w_or_ones, zz = (
                self.ones(z.shape[-2], dtype=z.dtype, device=self.device(z)),
                self.gram(z),
            )
            weight = self.full(z.shape[:-2], z.shape[-2], dtype=z.dtype, device=self.device(z))
        else:
            w_or_ones, zz, weight = w, self.matmul((z * w[..., None]).mT, z), self.sum(w, axis=-1)
        targets = self.target_products(z, y - y_shift[..., None], w)
        return weight, self.matvec(z.mT, w_or_ones), zz, *targets

    def target_products(self, z: Array, v: Array, w: Array | None) -> tuple[Array, ...]:
        """The weighted sums of v, z v and v²."""
        wv = v if w is None else w * v
        return self.sum(wv, axis=-1), self.matvec(z.mT, wv), self.inner(wv, v)

    def inverse_cholesky(self, gram: Array) -> Array:
        """Upper triangular T with `T' gram T = I`. It is not finite where there is no such T."""
        factor = self.zeros_like(gram)
        for j in range(gram.shape[-1]):
            known = factor[..., :j, :j]
            explained = self.matvec(known.mT, gram[..., :j, j])
            diagonal = 1 / self.sqrt(gram[..., j, j] - self.inner(explained, explained))
            factor[..., :j, j] = self.matvec(known, explained) * -diagonal[..., None]
            factor[..., j, j] = diagonal
        return factor


def all_fits(array: Array) -> Array:
    """The `Pick` that takes everything."""
    return array


def block_rows(columns: int, bits: int) -> int:
    """Short blocks keep sums accurate; wide data needs long ones to keep the products fast."""
    return min(max(256, 8 * columns), 2048) if bits == 64 else min(max(64, 4 * columns), 256)


def untiled(part: Shape, tile: Shape, shape: Shape) -> Shape:
    """The shape of a whole result, from one tile's. What a tile's fits share, all of them do."""
    lead = (n if p == t else 1 for p, t, n in zip(part, tile, shape, strict=False))
    return (*lead, *part[len(shape) :])


def pairwise(add: Callable[[T, T], T], terms: Iterable[T]) -> T:
    """Add up a stream as a balanced tree, holding one partial sum for each level."""
    partial: list[T] = []
    for seen, term in enumerate(terms, 1):
        for _ in range((seen & -seen).bit_length() - 1):
            term = add(partial.pop(), term)
        partial.append(term)
    return functools.reduce(lambda later, earlier: add(earlier, later), reversed(partial))
