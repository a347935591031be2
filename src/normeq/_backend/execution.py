"""How work is run: compiled or not, in tiles and blocks, on one thread or on several.

Nothing here changes what is computed. Of the core, only `_core/data` may use it.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .operations import Operations
from .records import Array, Shape, T, tree_map

Pick: TypeAlias = Callable[[Array], Array]
"""Takes some fits from an array whose leading axes index fits. An axis of size 1 is shared."""

_LEAST_SET_ASIDE = 256  # To go on without fewer positions than this would save nothing.


class Execution:
    """Plain loops in the calling thread."""

    devices = 1
    """How many devices the arrays are spread over."""

    compiles = False
    """Whether `run` compiles anew for each shape and each static value."""

    def __init__(self, xp: Operations) -> None:
        self.xp = xp

    # Calls

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(xp, *args)` in full precision, compiled if the library compiles."""
        # Bad values are reported through each fit's status. Other libraries build on NumPy too.
        with np.errstate(all="ignore"):
            return function(self.xp, *args)

    def differentiable(
        self, value: Callable[..., T], smooth: Callable[..., T], *args: Any, batches: bool
    ) -> T:
        """`value(xp, *args)`, with the derivatives of `smooth(xp, that value, *args)`.

        If `batches`, `value` takes one more leading axis on every array as more fits.
        """
        return value(self.xp, *args)

    def on_platform(self, function: Callable[[Any], T]) -> T:
        """The function of the back end that suits the hardware, which may not be known yet."""
        return function(self.xp)

    def on_small_matrices(self, function: Callable[..., T], shape: Shape, k: int, *args: Any) -> T:
        """`function(xp, *args)`, which does plain arithmetic on each fit's k columns."""
        return function(self.xp, *args)

    # Loops over fits and over blocks of rows

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """The function of each item."""
        return list(map(function, items))

    def map_fits(self, compute: Callable[[Pick], T], shape: Shape, tile: Shape) -> T:
        """Compute results for fits of this shape, a tile of them at a time."""
        if tile == shape:
            return compute(all_fits)

        def part(corner: Shape) -> T:
            """The results of the tiles whose corners begin with these positions."""
            if (axis := len(corner)) == len(shape):
                return compute(lambda a: a[region(corner, tile, a)])

            def joined(*parts: Array) -> Array:
                is_shared = parts[0].shape[axis] < tile[axis]
                return parts[0] if is_shared or not parts[1:] else self.xp.concat(parts, axis=axis)

            return tree_map(
                joined, *(part((*corner, i)) for i in range(0, shape[axis], tile[axis]))
            )

        return part(())

    def recompute(
        self, flags: Array, compute: Callable[[Pick, T], T], old: T, axis: int, size: int
    ) -> T:
        """Replace `old` by new results, at the positions along an axis where any flag is set.

        `compute` gets `size` positions at a time, and what `old` holds there. Where shapes are
        fixed, a lone lot is computed and stored whole, with its positions that have no flag.
        """
        xp = self.xp
        chosen = xp.any(flags, axis=tuple(i for i in range(flags.ndim) if i != axis))
        if not xp.any(chosen):
            return old
        if size >= chosen.shape[0] and xp.all(chosen):
            return compute(all_fits, old)
        (positions,) = xp.nonzero(chosen)

        def some(start: int) -> T:
            these = positions[start : min(start + size, positions.shape[0])]

            def pick(a: Array) -> Array:
                return xp.take(a, these, axis=axis) if a.shape[axis] > 1 else a

            return compute(pick, tree_map(pick, old))

        def merged(old: Array, *parts: Array) -> Array:
            if old.shape[axis] == 1:
                return xp.slice_along(parts[0], axis, 0, 1)
            return self.put(old, chosen, xp.concat(parts, axis=axis), axis)

        return tree_map(merged, old, *self.each(some, range(0, positions.shape[0], size)))

    def put(self, array: Array, chosen: Array, values: Array, axis: int) -> Array:
        """The array with these values at the chosen positions of an axis. It may be reused."""
        xp = self.xp
        source = xp.cumulative_sum(xp.astype(chosen, xp.default_dtype("integral", chosen)))
        values = xp.take(values, xp.clip(source - 1, min=0), axis=axis)
        return xp.where(xp.reshape(chosen, (-1,) + (1,) * (array.ndim - axis - 1)), values, array)

    def iterate(
        self, step: Callable[[T], T], is_done: Callable[[T], Array], state: T, most: int
    ) -> T:
        """Repeat a step, at most this often, until it is done for each position of the last axis.

        The step must leave a position that is done as it is, and return new or unchanged arrays.
        """
        xp = self.xp
        for taken in range(most):
            is_going = ~is_done(state)
            (going,) = xp.nonzero(is_going)
            if not going.shape[0]:
                break
            if taken and 2 * going.shape[0] + _LEAST_SET_ASIDE < is_going.shape[0]:
                some = tree_map(lambda a, at=going: xp.take(a, at, axis=a.ndim - 1), state)
                some = self.iterate(step, is_done, some, most - taken)
                return tree_map(
                    lambda a, b, at=is_going: self.put(a, at, b, a.ndim - 1), state, some
                )
            state = step(state)
        return state

    def fold_blocks(
        self, step: Callable[[Any, int, Any], T], add: Callable[[T, T], T], count: int, size: int
    ) -> T:
        """Add up `step(first, size, repeated)` over runs of `size` out of `count` blocks.

        A library that needs fixed shapes lets its last run overlap the one before; `repeated` is
        then the number of leading blocks to ignore, and otherwise None.
        """
        if count <= size:
            return step(0, count, None)
        runs = range(0, count, size)
        length = 2 ** max(len(runs).bit_length() - 5, 0)  # Up to 32 sums are held at once.

        def of_group(start: int) -> T:
            group = runs[start : start + length]
            return pairwise(add, (step(i, min(size, count - i), None) for i in group))

        return pairwise(add, self.each(of_group, range(0, len(runs), length)))

    def blocks(self, array: Array, start: Any, count: int, length: int) -> Array:
        """Consecutive blocks of the rows of `(..., n, k)`, as `(count, ..., length, k)`."""
        xp = self.xp
        rows = xp.slice_along(array, -2, start, count * length)
        rows = xp.reshape(rows, (*rows.shape[:-2], count, length, rows.shape[-1]))
        return xp.permute_dims(rows, (last := rows.ndim - 3, *range(last), last + 1, last + 2))

    # Hints about layout, which change no value

    def columns_apart(self, array: Array) -> Array:
        """The same array, laid out so that arithmetic on it runs along its leading axes."""
        return array

    def once(self, tree: T) -> T:
        """The same arrays, which a compiler is not to compute again for each of their readers."""
        return tree


def all_fits(array: Array) -> Array:
    """The `Pick` that takes everything."""
    return array


def region(corner: Shape, tile: Shape, array: Array) -> tuple[Any, ...]:
    """The index of a tile in an array, which keeps the axes that its fits share."""
    spans = zip(corner, tile, array.shape, strict=False)
    return (*(slice(c, min(c + t, n)) if n > 1 else slice(None) for c, t, n in spans), ...)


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
