"""The sums of products in every window of a series, from running sums within its blocks.

With blocks as long as the window, the sum over a window is a suffix of one block plus a prefix of
the next, S = Σ_{i > j} earlier_i + Σ_{i ≤ j} current_i, so nothing is subtracted. A block's windows
are summed about a row that they all hold, so drift costs no digits. A window that this origin or
the units do not suit ends up `INACCURATE` or `NONFINITE`, and `solve/windows.py` refits it.
"""

import math
import operator
from typing import Any

from ..._backend import Array, Backend, compiled, record, replace, tree_map
from ..arithmetic.double_double import Real, as_double_double, choose, rounded, two_sum
from ..arithmetic.rounding import in_range
from ..arithmetic.running_sums import delayed, running_error, running_total
from ..arithmetic.status import Status, flag
from ..data.problems import where_fits
from ..data.rows import Rows
from ..data.window_blocks import Series, WindowBlocks, in_blocks, series_in_blocks, series_of
from ..data.window_rows import WindowRows
from .origin import Origin, Tally
from .sums import Sums, Units, double_double_products


@record
class Windows(WindowBlocks):
    """The blocks of a series, with the origin that each is summed about."""

    origin: Origin
    before: tuple[Real, ...] | None = None  # If they expand: earlier blocks' double-double sums.
    units: Units | None = None  # The units of `before`.


@compiled
def windows_of(xp: Backend, rows: WindowRows) -> Windows:
    """The series in blocks, with its weights near 1 and an origin for each block."""
    series = series_of(xp, rows)
    origin = _counts(xp, rows, series)
    root_unit = xp.ones_like(series.y[(slice(0, 1),) * series.y.ndim])
    if series.w is not None:
        root_unit = _typical(xp, xp.sqrt(xp.abs(series.w)), -2)
        w = xp.astype(series.w / root_unit / root_unit, rows.dtype, copy=False)
        series = replace(series, w=w)
    current = series_in_blocks(xp, rows, series)
    whole = tree_map(lambda a: xp.expand_dims(a, axis=series.y.ndim - 2), series)  # As one block.
    x, y = _first_row(xp, whole if rows.is_expanding else current)
    origin = replace(origin, x=x, y=y, root_unit=root_unit[..., None, :, :])
    if not rows.is_expanding:
        earlier = series_in_blocks(xp, rows, series, 1 - rows.window)
        return Windows(current, earlier, rows.dtype, origin)

    units, later = Units(_typical(xp, whole.x, -3), _typical(xp, whole.y, -2)), origin
    if current.w is not None:
        # The first row may be a light outlier, so later blocks use the heaviest of its block.
        is_later, x, y = _heaviest_of_first_block(xp, current)
        later = replace(origin, x=x, y=y)
        x, y = where_fits(xp, is_later, (x, y), (origin.x, origin.y))
        origin = replace(origin, x=x, y=y)
    before = _sums_before(xp, current, later, units)
    return Windows(current, None, rows.dtype, origin, before, units)


def window_sums(xp: Backend, windows: Windows, *, extended: bool) -> Sums:
    """The sums of each window, in working precision or in double-double."""
    current, origin = windows.current, windows.origin
    if windows.earlier is None:
        units, x, y = windows.units if extended else None, origin.x, origin.y
        before: Any = windows.before if extended else _rounded_sums_before(windows)
        sums = windows.prefix_sums(xp, _products, current, x, y, units)
        sums = tuple(a + b for a, b in zip(sums, before, strict=True))
    else:
        units = _units_of_blocks(xp, windows) if extended else None
        (x, y), sums = _fixed_window_sums(xp, windows, units)

    status = origin.status
    if extended or windows.earlier is None:  # These are in units that suit the rows around them.
        underflowed = _has_underflowed(xp, sums if extended else windows.before)
        status = xp.maximum(status, flag(xp, underflowed, Status.INACCURATE))
    if current.w is None:
        weight = xp.astype(origin.count, windows.dtype)
        sums = (as_double_double(xp, weight) if extended else weight, *sums)
    else:
        status = xp.maximum(status, flag(xp, ~in_range(xp, rounded(sums[0])), Status.INACCURATE))
    if units is not None:
        x, y = x / units.x, y / units.y
    error = running_error(xp, windows.dtype, windows.shape[-2], extended)
    return Sums(sums, replace(origin, x=x, y=y, status=status), units, error)


def _fixed_window_sums(xp: Backend, windows: Any, units: Units | None) -> tuple[Any, Any]:
    """The origin of each window of fixed length, and its sums."""
    origin, w = (windows.origin.x, windows.origin.y), windows.current.w
    sums = windows.window_sums(xp, _products, *origin, units)
    if w is None:
        return origin, sums
    # A window that ends before the block's first row that counts is all suffix, and lacks that row.
    is_suffix = xp.cumulative_sum(xp.astype(w != 0, windows.origin.count.dtype), axis=-2) == 0
    backwards = windows.flipped(xp, windows.earlier)
    last = _first_row(xp, backwards)
    suffixes = windows.flipped(xp, windows.prefix_sums(xp, _products, backwards, *last, units))
    return where_fits(xp, is_suffix, (last, suffixes), (origin, sums))


def _products(xp: Backend, rows: Series, x: Array, y: Array, units: Units | None) -> Any:
    """Each row's terms of `Sums.products` about (x, y). Given units, they are double-double."""
    if units is None:
        z, v = rows.x - x, rows.y - y
    else:
        z, v = two_sum(rows.x / units.x, -x / units.x), two_sum(rows.y / units.y, -y / units.y)
    w = rows.w
    wz, wv = (z, v) if w is None else (z * w[..., None], v * w)
    terms = wz, wz[..., None] * z[..., None, :], wv, wz * v[..., None], wv * v
    return terms if w is None else (w if units is None else as_double_double(xp, w), *terms)


def _sums_before(xp: Backend, blocks: Series, origin: Origin, units: Units) -> tuple[Real, ...]:
    """The sums of all the blocks before each, in double-double."""
    x, y = xp.moveaxis(blocks.x, -3, -2), blocks.y.mT[..., None]
    w = None if blocks.w is None else blocks.w.mT[..., None]
    one = xp.ones_like(origin.root_unit, dtype=y.dtype)
    origin = Origin(origin.x / units.x, origin.y / units.y, one, None, None)
    axis = y.ndim - 4
    # As a batch, the targets come before the axis of size 1 that the rows of a block leave.
    per_fit = tree_map(lambda a: xp.moveaxis(a, axis + 1, axis + 2), (origin, units))
    sums = double_double_products(xp, Rows(x, y, w, blocks.y.dtype), *per_fit)[w is None :]

    def earlier(a: Array) -> Array:
        return xp.moveaxis(delayed(xp, a, axis), axis + 2, axis + 1)

    return tuple(running_total(xp, tree_map(earlier, a), axis) for a in sums)


def _rounded_sums_before(windows: Any) -> tuple[Array, ...]:
    """`Windows.before`, rounded and in the units of the data."""
    *weight, x, xx, y, xy, yy = map(rounded, windows.before)
    ux, uy = windows.units.x, windows.units.y
    xx, xy = xx * ux[..., None] * ux[..., None, :], xy * ux * uy[..., None]
    return *weight, x * ux, xx, y * uy, xy, yy * uy * uy


def _has_underflowed(xp: Backend, sums: Any) -> Array:
    """Whether a column or y varies, but by too little for its squares to keep their digits."""
    x, xx, y, _, yy = map(rounded, sums[-5:])
    in_x = xp.any((x != 0) & ~in_range(xp, xp.diagonal(xx)), axis=-1)
    return in_x | ((y != 0) & ~in_range(xp, yy))


def _counts(xp: Backend, rows: WindowRows, series: Series) -> Origin:
    """An origin with only the count, the status and the tally of each window."""
    count, status, tally = rows.sizes, xp.zeros_like(rows.sizes), None
    if (w := series.w) is not None:
        count = rows.count(xp, w != 0)
        status = flag(xp, rows.count(xp, w < 0) > 0, Status.BAD_WEIGHTS)
        logs = xp.astype(xp.log(xp.where(xp.isfinite(w) & (w > 0), w, 1.0)), rows.dtype, copy=False)
        logs = running_total(xp, as_double_double(xp, logs), logs.ndim - 2)
        start = xp.reshape(rows.last - rows.sizes, (-1,))
        gone = tree_map(lambda a: xp.take(a, xp.clip(start, min=0), axis=-2), logs)
        gone = choose(xp, start[:, None] >= 0, gone, 0.0)
        tally = Tally(rows.sizes - count, (logs - gone).hi)
    count, status, tally = tree_map(lambda a: in_blocks(xp, rows, a), (count, status, tally))
    row = xp.reshape(xp.indices(math.prod(count.shape[-3:-1]), count), (*count.shape[-3:-1], 1))
    too_few = flag(xp, (count < max(rows.min_obs, 1)) | (row >= rows.series.n), Status.TOO_FEW_ROWS)
    return Origin(None, None, None, count, xp.maximum(status, too_few), tally)


def _first_row(xp: Backend, blocks: Series) -> tuple[Array, Array]:
    """The x and y of the first row that counts in each block."""
    if blocks.w is None:
        return blocks.x[..., :1, :, :], blocks.y[..., :1, :]
    return _row_at(xp, blocks, xp.argmax(xp.astype(blocks.w != 0, xp.int8), axis=-2, keepdims=True))


def _heaviest_of_first_block(xp: Backend, blocks: Any) -> tuple[Array, Array, Array]:
    """Which blocks follow the first that has a row that counts, and that one's heaviest row."""
    x, y = _row_at(xp, blocks, xp.argmax(blocks.w, axis=-2, keepdims=True))
    has_rows = xp.astype(xp.any(blocks.w != 0, axis=-2, keepdims=True), xp.int8)
    first = xp.argmax(has_rows, axis=-3, keepdims=True)
    x, y = xp.take_along_axis(x, first[..., None], axis=-4), xp.take_along_axis(y, first, axis=-3)
    return xp.indices(has_rows.shape[-3], first)[:, None, None] > first, x, y


def _row_at(xp: Backend, blocks: Series, row: Array) -> tuple[Array, Array]:
    x = xp.take_along_axis(blocks.x, row[..., None], axis=-3)
    return x, xp.take_along_axis(blocks.y, row, axis=-2)


def _units_of_blocks(xp: Backend, windows: Any) -> Units:
    """Units for the rows that each block's windows hold."""
    axis = len(windows.shape) - 2
    rows = tree_map(lambda a, b: xp.concat([a, b], axis=axis), windows.earlier, windows.current)
    return Units(_typical(xp, rows.x, -3), _typical(xp, rows.y, -2))


def _typical(xp: Backend, a: Array, axis: int) -> Array:
    """A power of two near the geometric mean of the magnitudes, which no spike moves far."""
    counts = xp.isfinite(a) & (xp.abs(a) > float(xp.finfo(a.dtype).smallest_normal))
    logs = xp.reduce(operator.add, xp.log(xp.where(counts, xp.abs(a), 1.0)), axis)
    count = xp.astype(xp.count_nonzero(counts, axis=axis), a.dtype)
    return xp.expand_dims(xp.power_of_two(xp.exp(logs / xp.clip(count, min=1.0))), axis=axis)
