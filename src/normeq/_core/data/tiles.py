"""Formulas with a result for each row of each fit, worked out in tiles of bounded size."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ..._backend import (
    Array,
    Backend,
    Pick,
    Shape,
    T,
    is_symbolic,
    leaves,
    replace,
    size_of,
    tree_map,
)
from ..arithmetic.double_double import DoubleDouble, Real, rounded
from .passes import AT_ONCE, SQUARES, WHITENING_COPIES, Blocking
from .problems import Block, RowSource, broadcast, least_in_tile
from .rows import Rows

LEAST_ROWS = 512  # Fits are split before rows get fewer, as matrix products need long operands.


def map_rows(
    xp: Backend,
    function: Callable[[Backend, Any, Any], T],
    axes: int,
    per_row: Any,
    per_fit: Any,
    cost: float,
) -> T:
    """`function(xp, per_row, per_fit)`, computed for a tile of fits and rows at a time.

    Args:
        xp: The back end.
        function: It treats each row alone, and returns a tree of `(*fits, n, ...)` arrays.
        axes: The number of axes of fits. They broadcast: an axis of size 1 is shared.
        per_row: A tree of `(*fits, n, ...)` arrays.
        per_fit: A tree of `(*fits, ...)` arrays.
        cost: The number of temporary elements that one row of one fit needs.
    """
    of_rows = leaves(per_row)
    shapes = {tuple(a.shape[: axes + 1]) for a in of_rows}
    shapes.update((*a.shape[:axes], 1) for a in leaves(per_fit))
    shape = functools.reduce(broadcast, shapes)
    width = max(math.prod(a.shape[axes + 1 :]) for a in of_rows)
    distinct = functools.reduce(broadcast, {tuple(a.shape[:axes]) for a in of_rows})
    if tile_of(xp, shape, distinct, cost, width) == shape:
        return function(xp, per_row, per_fit)

    before = (slice(None),) * axes

    def in_tiles(xp: Backend) -> T:
        tile = tile_of(xp, shape, distinct, cost, width)

        def of_tile(pick: Pick) -> T:
            fits = per_fit
            if tile[:-1] != shape[:-1]:
                # Given an axis of rows that they share, the fits' arrays are picked like the rows'.
                fits = tree_map(lambda a: pick(a[(*before, None, ...)])[(*before, 0, ...)], fits)
            return function(xp, tree_map(pick, per_row), fits)

        return xp.execution.map_fits(of_tile, shape, tile)

    return xp.execution.on_platform(in_tiles)


def map_block(xp: Backend, function: Callable[..., T], block: Block, per_fit: Any) -> T:
    """`function(xp, block, per_fit)` in double-double, even for a block of all of a fit's rows."""
    if block.y.shape[-1] <= SQUARES.rows(xp, 0, 0, block.y.dtype) and block.first is None:
        return function(xp, block, per_fit)
    rows, cost = replace(block, key=None, first=None), WHITENING_COPIES * (block.x.shape[-1] + 2)
    return map_rows(xp, function, block.y.ndim - 1, rows, per_fit, cost)


def sum_in_blocks(xp: Backend, function: Callable[..., Array], rows: Real, matrix: Real) -> Array:
    """The sum of `function(xp, block, matrix)`, itself a matrix, over blocks of `(..., n, p)`."""
    *fits, n, p = rounded(rows).shape
    count = math.ceil(n / SQUARES.rows(xp, n, p, rounded(rows).dtype))
    if count <= 1:
        return function(xp, rows, matrix)
    length = math.ceil(n / count)

    def in_blocks(a: Array) -> Array:
        a = xp.concat([a, xp.zeros_like(a[..., : count * length - n, :])], axis=-2)
        return xp.reshape(a, (*fits, count, length, p))

    def of_each(xp: Backend, blocks: Real, matrix: Real) -> Array:
        return function(xp, blocks, tree_map(lambda a: a[..., None, :, :], matrix))

    rows = tree_map(in_blocks, rows)
    if isinstance(rows, DoubleDouble):
        terms = map_rows(xp, of_each, len(fits), rows, matrix, 2 * WHITENING_COPIES * length * p)
    else:
        terms = of_each(xp, rows, matrix)
    return xp.sum(xp.moveaxis(terms, -3, 0), axis=0)


def map_passes(
    xp: Backend,
    function: Callable[..., T],
    rows: RowSource,
    per_fit: Any,
    copies: int,
    sharing: int,
) -> T:
    """`function(rows, per_fit, blocking)`, for fits that may outnumber the sets of rows.

    Its passes hold this many `copies` of each design's rows, and `sharing` fits have one design.
    """
    if xp.differentiates:  # Loops would hinder derivatives, and these libraries sum in trees.
        return function(rows, per_fit, AT_ONCE)
    length = max(min(2048, int(xp.tuning.working_elements / (copies * (rows.k + 1)))), 16)
    shape, cost = rows.shape_with(per_fit), 6 + copies * rows.k / sharing

    def of_fits(pick: Pick) -> T:
        some, values = rows.take(pick), tree_map(pick, per_fit)
        held = math.prod(some.shape) + math.prod(some.design_shape) * rows.k
        needed = cost * math.prod(some.shape_with(values))
        return function(some, values, Blocking((length, length), max(needed / max(held, 1), 1)))

    tile = shape
    if isinstance(rows, Rows):
        tile = tile_of(xp, (*shape, 1), shape, cost * (min(rows.n, length) + 2), 1)[:-1]
    return xp.execution.map_fits(of_fits, shape, tile)


def tile_of(xp: Backend, shape: Shape, distinct: Shape, cost: float, width: int) -> Shape:
    """A box within `(*fits, n)` whose temporaries fit the back end's working memory.

    The last axes of the fits stay whole for longest, as those fits are likeliest to share a
    design. `distinct` is the shape of the fits that have rows of their own, and `width` is the
    number of elements in a row, however many fits share it.
    """
    elements = xp.tuning.row_tile_elements
    if size_of(shape) * cost <= max(elements, xp.tuning.untiled_elements) or is_symbolic(shape):
        return shape
    *fits, n = shape
    rows = max(elements / (cost * math.prod(fits)), LEAST_ROWS)
    tile: Shape = (_even_part(n, min(rows, elements / max(cost, width))),)
    for extent, own in zip(fits[::-1], distinct[::-1], strict=True):
        room = max(elements / (cost * math.prod(tile)), least_in_tile(extent, own))
        tile = (_even_part(extent, room), *tile)
    return tile


def _even_part(extent: int, most: float) -> int:
    """The length of the fewest equal parts that are no longer than `most`, and at least 1."""
    return math.ceil(extent / math.ceil(extent / max(int(most), 1)))
