"""The runs in which the blocks of a series are summed, side by side.

Each block is cut into runs from its start, for prefixes, and again from its end, for suffixes. The
runs of the suffixes start with an empty one, for the windows that have no block before theirs.

Arrays for the runs have the shape `(*batch, 1, designs or targets, terms, ..., runs)`.
"""

import math
from collections.abc import Callable
from typing import Any, Self

from ..._backend import Array, Backend, Pick, Shape, T, all_fits, record, replace, tree_map
from .passes import AT_ONCE, DOUBLE_DOUBLE_COPIES, Blocking
from .problems import Block, Problems
from .window_rows import WindowRows

_LEAST_WINDOWS = 512  # A tile with fewer would read little of each run.
_BY_COLUMN = AT_ONCE._replace(by_column=math.inf)


@record
class Runs:
    """The runs of the prefixes, and then any of the suffixes."""

    first_of_block: Array  # (blocks,): the first run of each, among those of the prefixes
    row: Array  # (runs,): the first row of each
    step: Array  # (runs,): 1, or -1 for a suffix
    place: Array  # (runs,): how many runs of its block come before it
    anchor: Array  # (runs,): a row that is in every window that reads it


def runs_of(xp: Backend, rows: WindowRows) -> Runs:
    """Cut the blocks into runs."""
    starts, length = xp.reshape(rows.blocks.starts, (-1,)), rows.blocks.run_length
    count = (starts[1:] - starts[:-1] + (length - 1)) // length
    first, run = xp.cumulative_sum(count) - count, xp.indices(rows.blocks.runs, starts)
    block = xp.astype(xp.searchsorted(first, run, side="right"), run.dtype) - 1
    place, start, end = (
        run - xp.take(first, block),
        xp.take(starts, block),
        xp.take(starts, block + 1),
    )
    row, step = start + place * length, xp.ones_like(run)
    if not rows.blocks.has_suffixes:
        return Runs(first, row, step, place, row)
    forwards, zero = (row, step, place, start), xp.zeros_like(run[:1])
    empty = zero - 1, zero - 1, zero, zero
    backwards = end - 1 - place * length, -step, place, xp.clip(end, max=rows.series.n - 1)
    # No window reads a suffix of the last block, so the empty run takes the place of one.
    parts = zip(forwards, empty, backwards, strict=True)
    return Runs(first, *(xp.concat(some)[:-1] for some in parts))


@record
class WindowRuns(Problems):
    """Windows, of shape `(*batch, n, targets)`, with the runs that they are read from."""

    rows: WindowRows
    runs: Runs

    @property
    def dtype(self) -> Any:
        return self.rows.dtype

    @property
    def n(self) -> int:
        return 4 * self.k + 4  # A window costs about as much as this many rows do.

    @property
    def k(self) -> int:
        return self.rows.k

    @property
    def shape(self) -> Shape:
        return self.rows.shape

    @property
    def design_shape(self) -> Shape:
        return self.rows.design_shape

    def take(self, pick: Pick) -> Self:
        if pick is all_fits:
            return self
        rest = tree_map(pick, replace(self, rows=None, runs=None))  # type: ignore[arg-type]
        return replace(rest, rows=self.rows.take(pick), runs=self.runs)

    def tile(self, fits: float, shape: Shape) -> Shape:
        *_, windows, targets = self.shape
        least = min(windows, max(_LEAST_WINDOWS, self.rows.blocks.run_length))
        if fits >= least * targets or targets < 3:
            return super().tile(max(fits, least * targets), shape)
        *batch, _, _ = super().tile(targets, shape)
        return *batch, least, min(max(int(fits // least), 2), targets)

    def solved_after_summing(self, xp: Backend) -> float:
        # A tile sums some runs at its ends again, so it needs many more than those.
        blocks, (*_, windows, targets) = self.rows.blocks, self.shape
        least = 4 * blocks.spare_runs * windows / blocks.runs * targets
        return max(self.fits_in(xp.tuning.summed_elements, self.n), least * DOUBLE_DOUBLE_COPIES)

    def lots(self, xp: Backend) -> tuple[int, int]:
        axis = max(range(len(self.shape) - 1), key=lambda i: (self.design_shape[i], i))
        return axis, self.lot(xp, axis)

    def lot(self, xp: Backend, axis: int) -> int:
        # Where shapes are fixed, any windows of a series cost as much as all of them.
        is_whole = axis == len(self.shape) - 2 and xp.is_traced(self.rows.last)
        return self.shape[axis] if is_whole else super().lot(xp, axis)

    def rows_of(self, xp: Backend, runs: Array) -> Array:
        """The rows of these runs, `(run_length, runs)`. Those beyond a block's end mean nothing."""
        steps = xp.indices(self.rows.blocks.run_length, runs)[:, None]
        rows = xp.take(self.runs.row, runs) + xp.take(self.runs.step, runs) * steps
        return xp.clip(rows, 0, self.rows.series.n - 1)

    def values_at(self, xp: Backend, rows: Array | slice, blocking: Blocking = _BY_COLUMN) -> Block:
        """x, y and w of these rows, as `(*batch, 1, designs or targets, k or 1, rows)`."""
        series = tree_map(
            lambda a: rows_along(xp, a, rows, -2), replace(self.rows.series, key=None)
        )
        block = series.block(xp, 0, 1, series.n, blocking)
        return Block(block.x.mT, *tree_map(lambda a: a[..., None, :], (block.y, block.w)))

    def map_runs(
        self, xp: Backend, function: Callable[[Backend, Self, Array], T], copies: int
    ) -> T:
        """`function(xp, windows, runs)` for all the runs, some of them at a time."""
        axis, count = len(self.shape) - 2, self.runs.row.shape[0]
        every = xp.reshape(xp.indices(count, self.runs.row), (*[1] * axis, count, 1))
        runs = replace(self, rows=replace(self.rows, first=every, last=every))

        def of_tile(pick: Pick) -> T:
            some = runs.take(pick)
            found = function(xp, some, xp.reshape(some.rows.last, (-1,)))
            return tree_map(by_window(xp), found)

        entries = copies * self.rows.blocks.run_length * (self.k + 2) * (1 + self.k / self.sharing)
        tile = Problems.tile(runs, max(2 * xp.tuning.solved_elements / entries, 1), runs.shape)
        found = xp.execution.map_fits(of_tile, runs.shape, tile)
        return tree_map(lambda a: xp.expand_dims(xp.moveaxis(a, axis, -1), axis=axis), found)


def rows_along(xp: Backend, a: Array, rows: Array | slice, axis: int) -> Array:
    """The entries at these rows along an axis."""
    if isinstance(rows, slice):
        return xp.slice_along(a, axis, rows.start, rows.stop - rows.start)
    return xp.take(a, rows, axis=a.ndim + axis)


def entries_at(xp: Backend, tree: Any, index: Array) -> Any:
    """The entries along the last axis, which takes the shape of the index."""
    flat = xp.reshape(index, (-1,))
    return tree_map(
        lambda a: xp.reshape(xp.take(a, flat, axis=a.ndim - 1), (*a.shape[:-1], *index.shape)), tree
    )


def by_window(xp: Backend) -> Callable[[Array], Array]:
    """From `(*batch, 1, targets, terms, windows)` to `(*batch, windows, targets, terms)`."""
    return lambda a: xp.moveaxis(a[..., 0, :, :, :], -1, -3)
