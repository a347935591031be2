"""What the mathematics asks of data, however its rows are dealt out to fits."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, Self, TypeAlias

from ..._backend import (
    Array,
    Backend,
    DType,
    Pick,
    Shape,
    T,
    is_symbolic,
    leaves,
    record,
    size_of,
    tree_map,
)
from .passes import SUM, Blocking, Reduction

_ALIGNED = 16  # Rows of a tile that are a multiple of this many entries start on cache lines.


@record
class Block:
    """Some rows of each fit, as floats. An absent row is all zeros, whatever it held."""

    x: Array  # (..., n, k)
    y: Array  # (..., n)
    w: Array | None  # (..., n); float64 stays so beside float32 data, whose range it may exceed
    key: Array | None = None  # (..., n): each row's cluster or period
    first: Array | None = None  # Where the fits are tiles of groups: each one's first tile.
    levels: tuple[Array, ...] | None = None  # (..., n): each row's level in each set of effects
    x_low: Array | None = None  # Where x and y are double-double numbers: their smaller parts.
    y_low: Array | None = None


Summand: TypeAlias = Callable[..., tuple[Any, ...]]
"""From `(xp, block, *values of each fit)` to the block's terms."""


class Problems(abc.ABC):
    """The data of an array of fits."""

    dtype: DType

    takes_batch_axes = True
    """Whether one more leading axis on every array gives more fits, as `jax.vmap` would like."""

    @property
    @abc.abstractmethod
    def n(self) -> int:
        """The most rows that a fit can have."""

    @property
    @abc.abstractmethod
    def k(self) -> int:
        """The number of columns."""

    @property
    @abc.abstractmethod
    def shape(self) -> Shape:
        """The shape of the fits: `(*batch, targets)`."""

    @property
    @abc.abstractmethod
    def design_shape(self) -> Shape:
        """The shape of the distinct weighted designs."""

    @abc.abstractmethod
    def take(self, pick: Pick) -> Self:
        """The rows of some of the fits."""

    @property
    def sharing(self) -> float:
        """How many fits each design serves."""
        return max(size_of(self.shape), 1) / max(size_of(self.design_shape), 1)

    @property
    def entries(self) -> int:
        """How many numbers the designs and the targets hold."""
        return self.n * (size_of(self.design_shape) * self.k + size_of(self.shape))

    def fits_in(self, elements: float, rows: float) -> float:
        """How many fits make up about this much data, with this many rows of each."""
        # With fewer targets than this, redoing their design's products would be most of the work.
        least = min(self.sharing, 8 * self.k + 4)
        return max(elements / (rows * (1 + self.k / self.sharing)), least)

    def solved_after_summing(self, xp: Backend) -> float:
        """How many fits to solve as soon as their rows are summed, if that is a limit."""
        return math.inf

    def shape_with(self, per_fit: Any) -> Shape:
        """The shape of the fits, where these values make several from one fit's rows."""
        shape = self.shape
        shapes = {a.shape[: len(shape)] for a in leaves(per_fit)}
        return functools.reduce(broadcast, shapes, shape)

    def tile(self, fits: float, shape: Shape) -> Shape:
        """A box of about this many fits of `shape` that keeps the last axes whole.

        Fits that have the same rows stay together, so that those are read once.
        """
        if size_of(self.shape) <= fits or is_symbolic(shape):
            return shape
        tile: Shape = ()
        for extent, designs in zip(self.shape[::-1], self.design_shape[::-1], strict=True):
            room = max(fits // math.prod(tile), least_in_tile(extent, designs))
            part = math.ceil(extent / math.ceil(extent / room))
            part += -part % _ALIGNED * (part > 16 * _ALIGNED)
            tile = (min(part, extent), *tile)
        return tuple(t if m > 1 else n for t, m, n in zip(tile, self.shape, shape, strict=True))

    def lots(self, xp: Backend) -> tuple[int, int]:
        """The axis along which to choose fits to recompute, and how much of it to take at once."""
        if is_symbolic(self.shape):
            return 0, self.shape[0]
        # Choosing among designs keeps each with all its targets, so that it is factored once.
        extents = self.design_shape if math.prod(self.design_shape) > 1 else self.shape
        axis = max(range(len(extents)), key=lambda i: (extents[i], i))
        return axis, self.lot(xp, axis)

    def lot(self, xp: Backend, axis: int) -> int:
        """How many positions along an axis to recompute at once."""
        share = self.fits_in(xp.tuning.recomputed_elements, self.n) / max(math.prod(self.shape), 1)
        return math.ceil(min(max(share, xp.tuning.least_recomputed), 1) * self.shape[axis]) or 1


class RowSource(Problems):
    """Data whose rows can be gone through, fit by fit."""

    @property
    @abc.abstractmethod
    def is_weighted(self) -> bool:
        """Whether blocks come with weights."""

    def middle_row(self, xp: Backend) -> tuple[Array, Array] | None:
        """A typical x and y, if every row counts and so no pass is needed to find one."""
        return None

    def shared_origin(self, xp: Backend, x: Array) -> Array:
        """The origin of each design, or one for all if they are weightings of the same rows."""
        return x

    @abc.abstractmethod
    def with_gaps_in(self, xp: Backend, columns: Array) -> Self:
        """The same rows, where NaN makes a row absent only in these columns, `(*fits, k)`."""

    @abc.abstractmethod
    def with_key(self, index: int) -> Self:
        """The same rows, with one of their several keys."""

    @abc.abstractmethod
    def read_as(self, dtype: DType) -> Self:
        """The same rows, whose blocks come in this float type."""

    @property
    @abc.abstractmethod
    def sizes(self) -> Array | int:
        """How many rows each fit was given, absent ones included."""

    @abc.abstractmethod
    def accumulate(
        self, xp: Backend, blocking: Blocking, summand: Summand, *per_fit: Any, how: Reduction = SUM
    ) -> tuple[Any, ...]:
        """The sum of `summand(xp, block, *per_fit)` over all the rows of each fit.

        The summand must treat each row alone, as a block may begin and end anywhere.
        """


def least_in_tile(fits: int, distinct: int) -> int:
    """The fewest fits that a tile may have along an axis, where `distinct` have data of their own.

    A result that fits share has an extent of 1. In a tile of one fit, so would every other result.
    """
    return 1 if distinct == fits else 2


@functools.lru_cache(maxsize=256)
def broadcast(a: Shape, b: Shape) -> Shape:
    """The common shape of two with as many axes."""
    return a if a == b else tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))


def where_fits(xp: Backend, flags: Array, a: T | float, b: T) -> T:
    """For each fit, its arrays from the one tree if it is flagged, and else from the other.

    In place of the first tree, a number stands for all its floats.
    """

    def chosen(other: Array, one: Any = a) -> Array:
        if isinstance(one, float) and not xp.isdtype(other.dtype, "real floating"):
            return other
        return xp.where(flags[(..., *[None] * (other.ndim - flags.ndim))], one, other)

    return tree_map(chosen, b) if isinstance(a, float) else tree_map(chosen, b, a)
