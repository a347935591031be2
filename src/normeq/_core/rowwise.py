"""Formulas with a result for each row of each fit, worked out in tiles of bounded size."""

import functools
import math
from collections.abc import Callable
from typing import Any

from .._backend import Backend, Pick, Shape, T, leaves, tree_map
from .source import broadcast

# A loop is dear to compile and to differentiate, so libraries that do either get large tiles.
_DIFFERENTIATED_ELEMENTS = 2**24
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
    tile = tile_of(xp, shape, cost, max(math.prod(a.shape[axes + 1 :]) for a in of_rows))
    if tile == shape:
        return function(xp, per_row, per_fit)

    # With an axis of rows that they share, the fits' arrays are picked as the rows' are.
    before = (slice(None),) * axes
    shared = tree_map(lambda a: a[(*before, None, ...)], per_fit)

    def of_tile(pick: Pick) -> Any:
        fits = tree_map(lambda a: pick(a)[(*before, 0, ...)], shared)
        return function(xp, tree_map(pick, per_row), fits)

    return xp.map_fits(of_tile, shape, tile)


def tile_of(xp: Backend, shape: Shape, cost: float, width: int) -> Shape:
    """A box within `(*fits, n)` whose temporaries fit the back end's working memory.

    The last axes of the fits stay whole for longest, as those fits are likeliest to share a
    design. `width` is the number of elements in a row, however many fits share it.
    """
    elements = xp.working_elements
    if xp.differentiates:
        elements = max(elements, _DIFFERENTIATED_ELEMENTS)
    if math.prod(shape) * cost <= elements:
        return shape
    *fits, n = shape
    rows = max(elements / (cost * math.prod(fits)), LEAST_ROWS)
    tile: Shape = (_even_part(n, min(rows, elements / max(cost, width))),)
    for extent in reversed(fits):
        tile = (_even_part(extent, elements / (cost * math.prod(tile))), *tile)
    return tile


def _even_part(extent: int, most: float) -> int:
    """The length of the fewest equal parts that are no longer than `most`, and at least 1."""
    return math.ceil(extent / math.ceil(extent / max(int(most), 1)))
