"""The data of many fits, and passes over it in blocks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._backend import Array, Backend, DType, Pick, Shape, all_fits, record, static, tree_map
from .wide import Real, total

_BLOCKS_AT_ONCE = 32  # Their sums are added in sequence; `summation_noise` allows for that.


@record
class Block:
    """Some rows of each fit, as floats. An absent row is all zeros, whatever it held."""

    x: Array  # (..., n, k)
    y: Array  # (..., n)
    w: Array | None  # (..., n)


class Fold(NamedTuple):
    """How the results of blocks combine: along a first axis, and two at a time."""

    along: Callable[[Backend, Any], Any]
    pair: Callable[[Backend, Any, Any], Any]


SUM = Fold(
    along=lambda xp, terms: tuple(total(xp, term, 0) for term in terms),
    pair=lambda xp, a, b: tuple(one + other for one, other in zip(a, b, strict=True)),
)


@record
class Rows:
    """The data as it was given. Nothing is cast or copied until a block of it is needed."""

    x: Array  # (*batch, n, k)
    y: Array  # (*batch, n, targets)
    w: Array | None  # (*batch, n, 1 or targets)
    dtype: DType = static()
    drop_x: bool = static(default=False)  # Whether NaN in `x` or `w` makes a row absent.
    drop_y: bool = static(default=False)

    @property
    def n(self) -> int:
        return self.x.shape[-2]

    @property
    def k(self) -> int:
        return self.x.shape[-1]

    @property
    def is_weighted(self) -> bool:
        """Whether blocks come with weights."""
        return self.w is not None or self.drop_x or self.drop_y

    @property
    def shape(self) -> Shape:
        """The shape of the fits: `(*batch, targets)`."""
        return _broadcast(self.design_shape, _fits(self.y))

    @property
    def design_shape(self) -> Shape:
        """The shape of the distinct weighted designs."""
        shape = (*self.x.shape[:-2], 1)
        shape = shape if self.w is None else _broadcast(shape, _fits(self.w))
        return _broadcast(shape, _fits(self.y)) if self.drop_y else shape

    @property
    def sharing(self) -> float:
        """How many fits each design serves."""
        return max(math.prod(self.shape), 1) / max(math.prod(self.design_shape), 1)

    def with_a_row(self, xp: Backend) -> "Rows":
        """One absent row in place of none. It is as good, and needs no special cases."""
        if self.n:
            return self
        x, y = (
            xp.zeros((*a.shape[:-2], 1, a.shape[-1]), dtype=xp.bool, device=xp.device(a))
            for a in (self.x, self.y)
        )
        return Rows(x, y, xp.zeros_like(y), self.dtype)

    def fits_in(self, elements: float, rows: int) -> float:
        """How many fits make up about this much data, with this many rows of each."""
        # With fewer targets than this, redoing their design's products would be most of the work.
        least = min(self.sharing, 8 * self.k + 4)
        return max(elements / (rows * (1 + self.k / self.sharing)), least)

    def tile(self, fits: float) -> Shape:
        """A box of about this many fits that keeps the last axes whole and tiles evenly."""
        if math.prod(self.shape) <= fits:
            return self.shape
        tile: Shape = ()
        for extent, designs in zip(self.shape[::-1], self.design_shape[::-1], strict=True):
            # It takes two fits along an axis to see that they share a result.
            room = max(fits // math.prod(tile), 1 if designs == extent else 2)
            tile = (math.ceil(extent / math.ceil(extent / room)), *tile)
        return tile

    def take(self, pick: Pick) -> "Rows":
        """The rows of some of the fits."""
        if pick is all_fits:
            return self
        x = pick(self.x[..., None, :, :])[..., 0, :, :]
        y, w = tree_map(lambda a: pick(a.mT).mT, (self.y, self.w))
        return Rows(x, y, w, self.dtype, self.drop_x, self.drop_y)

    def block(self, xp: Backend, start: Any, count: int, length: int) -> Block:
        """`count` consecutive blocks of `length` rows, along a new first axis if many."""

        def cut(a: Array) -> Array:
            a = (
                xp.window(a, -2, start, length)
                if count == 1
                else xp.blocks(a, start, count, length)
            )
            return xp.astype(a, self.dtype, copy=False)

        w = None if self.w is None else cut(self.w).mT
        return self.cleaned(xp, cut(self.x[..., None, :, :]), cut(self.y).mT, w)

    def cleaned(self, xp: Backend, x: Array, y: Array, w: Array | None) -> Block:
        """A block of these rows, with the absent ones zeroed."""
        if not self.is_weighted:
            return Block(x, y, None)
        w = xp.ones(x.shape[:-1], dtype=x.dtype, device=xp.device(x)) if w is None else w
        present = w != 0
        if self.drop_x:
            present = present & ~xp.isnan(w) & ~xp.any(xp.isnan(x), axis=-1)
        if self.drop_y:
            present = present & ~xp.isnan(y)
        x = xp.where(present[..., None], x, 0.0)
        return Block(x, xp.where(present, y, 0.0), xp.where(present, w, 0.0))

    def fold(
        self,
        xp: Backend,
        tiling: tuple[int, float],
        summand: Callable[..., tuple[Real, ...]],
        *own: Any,
        how: Fold = SUM,
    ) -> tuple[Real, ...]:
        """Combine `summand(block, *own)` over all rows. `own` holds values for each fit."""
        length, elements = min(tiling[0], self.n), tiling[1]
        count, remainder = divmod(self.n, length)
        if self.sharing > 1:  # Rows of y are long, and memory is read fastest along them.
            fits = self.fits_in(2 * elements, length)
        else:
            fits = self.fits_in(elements, length * min(count, _BLOCKS_AT_ONCE))

        def of_fits(pick: Pick) -> Any:
            rows, values = self.take(pick), tree_map(pick, own)

            def of_blocks(first: Any, size: int, repeated: Any, length_: int = length) -> Any:
                terms = summand(rows.block(xp, first * length, size, length_), *values)
                if size == 1:
                    return terms
                if repeated is not None:
                    terms = tree_map(lambda a: _zero_before(xp, a, repeated), terms)
                return how.along(xp, terms)

            room = rows.fits_in(elements, length) / max(math.prod(rows.shape), 1)
            size = count if math.isinf(room) else max(int(min(room, _BLOCKS_AT_ONCE)), 1)
            result = xp.fold_blocks(of_blocks, lambda a, b: how.pair(xp, a, b), count, size)
            if remainder:
                result = how.pair(xp, result, of_blocks(count, 1, None, remainder))
            return result

        return xp.map_fits(of_fits, self.shape, self.tile(fits))

    def summation_noise(self, block_rows: int) -> float:
        """The error of a `fold` of plain sums, in units of eps times the sum of magnitudes.

        Equal terms round the same way each time, so a running sum of n is off by up to about n/8.
        That holds within a block, and then among blocks; 5 covers the short sums and the solver.
        """
        length = min(block_rows, self.n)
        return math.hypot(5, length / 8, math.sqrt(self.n / length) / 16)


def _zero_before(xp: Backend, a: Array, start: Array) -> Array:
    position = xp.reshape(xp.indices(a.shape[0], a), (-1,) + (1,) * (a.ndim - 1))
    return xp.where(position >= start, a, xp.zeros_like(a))


def _fits(a: Array) -> Shape:
    return (*a.shape[:-2], a.shape[-1])


def _broadcast(a: Shape, b: Shape) -> Shape:
    return tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))
