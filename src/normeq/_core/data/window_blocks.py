"""A series cut into blocks, so that the sums of all its windows cost no more than a few passes.

The blocks are as long as the window. Each window is then a suffix of one block and a prefix of the
next, so nothing is ever subtracted and no value outlives its window. An expanding window is a
prefix of a block, plus all the blocks before it.
"""

import math
from collections.abc import Callable
from typing import Any, Self

from ..._backend import Array, Backend, DType, Pick, Shape, T, record, static, tree_map
from ..arithmetic.double_double import Real
from ..arithmetic.running_sums import running_total
from .problems import Problems
from .window_rows import WindowRows

_EXPANDING_BLOCK = 1024  # Windows that one hard window takes into double-double with it.


@record
class Series:
    """Rows laid out as their fits are: `(*batch, n, targets)`, or with two axes in place of n."""

    x: Array  # (..., k)
    y: Array
    w: Array | None


@record
class WindowBlocks(Problems):
    """The windows that end in each block, as fits of shape `(*batch, blocks, length, targets)`."""

    current: Series  # The last row of each window.
    earlier: Series | None  # The first row of each window, unless the windows expand.
    dtype: DType = static()

    @property
    def n(self) -> int:
        return 4 * self.k + 4  # A window costs about as much as this many rows do.

    @property
    def k(self) -> int:
        return self.current.x.shape[-1]

    @property
    def shape(self) -> Shape:
        return tuple(self.current.y.shape)

    @property
    def design_shape(self) -> Shape:
        return tuple(self.current.x.shape[:-1])

    def take(self, pick: Pick) -> Self:
        return tree_map(pick, self)

    def tile(self, fits: float, shape: Shape) -> Shape:
        return super().tile(max(fits, math.prod(self.shape[-2:])), shape)

    def lots(self, xp: Backend) -> tuple[int, int]:
        axis = max(range(len(self.shape) - 2), key=lambda i: (self.design_shape[i], i))
        return axis, self.lot(xp, axis)

    def flipped(self, xp: Backend, tree: T) -> T:
        """The arrays with each block's rows in reverse order."""
        return tree_map(lambda a: xp.flip(a, axis=len(self.shape) - 2), tree)

    def prefix_sums(
        self, xp: Backend, terms: Callable[..., Any], rows: Any, x_origin: Array, *args: Any
    ) -> tuple[Real, ...]:
        """The sums of `terms(xp, rows, x_origin, *args)` from each block's start to each row."""
        # The products run along the rows, so each column is made contiguous.
        x, x_origin = map(xp.execution.columns_apart, (rows.x, x_origin))
        found = terms(xp, Series(x, rows.y, rows.w), x_origin, *args)
        return tuple(running_total(xp, a, len(self.shape) - 2) for a in found)

    def window_sums(self, xp: Backend, terms: Callable[..., Any], *args: Any) -> tuple[Real, ...]:
        """The sums of `terms(xp, rows, *args)` over each window of fixed length."""
        prefixes = self.prefix_sums(xp, terms, self.current, *args)
        suffixes = self.prefix_sums(xp, terms, self.flipped(xp, self.earlier), *args)
        return tuple(a + b for a, b in zip(prefixes, self.flipped(xp, suffixes), strict=True))


def series_of(xp: Backend, windows: WindowRows) -> Series:
    """The rows of the windows as floats, with zeros for those that are absent."""
    rows = windows.series
    block = rows.block(xp, 0, 1, rows.n)
    axis = block.y.ndim - 3
    x, y, w = tree_map(
        lambda a: xp.moveaxis(xp.squeeze(a, axis=axis), axis + 1, axis), (block.x, block.y, block.w)
    )
    return Series(x, xp.broadcast_to(y, (*rows.shape[:-2], rows.n, rows.shape[-1])), w)


def in_blocks(xp: Backend, windows: WindowRows, a: Array, start: int = 0) -> Array:
    """The rows from `start` on, as blocks. The first and last rows stand in for those beyond."""
    n, axis = windows.series.n, len(windows.shape) - 2
    length = min(n, _EXPANDING_BLOCK) if windows.is_expanding else windows.window
    blocks = math.ceil(n / length)
    ends = ((0, -start), (n - 1, blocks * length + start - n))
    head, tail = (xp.repeat(xp.slice_along(a, axis, i, 1), max(m, 0), axis=axis) for i, m in ends)
    a = xp.slice_along(xp.concat([head, a, tail], axis=axis), axis, 0, blocks * length)
    return xp.reshape(a, (*a.shape[:axis], blocks, length, *a.shape[axis + 1 :]))


def per_block(xp: Backend, windows: WindowRows, a: Array) -> Array:
    """A value for each window, or one that they share, with the axes of the blocks."""
    axis = len(windows.shape) - 2
    return xp.expand_dims(a, axis=axis) if a.shape[axis] == 1 else in_blocks(xp, windows, a)


def series_in_blocks(xp: Backend, windows: WindowRows, series: Series, start: int = 0) -> Series:
    """The series from row `start` on, as blocks. A row that only stands in has no weight."""
    blocks = tree_map(lambda a: in_blocks(xp, windows, a, start), series)
    if blocks.w is None:
        return blocks
    count, length = blocks.y.shape[-3:-1]
    row = xp.reshape(xp.indices(count * length, blocks.y), (count, length, 1))
    # The last window of a block is all prefix, so it must not count its first row twice.
    is_own = (row + start >= 0) & ((row % length < length - 1) | (start == 0))
    return Series(blocks.x, blocks.y, xp.where(is_own, blocks.w, 0.0))


def in_series(xp: Backend, tree: T, windows: WindowRows) -> T:
    """Results for each window, with one axis in place of the blocks and their rows."""
    axis = len(windows.shape) - 2

    def joined(a: Array) -> Array:
        shape = (*a.shape[:axis], a.shape[axis] * a.shape[axis + 1], *a.shape[axis + 2 :])
        return xp.slice_along(xp.reshape(a, shape), axis, 0, windows.series.n)

    return tree_map(joined, tree)
