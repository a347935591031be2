"""What the mathematics asks of data, however its rows are dealt out to fits."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

from .._backend import Array, Backend, DType, Pick, Shape, T, leaves, record, tree_map
from .wide import total


@record
class Block:
    """Some rows of each fit, as floats. An absent row is all zeros, whatever it held."""

    x: Array  # (..., n, k)
    y: Array  # (..., n)
    w: Array | None  # (..., n); float64 stays so beside float32 data, whose range it may exceed
    key: Array | None = None  # (..., n): each row's cluster or period
    first: Array | None = None  # Where the fits are tiles of groups: each one's first tile.


Summand: TypeAlias = Callable[..., tuple[Any, ...]]
"""From `(xp, block, *values of each fit)` to the block's terms."""


class Plan(NamedTuple):
    """How a pass over the rows is cut up."""

    block_rows: float
    """Rows summed in one run. Rounding error grows with it, and overhead shrinks."""
    copies: float = 1
    """How many copies of a block the work on it needs. 0 puts no bound on memory."""
    only_products: bool = False
    """Whether the work is `cross_products`, which some libraries do with no copy."""
    raw: bool = False
    """Whether the work reads no absent row, so that those need not be zeroed, nor a mask cast."""


AT_ONCE = Plan(math.inf, copies=0)
"""One block and no loops, which is what automatic differentiation can afford."""


class Fold(NamedTuple):
    """How the terms of blocks combine: along a first axis, and two at a time."""

    along: Callable[[Backend, Any], Any]
    pair: Callable[[Backend, Any, Any], Any]


SUM = Fold(
    along=lambda xp, terms: tuple(total(xp, term, 0) for term in terms),
    pair=lambda xp, a, b: tuple(one + other for one, other in zip(a, b, strict=True)),
)


class Fits(abc.ABC):
    """The data of an array of fits."""

    dtype: DType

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
        return max(math.prod(self.shape), 1) / max(math.prod(self.design_shape), 1)

    def fits_in(self, elements: float, rows: float) -> float:
        """How many fits make up about this much data, with this many rows of each."""
        # With fewer targets than this, redoing their design's products would be most of the work.
        least = min(self.sharing, 8 * self.k + 4)
        return max(elements / (rows * (1 + self.k / self.sharing)), least)

    def shape_with(self, own: Any) -> Shape:
        """The shape of the fits, where these values make several from one fit's rows."""
        shape = self.shape
        shapes = [a.shape[: len(shape)] for a in leaves(own)]
        return functools.reduce(broadcast, shapes, shape)

    def tile(self, fits: float, shape: Shape) -> Shape:
        """A box of about this many fits of `shape` that keeps the last axes whole.

        Fits that have the same rows stay together, so that those are read once.
        """
        if math.prod(self.shape) <= fits:
            return shape
        tile: Shape = ()
        for extent, designs in zip(self.shape[::-1], self.design_shape[::-1], strict=True):
            # It takes two fits along an axis to see that they share a result.
            room = max(fits // math.prod(tile), 1 if designs == extent else 2)
            tile = (math.ceil(extent / math.ceil(extent / room)), *tile)
        return tuple(t if own > 1 else n for t, own, n in zip(tile, self.shape, shape, strict=True))

    def chunks(self, xp: Backend) -> tuple[int, int]:
        """The axis along which to choose fits to redo, and how much of it to take at once."""
        # Choosing among designs keeps each with all its targets, so that it is factored once.
        extents = self.design_shape if math.prod(self.design_shape) > 1 else self.shape
        axis = max(range(len(extents)), key=lambda i: (extents[i], i))
        return axis, self.chunk(xp, axis)

    def chunk(self, xp: Backend, axis: int) -> int:
        """How many positions along an axis to redo at once."""
        share = self.fits_in(xp.redone_elements, self.n) / max(math.prod(self.shape), 1)
        return math.ceil(min(max(share, xp.least_redone), 1) * self.shape[axis]) or 1


class Source(Fits):
    """Data whose rows can be gone through, fit by fit."""

    @property
    @abc.abstractmethod
    def sizes(self) -> Array | int:
        """How many rows each fit was given, absent ones included."""

    @abc.abstractmethod
    def fold(
        self, xp: Backend, plan: Plan, summand: Summand, *own: Any, how: Fold = SUM
    ) -> tuple[Any, ...]:
        """Combine the summand's terms over all the rows of each fit. `own` holds its values."""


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
