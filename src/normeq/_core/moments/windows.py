"""The sums of products in every window of a series, from running sums.

A window is a suffix of one block and a prefix of the next (see `data/spans.py`), so

    S = Σ_{first ≤ i < start} t_i + Σ_{start ≤ i ≤ last} t_i,

and nothing is subtracted. With a half-life, a prefix is S_i = 2^(-age) S_{i-1} + t_i, where the age
is that of the row before. Both parts are summed about a row that the window holds, or about the
mean of its earlier rows, so drift costs no digits. A window that this origin or the units do not
suit ends up `INACCURATE` or `NONFINITE`, and `solve/windows.py` refits it.
"""

import math
from typing import Any

from ..._backend import Array, Backend, replace, tree_map
from ..arithmetic import double_double as dd
from ..arithmetic.double_double import DOUBLE_DOUBLE_ERROR, rounded
from ..arithmetic.rounding import SOLVER_ERROR, in_range
from ..arithmetic.status import Status, flag
from ..data.window_runs import by_window
from ..data.window_slots import slots_of
from .packed import (
    PackedSums,
    moved,
    packed_sums,
    point_near_mean,
    unpacked,
)
from .run_sums import sums_before, sums_in_slots
from .sums import Sums, Units
from .window_origins import Windows, counted, with_units


def in_precision(xp: Backend, windows: Windows, *, extended: bool) -> Windows:
    """The windows, ready to be summed in working precision or in double-double."""
    windows = with_units(xp, windows) if extended else windows
    if windows.rows.blocks.most_runs == 1:
        return windows
    earlier, origin = sums_before(xp, windows), windows.origin
    if not windows.rows.blocks.has_suffixes:
        origin = point_near_mean(xp, earlier, origin)
    return replace(windows, origin=origin, earlier=moved(xp, earlier, origin))


def window_sums(xp: Backend, windows: Windows) -> Sums:
    """The sums of each window."""
    sums = _packed_window_sums(xp, windows)
    origin, products = counted(xp, windows), unpacked(xp, sums)
    (x, y), units = tree_map(by_window(xp), (sums.origin, windows.units))
    if windows.totals is None and windows.rows.blocks.has_suffixes:
        # Without weights, an empty slot adds 1 to the sum of those, and 0 to every other sum.
        weight = xp.broadcast_to(xp.astype(origin.count, windows.dtype), rounded(products[0]).shape)
        products = weight if units is None else dd.as_double_double(xp, weight), *products[1:]
    is_lost = ~in_range(xp, rounded(products[0]))
    if units is not None:  # These suit the series, and so perhaps not the window.
        units, is_lost = Units(units.x, units.y[..., 0]), is_lost | _has_underflowed(xp, products)
    status = xp.maximum(origin.status, flag(xp, is_lost, Status.INACCURATE))
    origin = replace(origin, x=x, y=y[..., 0], status=status)
    return Sums(products, origin, units, _relative_error(xp, windows), in_blocks=False)


def _packed_window_sums(xp: Backend, windows: Windows) -> PackedSums:
    slots = slots_of(xp, windows)
    origin = tree_map(lambda a: slots.of_prefix(xp, a), windows.origin)
    sides = [sums_in_slots(xp, windows, side) for side in slots.sides]
    return packed_sums(origin, tuple(slots.sums(xp, parts) for parts in zip(*sides, strict=True)))


def _relative_error(xp: Backend, windows: Windows) -> float:
    """By the reasoning of `Blocking.relative_error`. Each merge of runs rounds a few times too."""
    blocks, eps = windows.rows.blocks, float(xp.finfo(windows.dtype).eps)
    error = math.hypot(blocks.run_length / 8, 2 * math.sqrt((blocks.most_runs - 1).bit_length()))
    if windows.units is None:
        return math.hypot(SOLVER_ERROR, error) * eps
    return (DOUBLE_DOUBLE_ERROR + 2 * error) * eps**2


def _has_underflowed(xp: Backend, products: Any) -> Array:
    """Whether a column or y varies, but by too little for its squares to keep their digits."""
    _, x, xx, y, _, yy = map(rounded, products)
    in_x = xp.any((x != 0) & ~in_range(xp, xp.diagonal(xx)), axis=-1)
    return in_x | ((y != 0) & ~in_range(xp, yy))
