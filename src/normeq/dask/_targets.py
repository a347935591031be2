"""Fitting many targets a block at a time, where gaps give each its own design.

Their moments can then be larger than a chunk of rows, so no task should hold those of them all.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from .._backend import Array, Shape, T, tree_map
from .._core.data.chunks import longer_chunk_bytes, rows_worth_reducing


class TargetBlock(NamedTuple):
    """A box within the axes of the targets."""

    box: tuple[slice, ...]
    shape: Shape  # Of all the targets.
    axis: int  # The first of their axes in y, and the only one in a result.

    @property
    def positions(self) -> Array:
        """Those of its targets, among all of them in one axis."""
        ranges = (np.arange(part.start, part.stop) for part in self.box)
        return np.ravel_multi_index(np.ix_(*ranges), self.shape).ravel()

    def of_data(self, a: Array) -> Array:
        """Its part of y, or of weights that are shaped like y."""
        return a[..., *self.box]

    def of_fits(self, per_fit: T) -> T:
        """Its part of each array that has the axes of the fits."""
        at, axis = self.positions, self.axis
        return tree_map(lambda a: a.take(at, axis) if a.shape[axis] > 1 else a, per_fit)


def in_long_chunks(y: da.Array, axis: int, k: int) -> da.Array:
    """y in chunks of about the size that it has, but with enough rows to be worth reducing."""
    rows = max(rows_worth_reducing(k), *y.chunks[axis])
    wanted = y.chunks[axis] if rows in y.chunks[axis] else rows
    limit = longer_chunk_bytes(y.itemsize * int(math.prod(y.chunksize)))
    chunks = (*[-1] * axis, wanted, *["auto"] * (y.ndim - axis - 1))
    return y.rechunk(chunks, block_size_limit=limit, method="tasks")


def target_blocks(y: da.Array, axis: int) -> list[TargetBlock]:
    """One for each of y's chunks of targets."""
    bounds = (itertools.accumulate(sizes, initial=0) for sizes in y.chunks[axis + 1 :])
    slices = ([slice(*span) for span in itertools.pairwise(ends)] for ends in bounds)
    return [TargetBlock(box, y.shape[axis + 1 :], axis) for box in itertools.product(*slices)]


def joined(blocks: Sequence[TargetBlock], results: Sequence[T]) -> T:
    """The results for all the targets, from those of each block."""
    _, shape, axis = blocks[0]
    indexes = [(*[slice(None)] * axis, block.positions) for block in blocks]

    def join(*parts: Array) -> Any:
        before = np.broadcast_shapes(*(part.shape[:axis] for part in parts))
        whole = np.empty((*before, math.prod(shape), *parts[0].shape[axis + 1 :]), parts[0].dtype)
        for index, part in zip(indexes, parts, strict=True):
            whole[index] = part
        return whole

    return tree_map(join, *results)
